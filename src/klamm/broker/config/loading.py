"""Builds a broker's config from flags, `--set`, the environment and a `server.properties`, in that order.

Every key is honoured, named in the log as meaningless here, or refused. None is dropped in silence.
"""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any, Final, NamedTuple

from klamm.broker.config import foreign
from klamm.broker.config.broker import (
    BROKER_SETTINGS,
    OWN_SETTINGS,
    RUNNING_ONLY,
    BrokerConfig,
    as_topic_values,
)
from klamm.broker.config.listener_keys import PER_LISTENER, PREFIX
from klamm.broker.config.listeners import (
    LISTENER_KEYS,
    inter_broker_listener,
    inter_broker_login,
    parse_address,
    read_listeners,
    warn_if_exposed,
)
from klamm.broker.config.settings import unknown_key
from klamm.broker.config.store_access import STORE_KEYS, store_access
from klamm.broker.config.store_url import StoreUrl
from klamm.broker.config.topic import TOPIC_SETTINGS, TopicConfig
from klamm.broker.config.values import INT32_MAX, split
from klamm.errors import InvalidConfig

logger = logging.getLogger(__name__)

ENVIRONMENT_PREFIX: Final = "KLAMM_CFG_"
OLDER_NAMES: Final = {"broker.id": "node.id", "log.dir": "log.dirs"}
HONOURED_KEYS: Final = (
    *BROKER_SETTINGS,
    *LISTENER_KEYS,
    "log.dirs",
    "zookeeper.connect",
    *STORE_KEYS,
    *OLDER_NAMES,
)
# Their default depends on how many brokers there can be.
REPLICATION_FACTORS: Final = (
    "default_replication_factor",
    "offsets_topic_replication_factor",
    "transaction_state_log_replication_factor",
)


class Flags(NamedTuple):
    """As typed. None stands for a flag that was not given."""

    data_dir: str | None = None
    listen: str | None = None
    advertise: str | None = None
    node_id: str | None = None
    rack: str | None = None
    fsync: bool = False
    store: str | None = None
    brokers: int | None = None
    metrics: str | None = None


def load(
    flags: Flags, assignments: Sequence[str], environment: Mapping[str, str], file: str | None
) -> BrokerConfig:
    """Raises InvalidConfig, with a message of one line."""
    flagged = {"node.id": flags.node_id, "broker.rack": flags.rack}
    sources = {
        repr(file): {} if file is None else _read_file(file),
        f"the {ENVIRONMENT_PREFIX} variables": _read_environment(environment),
        "--set": _read_assignments(assignments),
        "the flags": {key: text for key, text in flagged.items() if text is not None},
    }
    given: dict[str, str] = {}
    origins: dict[str, str] = {}
    for origin, source in sources.items():
        for key, text in _under_current_names(source).items():
            # At the end, so that of two spellings of one key the stronger source's is read last.
            given.pop(key, None)
            given[key], origins[key] = text.strip(), origin
    for previous, key in pairwise(["", *given]):
        try:
            _check_not_a_stray_line(key, previous)
            _check_key(key, given[key])
        except InvalidConfig as error:
            raise InvalidConfig(f"In {origins[key]}: {error}") from None

    static = {key: text for key, text in given.items() if key in BROKER_SETTINGS}
    own: dict[str, Any] = {
        s.attribute: s.parse(static[key]) for key, s in OWN_SETTINGS.items() if key in static
    }
    listeners = read_listeners(given, flags.listen, flags.advertise)
    between_brokers = inter_broker_listener(given, listeners)
    store = _store(given, flags)
    is_alone = store is None and (flags.brokers or 1) == 1
    replicas = 3 if store else min(3, flags.brokers or 1)
    own = dict.fromkeys(REPLICATION_FACTORS, replicas) | own
    config = BrokerConfig(
        data_dir=_data_dir(given, flags.data_dir),
        listeners=listeners,
        inter_broker_listener=between_brokers.name,
        inter_broker_login=None if is_alone else inter_broker_login(given, between_brokers),
        fsync=flags.fsync,
        store=store,
        store_access=store_access(given, store),
        brokers=flags.brokers,
        metrics=None if flags.metrics is None else parse_address("--metrics", flags.metrics),
        static=static,
        **own,
    )
    _check_together(config)
    _log_what_has_no_effect(given)
    warn_if_exposed(listeners)
    return config


def _store(given: Mapping[str, str], flags: Flags) -> StoreUrl | None:
    text = flags.store
    if text is None and given.get("zookeeper.connect"):
        text = f"zookeeper://{given['zookeeper.connect']}"
    if text is None:
        foreign.check_may_run_alone(given)
        return None
    if flags.brokers is not None:
        raise InvalidConfig(
            "--brokers runs a cluster on the embedded store. With --store or zookeeper.connect, "
            "start each broker by itself, under its own --node-id."
        )
    return StoreUrl.parse(text)


