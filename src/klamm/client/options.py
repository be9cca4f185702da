"""The clients' keyword options, and their translation from other clients' dotted keys.

An option is declared once, in a TypedDict: its type for the user's type checker, and in an `Option` its
default and limits. `resolve` checks what was given against that, and fills in the rest.
"""

import difflib
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from ssl import SSLContext
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Final,
    Literal,
    NamedTuple,
    TypeAlias,
    TypedDict,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from klamm.client.security_keys import SECURITY_RULES, check_stores
from klamm.errors import ConfigError
from klamm.net.address import Address

OptionsT = TypeVar("OptionsT")
Servers: TypeAlias = str | Sequence[str]
Dialect: TypeAlias = Literal["java", "librdkafka"]
# Turns the value of one dotted key into options. It raises ValueError, with the reason, to refuse it.
Rule: TypeAlias = Callable[[Any], Mapping[str, Any]]

INT32_MAX: Final = 2**31 - 1


class Option(NamedTuple):
    default: object
    # For numbers. Most end up in a 32-bit field.
    minimum: int = 0
    maximum: int = INT32_MAX
    is_secret: bool = False


class _Secret(str):
    """Stays out of the repr of whatever holds the options."""

    def __repr__(self) -> str:
        return "<hidden>"


class ClientOptions(TypedDict, total=False):
    """The options of every client."""

    client_id: Annotated[str, Option("klamm")]
    request_timeout_ms: Annotated[int, Option(30_000, minimum=1)]
    retry_backoff_ms: Annotated[int, Option(100)]
    retry_backoff_max_ms: Annotated[int, Option(1000)]
    reconnect_backoff_ms: Annotated[int, Option(50)]
    reconnect_backoff_max_ms: Annotated[int, Option(1000)]
    socket_connection_setup_timeout_ms: Annotated[int, Option(10_000, minimum=1)]
    metadata_max_age_ms: Annotated[int, Option(300_000, minimum=1)]

    # Under kafka-python's names. It has none for PEM text, so those three are librdkafka's.
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], Option("PLAINTEXT")
    ]
    sasl_mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None, Option(None)]
    sasl_plain_username: Annotated[str | None, Option(None)]
    sasl_plain_password: Annotated[str | None, Option(None, is_secret=True)]
    ssl_context: Annotated[SSLContext | None, Option(None)]
    ssl_check_hostname: Annotated[bool | None, Option(None)]
    ssl_cafile: Annotated[str | PathLike[str] | None, Option(None)]
    ssl_certfile: Annotated[str | PathLike[str] | None, Option(None)]
    ssl_keyfile: Annotated[str | PathLike[str] | None, Option(None)]
    ssl_crlfile: Annotated[str | PathLike[str] | None, Option(None)]
    ssl_password: Annotated[str | None, Option(None, is_secret=True)]
    ssl_ciphers: Annotated[str | None, Option(None)]
    ssl_ca_pem: Annotated[str | None, Option(None)]
    # It may have the key among the certificates.
    ssl_certificate_pem: Annotated[str | None, Option(None, is_secret=True)]
    ssl_key_pem: Annotated[str | None, Option(None, is_secret=True)]


def parse_servers(servers: Servers) -> list[Address]:
    """Takes "host:port,host:port", or a list of such."""
    entries = servers if isinstance(servers, list | tuple) else [servers]
    if not all(isinstance(entry, str) for entry in entries):
        raise ConfigError(
            f'The bootstrap servers must be "HOST:PORT" or a list of such, not a {type(servers).__name__}. '
            "For a mapping of dotted keys, use from_config."
        )
    names = [name.strip() for entry in entries for name in str(entry).split(",") if name.strip()]
    if not names:
        raise ConfigError('No bootstrap server was given. Pass one as "HOST:PORT".')
    try:
        return [Address.parse(re.sub("^(SASL_)?(PLAINTEXT|SSL)://", "", name, flags=re.I)) for name in names]
    except ValueError as error:
        raise ConfigError(f"The bootstrap server {error}.") from None


def resolve(schema: type[OptionsT], given: Mapping[str, object]) -> OptionsT:
    """Every option of the schema. Whoever owns the schema then looks for contradictions."""
    declared = _declared(cast(type, schema))
    for name, value in given.items():
        if name not in declared:
            raise ConfigError(f"There is no option {name!r}.{_nearest(name, declared)}")
        hint, option = declared[name]
        if not _matches(value, hint):
            # Bytes in place of a path may be a key.
            is_hidden = option.is_secret or (name.startswith("ssl_") and isinstance(value, bytes))
            shown = type(value).__name__ if is_hidden else repr(value)
            raise ConfigError(f"{name} must be {_describe(hint)}, not {shown}.")
        is_number = type(value) in (int, float) and get_origin(hint) is not Literal
        if is_number and not option.minimum <= cast(float, value) <= option.maximum:
            raise ConfigError(f"{name} must be from {option.minimum:,} to {option.maximum:,}, not {value!r}.")
    options = {name: given.get(name, option.default) for name, (_, option) in declared.items()}
    for name, (_, option) in declared.items():
        if option.is_secret and options[name] is not None:
            options[name] = _Secret(options[name])
    return cast(OptionsT, options)


@functools.cache
def _declared(schema: Any) -> dict[str, tuple[Any, Option]]:
    hints = get_type_hints(schema, include_extras=True)
    return {name: (get_args(hint)[0], get_args(hint)[1]) for name, hint in hints.items()}


def _alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _matches(value: object, hint: Any) -> bool:
    return any(_is_a(value, alternative) for alternative in _alternatives(hint))


