"""The security settings of the Java client and of librdkafka, as options.

No key means different things to the two, so either dialect takes both spellings.
"""

from collections.abc import Callable, Mapping
from typing import Any, Final

from klamm.errors import ConfigError
from klamm.net import jaas, tls
from klamm.net.sasl import MECHANISMS

_RENAMED: Final = {
    "sasl.username": "sasl_plain_username",
    "sasl.password": "sasl_plain_password",
    "ssl.truststore.location": "ssl_cafile",
    "ssl.truststore.certificates": "ssl_ca_pem",
    "ssl.keystore.location": "ssl_certfile",
    "ssl.keystore.certificate.chain": "ssl_certificate_pem",
    "ssl.keystore.key": "ssl_key_pem",
    "ssl.certificate.location": "ssl_certfile",
    "ssl.key.location": "ssl_keyfile",
    "ssl.key.password": "ssl_password",
    "ssl.crl.location": "ssl_crlfile",
}


def check_stores(config: Mapping[str, object]) -> None:
    """Refuse a store that is not PEM, with the command that converts it."""
    for store in ("keystore", "truststore"):
        path = str(config.get(f"ssl.{store}.location") or "")
        usual = "PKCS12" if path.lower().endswith((".p12", ".pfx")) else "JKS"
        kind = str(config.get(f"ssl.{store}.type") or usual).strip()
        if path and kind.upper() != "PEM" and "-----BEGIN" not in path:
            try:
                tls.refuse_store(kind, path, has_key=store == "keystore")
            except ValueError as error:
                raise ConfigError(f"ssl.{store}.location: {error}") from None


def _login(value: object) -> Mapping[str, Any]:
    module, options = jaas.parse(str(value))
    if not module.endswith((".PlainLoginModule", ".ScramLoginModule")):
        raise ValueError("Klamm has only what PlainLoginModule and ScramLoginModule do")
    if options.keys() != {"username", "password"}:
        raise ValueError(
            "its module must have a username and a password, and no other option. In a properties file, end "
            "each line of it but the last with a backslash"
        )
    return {"sasl_plain_username": options["username"], "sasl_plain_password": options["password"]}


def _mechanism(value: object) -> Mapping[str, Any]:
    if (name := str(value).strip().upper()) not in MECHANISMS:
        raise ValueError(f"Klamm has the mechanisms {', '.join(MECHANISMS)}")
    return {"sasl_mechanism": name}


def _identification(value: object) -> Mapping[str, Any]:
    if value is None:
        return {}
    if (algorithm := str(value).strip().lower()) not in ("https", "none", ""):
        raise ValueError("it must be https, or else none or empty")
    return {"ssl_check_hostname": algorithm == "https"}


def _protocol(value: object) -> Mapping[str, Any]:
    if str(value).strip() not in ("TLS", "TLSv1.2", "TLSv1.3"):
        raise ValueError("Klamm speaks TLSv1.2 and TLSv1.3")
    return {}


def _enabled_protocols(value: object) -> Mapping[str, Any]:
    if "TLSv1.2" not in str(value):
        raise ValueError("Klamm speaks TLSv1.2 and TLSv1.3. To rule one out, pass an ssl_context")
    return {}


def _verification(value: object) -> Mapping[str, Any]:
    if str(value).strip().lower() != "true":
        raise ValueError("Klamm verifies the broker's certificate. Give its CA as ssl.ca.location")
    return {}


def _store_password(value: object) -> Mapping[str, Any]:
    raise ValueError("a PEM store has no password. That of an encrypted key is ssl.key.password")


def _renamed(option: str) -> Callable[[Any], Mapping[str, Any]]:
    return lambda value: {option: value}


def _unless_empty(rule: Callable[[Any], Mapping[str, Any]]) -> Callable[[Any], Mapping[str, Any]]:
    """Templates leave empty what they do not use."""
    return lambda value: {} if value is None or value == "" else rule(value)


_RULES: Final[dict[str, Callable[[Any], Mapping[str, Any]]]] = {
    **{key: _renamed(option) for key, option in _RENAMED.items()},
    "security.protocol": lambda name: {"security_protocol": str(name).strip().upper()},
    "sasl.mechanism": _mechanism,
    "sasl.mechanisms": _mechanism,
    "sasl.jaas.config": _login,
    "ssl.ca.location": lambda path: {} if path == "probe" else {"ssl_cafile": path},
    "ssl.protocol": _protocol,
    "ssl.enabled.protocols": _enabled_protocols,
    "enable.ssl.certificate.verification": _verification,
    # `check_stores` has looked at them.
    "ssl.keystore.type": lambda _: {},
    "ssl.truststore.type": lambda _: {},
    "ssl.keystore.password": _store_password,
    "ssl.truststore.password": _store_password,
}
SECURITY_RULES: Final = {key: _unless_empty(rule) for key, rule in _RULES.items()} | {
    "ssl.endpoint.identification.algorithm": _identification
}
