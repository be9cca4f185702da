"""Turns a client's security options into a TLS context and credentials.

An option that the protocol would not use is refused: whoever gave it believes in a protection that is absent.
"""

import os
import ssl
from typing import Any, Final, cast

from klamm.client.options import ClientOptions
from klamm.errors import ConfigError
from klamm.net import tls
from klamm.net.dial import Security, protocol_name
from klamm.net.sasl import Credentials

_SASL_OPTIONS: Final = ("sasl_mechanism", "sasl_plain_username", "sasl_plain_password")
_FILES_AND_TEXTS: Final = {
    "ssl_cafile": "ssl_ca_pem",
    "ssl_certfile": "ssl_certificate_pem",
    "ssl_keyfile": "ssl_key_pem",
}


def security_for(options: ClientOptions) -> Security:
    """Reads the files that the options name. Raises ConfigError."""
    protocol = options["security_protocol"]
    uses_tls, uses_sasl = protocol.endswith("SSL"), protocol.startswith("SASL")
    given = {
        name: cast(Any, value)
        for name, value in options.items()
        if name.startswith(("ssl_", "sasl_")) and value is not None
    }
    # Code that passes kafka-python's options through spells this default out.
    asked = [name for name in given if (name, given[name]) != ("ssl_check_hostname", True)]
    for_tls = [name for name in asked if name.startswith("ssl_")]
    for_sasl = [name for name in asked if name.startswith("sasl_")]
    if idle := (for_tls if not uses_tls else []) + (for_sasl if not uses_sasl else []):
        fitting = protocol_name(tls=uses_tls or bool(for_tls), sasl=uses_sasl or bool(for_sasl))
        raise ConfigError(
            f"security_protocol is {protocol}, which has no use for {', '.join(idle)}. "
            f"Set it to {fitting}, or leave {'those' if idle[1:] else 'that'} out."
        )
    return Security(
        _context(given) if uses_tls else None, _credentials(given, protocol) if uses_sasl else None
    )


def _credentials(given: dict[str, Any], protocol: str) -> Credentials:
    if missing := [name for name in _SASL_OPTIONS if not given.get(name)]:
        raise ConfigError(
            f"security_protocol {protocol} needs {' and '.join(missing)}. In a config of dotted keys, give "
            "sasl.mechanism, and sasl.jaas.config or sasl.username and sasl.password."
        )
    for name in _SASL_OPTIONS:
        check_login_text(name, given[name])
    return Credentials(*(given[name] for name in _SASL_OPTIONS))


def check_login_text(what: str, text: str) -> None:
    """Python's own error about text that cannot be encoded would carry the text."""
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text):
        raise ConfigError(f"{what} must be UTF-8 text without a NUL character.")


def _context(given: dict[str, Any]) -> ssl.SSLContext:
    if "ssl_context" in given:
        return _own_context(given)
    _check_sources(given)
    paths = {name: os.fspath(value) for name, value in given.items() if name.endswith("file")}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.check_hostname = given.get("ssl_check_hostname", True)
    # As in Java, whatever the trust store holds is trusted, also a CA that is not a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if os.path.isdir(paths.get("ssl_cafile", "")):
            context.load_verify_locations(capath=paths["ssl_cafile"])
        elif "ssl_cafile" in given or "ssl_ca_pem" in given:
            tls.load_trusted(context, file=paths.get("ssl_cafile"), pem=given.get("ssl_ca_pem"))
        else:
            context.load_default_certs()
        if "ssl_crlfile" in given:
            tls.load_trusted(context, file=paths["ssl_crlfile"])
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if "ssl_certfile" in given or "ssl_certificate_pem" in given:
            tls.load_identity(
                context,
                certificate_file=paths.get("ssl_certfile"),
                key_file=paths.get("ssl_keyfile"),
                certificate_pem=given.get("ssl_certificate_pem"),
                key_pem=given.get("ssl_key_pem"),
                password=given.get("ssl_password"),
            )
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if "ssl_ciphers" in given:
        try:
            context.set_ciphers(given["ssl_ciphers"])
        except ssl.SSLError:
            raise ConfigError(f"OpenSSL finds no cipher in ssl_ciphers={given['ssl_ciphers']!r}.") from None
    return context


def _check_sources(given: dict[str, Any]) -> None:
    for file, text in _FILES_AND_TEXTS.items():
        if file in given and text in given:
            raise ConfigError(f"{file} and {text} give the same thing. Remove one.")
        if file in given and not os.fspath(given[file]):
            raise ConfigError(f"{file} is empty. Give a path, or None.")
        # The error for a file that cannot be read quotes its name, which here may be a key.
        if file in given and "-----BEGIN" in os.fspath(given[file]):
            raise ConfigError(f"{file} takes a path. Pass the PEM text itself as {text}.")
    if "ssl_certfile" not in given and "ssl_certificate_pem" not in given:
        for name in ("ssl_keyfile", "ssl_key_pem", "ssl_password"):
            if name in given:
                raise ConfigError(f"{name} needs the client's certificate too: give ssl_certfile.")
    check_login_text("ssl_password", given.get("ssl_password", ""))


def _own_context(given: dict[str, Any]) -> ssl.SSLContext:
    context: ssl.SSLContext = given["ssl_context"]
    for name, value in given.items():
        agrees = name == "ssl_check_hostname" and value == context.check_hostname
        if name.startswith("ssl_") and name != "ssl_context" and not agrees:
            raise ConfigError(f"ssl_context is used as it is, so {name} would do nothing. Set it there.")
    if context.protocol == ssl.PROTOCOL_TLS_SERVER:
        raise ConfigError("ssl_context is made for a server. Use ssl.create_default_context().")
    return context
