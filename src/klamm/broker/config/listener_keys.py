"""Looks up the keys that `listener.name.NAME.` may precede, and notes which of them were of use."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Final

from klamm.broker.config.settings import Setting, unknown_key
from klamm.broker.config.values import SECRET, TEXT, int32, int64, list_of, one_of
from klamm.errors import InvalidConfig
from klamm.net.sasl import MECHANISMS

PREFIX: Final = "listener.name."

_MECHANISM: Final = "|".join(MECHANISMS)
_TLS_VERSION: Final = r"TLSv1\.[23]"
PER_LISTENER: Final = {
    setting.name: setting
    for setting in (
        Setting("ssl.keystore.type", TEXT, None),
        Setting("ssl.keystore.location", TEXT, None),
        Setting("ssl.keystore.password", SECRET, None),
        Setting("ssl.keystore.key", SECRET, None),
        Setting("ssl.keystore.certificate.chain", SECRET, None),
        Setting("ssl.key.password", SECRET, None),
        Setting("ssl.truststore.type", TEXT, None),
        Setting("ssl.truststore.location", TEXT, None),
        Setting("ssl.truststore.password", SECRET, None),
        Setting("ssl.truststore.certificates", SECRET, None),
        Setting("ssl.client.auth", one_of("none", "requested", "required", any_case=True), "none"),
        Setting("ssl.protocol", one_of("TLSv1.3", "TLSv1.2", "TLS"), "TLSv1.3"),
        Setting(
            "ssl.enabled.protocols",
            list_of("TLSv1.2, TLSv1.3 or both", f"{_TLS_VERSION}(,{_TLS_VERSION})?"),
            ("TLSv1.2", "TLSv1.3"),
        ),
        Setting("ssl.endpoint.identification.algorithm", one_of("https", "", any_case=True), "https"),
        Setting("ssl.principal.mapping.rules", TEXT, "DEFAULT"),
        Setting(
            "sasl.enabled.mechanisms",
            list_of(f"some of {', '.join(MECHANISMS)}", f"({_MECHANISM})(,({_MECHANISM}))*"),
            (),
        ),
        Setting("sasl.jaas.config", SECRET, None),
        Setting("sasl.server.max.receive.size", int32(1), 512 * 1024),
        Setting("connections.max.reauth.ms", int64(0), 0),
    )
}
# Without a listener's name, this is the bound on all of them together.
MAX_CONNECTIONS: Final = Setting("max.connections", int32(0), None)
# A mechanism's name may come between the listener's and these.
_PER_MECHANISM: Final = ("sasl.jaas.config", "connections.max.reauth.ms")


def _dotted(key: str) -> str:
    """An environment variable cannot tell SASL_SSL or SCRAM-SHA-256 from words with dots between them."""
    return re.sub(r"[-_.]+", ".", key.lower())


class ListenerKeys:
    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given
        self._spellings = {
            _dotted(key): key for key in given if key in PER_LISTENER or key.startswith(PREFIX)
        }
        self._unused = set(self._spellings)

    def get(self, listener: str, key: str, mechanism: str | None = None, *, inherit: bool = True) -> Any:
        """The most specific value. Without `inherit`, only one that names the listener counts."""
        setting = PER_LISTENER.get(key, MAX_CONNECTIONS)
        candidates = [f"{PREFIX}{listener}.{mechanism}.{key}"] if mechanism else []
        candidates += [f"{PREFIX}{listener}.{key}", *([key] if inherit else [])]
        for candidate in map(_dotted, candidates):
            if candidate in self._spellings:
                self._unused.discard(candidate)
                text = self._given[self._spellings[candidate]]
                return setting.parse(text) if text or setting.default else setting.default
        return setting.default

    def check(self, listeners: Iterable[str], controllers: Iterable[str]) -> None:
        """A misspelt name must not leave a listener less secure than it was meant to be."""
        suffixes = [*PER_LISTENER, MAX_CONNECTIONS.name]
        suffixes += [f"{mechanism}.{key}" for mechanism in MECHANISMS for key in _PER_MECHANISM]
        valid = [f"{PREFIX}{name}.{suffix}".lower() for name in listeners for suffix in suffixes]
        known = {*map(_dotted, valid), *PER_LISTENER}
        skipped = tuple(_dotted(f"{PREFIX}{name}.") for name in controllers)
        for dotted, key in self._spellings.items():
            if dotted not in known and not dotted.startswith(skipped):
                if dotted.endswith(tuple(map(_dotted, suffixes))):
                    raise InvalidConfig(
                        f"{key!r} is for no listener in `listeners`, or for no mechanism that Klamm has. "
                        "Correct the name, or remove the key."
                    )
                raise unknown_key("setting of a listener", key, valid)

    def unused(self) -> list[str]:
        return sorted(key for dotted, key in self._spellings.items() if dotted in self._unused)
