"""Says what a failed attempt to connect to a store may have to do with TLS.

Such a failure is retried like any other: one member's bad certificate must not stop a broker.
"""

import re
from typing import Final

from klamm.broker.config.store_access import StoreTls

# Python's OpenSSL and gRPC's BoringSSL tell the cause only as text. The first that fits counts.
_WITH_TLS: Final = (
    (
        "alert.*(certificate|unknown.ca)",
        "it refuses our certificate, or wants one. Check {}.ssl.keystore.location",
    ),
    ("has expired", "its certificate has expired. Renew it"),
    ("mismatch|hostname verif", "its certificate is for another host. Write the name that it has in the URL"),
    ("certificate.verify.failed", "its certificate is not trusted. Check {}.ssl.truststore.location"),
    (
        "wrong.version|handshak|closed|reset|broken pipe|unwrap failed",
        "it closed the connection. Check that it speaks TLS, has a quorum and trusts "
        "{}.ssl.keystore.location",
    ),
)
_WITHOUT_TLS: Final = (
    ("closed|reset", "it closed the connection. If it needs TLS, set {}.ssl.client.enable"),
)


def explain(scheme: str, reason: str, tls: StoreTls | None) -> str:
    for pattern, advice in _WITHOUT_TLS if tls is None else _WITH_TLS:
        if re.search(pattern, reason, re.IGNORECASE):
            return advice.format(scheme)
    # gRPC puts the cause last, after its own account of what it tried.
    return reason.rpartition(": ")[2]