def _is_a(value: object, hint: Any) -> bool:
    origin = get_origin(hint)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in get_args(hint))
    if origin in (list, Sequence):
        return isinstance(value, list | tuple) and all(_matches(item, get_args(hint)[0]) for item in value)
    if hint in (int, float):
        return isinstance(value, int | hint) and not isinstance(value, bool)
    return hint is Any or isinstance(value, origin or hint)


def _describe(hint: Any) -> str:
    words = {int: "an integer", float: "a number", str: "a string", bool: "True or False", NoneType: "None"}
    choices: list[str] = []
    for alternative in _alternatives(hint):
        origin = get_origin(alternative)
        if origin is Literal:
            choices += map(repr, get_args(alternative))
        elif origin in (list, Sequence):
            choices.append(f"a list of {_describe(get_args(alternative)[0])}")
        else:
            choices.append(words.get(alternative) or f"a {(origin or alternative).__name__}")
    return " or ".join(choices)


def _nearest(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, known, n=1))


def rename(option: str) -> Rule:
    return lambda value: {option: value}


def ignore(value: object) -> Mapping[str, Any]:
    """For a key that tunes the other client's insides, and changes nothing that an application relies on."""
    return {}


def only(*allowed: str) -> Rule:
    """For a key whose listed values ask for what Klamm does anyway."""

    def rule(value: object) -> Mapping[str, Any]:
        if str(value).lower() not in [choice.lower() for choice in allowed]:
            raise ValueError(f"Klamm supports only {' or '.join(map(repr, allowed))}")
        return {}

    return rule


_COMMON_RULES: Final[dict[str, dict[str, Rule]]] = {
    "java": {
        "bootstrap.servers": rename("bootstrap_servers"),
        "client.dns.lookup": only("use_all_dns_ips"),
        "metadata.recovery.strategy": only("rebootstrap"),
        "interceptor.classes": only(""),
        "metric.reporters": only(""),
        "connections.max.idle.ms": ignore,
        "enable.metrics.push": ignore,
        "metrics.num.samples": ignore,
        "metrics.recording.level": ignore,
        "metrics.sample.window.ms": ignore,
        "receive.buffer.bytes": ignore,
        "send.buffer.bytes": ignore,
        "socket.connection.setup.timeout.max.ms": ignore,
    },
    "librdkafka": {
        "bootstrap.servers": rename("bootstrap_servers"),
        "metadata.broker.list": rename("bootstrap_servers"),
        "client.dns.lookup": only("use_all_dns_ips"),
        "metadata.recovery.strategy": only("rebootstrap"),
        "api.version.request": only("true"),
        "statistics.interval.ms": only("0"),
        "socket.timeout.ms": rename("request_timeout_ms"),
        "topic.metadata.refresh.interval.ms": rename("metadata_max_age_ms"),
        "broker.version.fallback": ignore,
        "connections.max.idle.ms": ignore,
        "ssl.cipher.suites": rename("ssl_ciphers"),
        "debug": ignore,
        "enable.metrics.push": ignore,
        "log.connection.close": ignore,
        "log_level": ignore,
        "socket.keepalive.enable": ignore,
        "socket.nagle.disable": ignore,
        "socket.receive.buffer.bytes": ignore,
        "socket.send.buffer.bytes": ignore,
    },
}


def translate(
    schema: type, config: Mapping[str, object], dialect: Dialect, rules: Mapping[str, Mapping[str, Rule]]
) -> tuple[Servers, dict[str, Any]]:
    """The bootstrap servers and the options that a dotted-key config stands for.

    `rules` has, by dialect, the keys that are not simply an option's name with dots. Text is parsed as its
    option's type, since a properties file has nothing else.
    """
    if dialect not in _COMMON_RULES:
        raise ConfigError(f"dialect must be 'java' or 'librdkafka', not {dialect!r}.")
    declared = _declared(schema)
    known = {name.replace("_", "."): rename(name) for name in declared}
    known |= {**SECURITY_RULES, **_COMMON_RULES[dialect], **rules.get(dialect, {})}
    check_stores(config)
    options: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for key, given in config.items():
        if key not in known:
            raise _unknown(key, dialect, known)
        try:
            translated = known[key](given)
        except ValueError as error:
            setting = key if key.endswith((".password", ".jaas.config")) else f"{key}={given!r}"
            raise ConfigError(f"Klamm cannot honour {setting}: {str(error).rstrip('.')}.") from None
        for name, value in translated.items():
            parsed = _parse(value, declared[name][0]) if name in declared else value
            if options.setdefault(name, parsed) != parsed:
                raise ConfigError(f"{sources[name]} and {key} are one setting, and disagree. Remove one.")
            sources[name] = key
    if "bootstrap_servers" not in options:
        raise ConfigError("The config has no bootstrap.servers.")
    return options.pop("bootstrap_servers"), options


def _unknown(key: str, dialect: Dialect, known: Iterable[str]) -> ConfigError:
    # In a properties file, each further line of a PEM key that lacks its backslashes is read as a setting.
    if re.fullmatch(r"[A-Za-z0-9+/]+", str(key)) and not (key.isalpha() and key[1:].islower()):
        return ConfigError(
            "One setting's name looks like part of a secret, so it is not shown. In a properties file, end "
            "each line of a long value but the last with a backslash."
        )
    return ConfigError(f"Klamm cannot honour the {dialect} setting {key!r}.{_nearest(key, known)}")


def _parse(value: object, hint: Any) -> object:
    """Text as the first thing that it can stand for and the option takes. `resolve` refuses the rest."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    readings: list[object] = [value, text.lower(), [item.strip() for item in text.split(",") if item.strip()]]
    if text.lower() in ("true", "false"):
        readings.append(text.lower() == "true")
    if text.removeprefix("-").replace(".", "", 1).isdecimal():
        readings.append(float(text) if "." in text else int(text))
    return next((reading for reading in readings if _matches(reading, hint)), value)