def _check_together(config: BrokerConfig) -> None:
    if config.group_min_session_timeout_ms > config.group_max_session_timeout_ms:
        raise InvalidConfig("group.min.session.timeout.ms must not exceed group.max.session.timeout.ms.")
    if config.group_consumer_heartbeat_interval_ms >= config.group_consumer_session_timeout_ms:
        raise InvalidConfig(
            "group.consumer.heartbeat.interval.ms must be less than group.consumer.session.timeout.ms."
        )
    if not config.group_consumer_assignors:
        raise InvalidConfig("group.consumer.assignors is empty. Name uniform, range or both.")
    if config.replica_fetch_wait_max_ms > config.replica_lag_time_max_ms:
        raise InvalidConfig(
            "replica.fetch.wait.max.ms must not exceed replica.lag.time.max.ms, "
            "or idle followers would drop out of sync."
        )
    if config.replica_fetch_wait_max_ms >= config.replica_socket_timeout_ms:
        raise InvalidConfig("replica.fetch.wait.max.ms must be less than replica.socket.timeout.ms.")
    last = (config.brokers or 1) - 1
    if (
        max(max(each.address.port, (each.advertised or each.address).port) for each in config.listeners)
        + last
        >= 2**16
    ):
        raise InvalidConfig(f"--brokers {config.brokers} needs consecutive ports. Choose a lower first one.")
    for one, other in combinations(config.listeners, 2):
        ports = (one.address.port, other.address.port)
        if (
            last
            and one.address.host == other.address.host
            and all(ports)
            and abs(ports[0] - ports[1]) <= last
        ):
            raise InvalidConfig(
                f"--brokers {config.brokers} needs consecutive ports for each listener. Put those of "
                f"{one.name} and {other.name} further apart."
            )
    if config.node_id + last > INT32_MAX:
        raise InvalidConfig(f"--brokers {config.brokers} needs consecutive ids. Choose a lower --node-id.")
    TopicConfig(**as_topic_values(config.static)).check()


def _read_file(file: str) -> dict[str, str]:
    import javaproperties

    values, line = {}, 1
    try:
        # Bytes that are not UTF-8 do no harm in a comment, and still name the same file in a path.
        text = Path(file).read_text(encoding="utf-8-sig", errors="surrogateescape")
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                values[element.key] = element.value
            line += element.source.count("\n")
    except OSError as error:
        raise InvalidConfig(f"Cannot read the config file {file!r}: {error.strerror}.") from None
    except javaproperties.InvalidUEscapeError:
        # What follows it may be part of a password.
        raise InvalidConfig(
            f"In {file!r}, line {line}: a \\u there is no escape. Write a backslash twice."
        ) from None
    return values


def _read_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name.removeprefix(ENVIRONMENT_PREFIX).lower().replace("_", "."): text
        for name, text in sorted(environment.items())
        if name.startswith(ENVIRONMENT_PREFIX)
    }


def _read_assignments(assignments: Sequence[str]) -> dict[str, str]:
    source = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InvalidConfig(f"--set takes KEY=VALUE, not {assignment!r}.")
        source[key.strip()] = text
    return source


def _under_current_names(source: dict[str, str]) -> dict[str, str]:
    if len({source[key].strip() for key in ("broker.id", "node.id") if key in source}) > 1:
        raise InvalidConfig("broker.id and node.id are one setting, but have two values. Keep only node.id.")
    renamed = {OLDER_NAMES[key]: text for key, text in source.items() if key in OLDER_NAMES}
    return renamed | {key: text for key, text in source.items() if key not in OLDER_NAMES}


def _is_honoured(key: str) -> bool:
    return key in HONOURED_KEYS or key.startswith(PREFIX)


def _check_not_a_stray_line(key: str, previous: str) -> None:
    """A line of a private key or of passwords reads as a key, which no refusal may then quote."""
    if "." not in key and previous.endswith(("ssl.keystore.key", "sasl.jaas.config")):
        raise InvalidConfig(
            f"The value of {previous} seems to go on in the next line. End each line of it but the last "
            "with a backslash."
        )


def _check_key(key: str, text: str) -> None:
    if text.startswith(('"', "'")):
        raise InvalidConfig(f"The quotes would be part of the value of {key!r}. Remove them.")
    if key in RUNNING_ONLY:
        raise InvalidConfig(f"{key} can only be set on a running broker, as with kafka-configs.sh.")
    if key in BROKER_SETTINGS:
        BROKER_SETTINGS[key].parse(text)
    elif key in PER_LISTENER and text:
        PER_LISTENER[key].parse(text)
    elif _is_honoured(key):
        return
    elif foreign.is_kafka_key(key):
        foreign.check_safe_to_ignore(key, text)
    elif key in TOPIC_SETTINGS and TOPIC_SETTINGS[key].inherits:
        raise InvalidConfig(f"{key} is a topic's key. A broker's is {TOPIC_SETTINGS[key].inherits[0].name}.")
    else:
        raise unknown_key("broker setting", key, (*HONOURED_KEYS, *foreign.KAFKA_KEYS))


def _data_dir(given: Mapping[str, str], flag: str | None) -> str:
    directories = split(given.get("log.dirs", BrokerConfig().data_dir)) if flag is None else [flag]
    if len(directories) != 1 or not directories[0] or "\0" in directories[0]:
        raise InvalidConfig(
            f"Klamm needs one data directory, not {directories}. Name one in log.dirs or --data-dir."
        )
    return directories[0]


def _log_what_has_no_effect(given: Mapping[str, str]) -> None:
    if ignored := sorted(key for key in given if not _is_honoured(key)):
        logger.info("These Kafka settings mean nothing to Klamm, and are ignored: %r", ignored)
    for key, text in given.items():
        if key in BROKER_SETTINGS and (warning := BROKER_SETTINGS[key].warning(text)):
            logger.warning("%s", warning)
