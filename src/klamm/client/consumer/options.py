"""The consumer's options, and the dotted keys of other clients that stand for them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Final, Literal

from klamm.client.options import (
    ClientOptions,
    Dialect,
    Option,
    Rule,
    Servers,
    ignore,
    only,
    rename,
    resolve,
    translate,
)
from klamm.errors import ConfigError

_MIB: Final = 1024 * 1024


class ConsumerOptions(ClientOptions, total=False):
    group_id: Annotated[str | None, Option(None)]
    group_instance_id: Annotated[str | None, Option(None)]
    group_protocol: Annotated[Literal["classic", "consumer"], Option("classic")]
    group_remote_assignor: Annotated[str | None, Option(None)]
    partition_assignment_strategy: Annotated[
        Sequence[Literal["range", "roundrobin", "sticky", "cooperative-sticky"]],
        Option(("range", "cooperative-sticky")),
    ]
    session_timeout_ms: Annotated[int, Option(45_000, minimum=1)]
    heartbeat_interval_ms: Annotated[int, Option(3000, minimum=1)]
    max_poll_interval_ms: Annotated[int, Option(300_000, minimum=1)]
    max_poll_records: Annotated[int, Option(500, minimum=1)]
    enable_auto_commit: Annotated[bool, Option(True)]
    auto_commit_interval_ms: Annotated[int, Option(5000, minimum=1)]
    auto_offset_reset: Annotated[Literal["earliest", "latest", "none"], Option("latest")]
    isolation_level: Annotated[Literal["read_committed", "read_uncommitted"], Option("read_committed")]
    fetch_min_bytes: Annotated[int, Option(1)]
    fetch_max_wait_ms: Annotated[int, Option(500)]
    # Java's is 50 MiB. Large responses land in fresh pages, whose faults cost a tenth of reading them.
    fetch_max_bytes: Annotated[int, Option(2 * _MIB, minimum=1)]
    max_partition_fetch_bytes: Annotated[int, Option(_MIB, minimum=1)]
    prefetch_bytes: Annotated[int, Option(8 * _MIB, minimum=1)]
    check_crcs: Annotated[bool, Option(True)]
    allow_auto_create_topics: Annotated[bool, Option(True)]
    default_api_timeout_ms: Annotated[int, Option(60_000, minimum=1)]


def resolve_options(given: Mapping[str, Any]) -> ConsumerOptions:
    options = resolve(ConsumerOptions, given)
    for name in ("group_id", "group_instance_id"):
        if given.get(name) == "":
            raise ConfigError(f"{name} cannot be empty. Leave it out, or give a name.")
    if options["group_id"] is None:
        for name in ("enable_auto_commit", "group_instance_id"):
            if given.get(name):
                raise ConfigError(f"{name} needs a group_id.")
    if options["group_protocol"] == "consumer":
        for name in ("partition_assignment_strategy", "session_timeout_ms", "heartbeat_interval_ms"):
            if name in given:
                raise ConfigError(f"With group_protocol='consumer' the broker decides {name}. Leave it out.")
    elif options["group_remote_assignor"] is not None:
        raise ConfigError("group_remote_assignor needs group_protocol='consumer'.")
    strategy = options["partition_assignment_strategy"]
    if not strategy or len(set(strategy)) < len(strategy):
        raise ConfigError("partition_assignment_strategy must list at least one assignor, and none twice.")
    if "heartbeat_interval_ms" not in given:
        options["heartbeat_interval_ms"] = max(min(3000, options["session_timeout_ms"] // 3), 1)
    if options["heartbeat_interval_ms"] >= options["session_timeout_ms"]:
        raise ConfigError(
            "heartbeat_interval_ms must be below session_timeout_ms, or the session ends between two."
        )
    return options


_JAVA_CONSUMER: Final = "org.apache.kafka.clients.consumer."
_JAVA_SERIALIZATION: Final = "org.apache.kafka.common.serialization."


def _choice(option: str, meanings: Mapping[str, object]) -> Rule:
    def rule(value: object) -> Mapping[str, Any]:
        if str(value).strip() not in meanings:
            raise ValueError(f"Klamm supports only {', '.join(meanings)}")
        return {option: meanings[str(value).strip()]}

    return rule


def _java_assignors(value: object) -> Mapping[str, Any]:
    names = {
        "Range": "range",
        "RoundRobin": "roundrobin",
        "Sticky": "sticky",
        "CooperativeSticky": "cooperative-sticky",
    }
    rule = _choice("name", {f"{_JAVA_CONSUMER}{java}Assignor": ours for java, ours in names.items()})
    classes = value if isinstance(value, list | tuple) else str(value).split(",")
    return {"partition_assignment_strategy": [rule(name)["name"] for name in classes]}


_JAVA_DESERIALIZERS: Final = {
    f"{_JAVA_SERIALIZATION}ByteArrayDeserializer": "bytes",
    f"{_JAVA_SERIALIZATION}StringDeserializer": "text",
}
_LIBRDKAFKA_RESETS: Final = {
    **dict.fromkeys(("smallest", "earliest", "beginning"), "earliest"),
    **dict.fromkeys(("largest", "latest", "end"), "latest"),
    "error": "none",
}
_RULES: Final[dict[str, dict[str, Rule]]] = {
    "java": {
        "key.deserializer": _choice("key_deserializer", _JAVA_DESERIALIZERS),
        "value.deserializer": _choice("value_deserializer", _JAVA_DESERIALIZERS),
        "partition.assignment.strategy": _java_assignors,
        "exclude.internal.topics": only("true"),
        "client.rack": only(""),
    },
    "librdkafka": {
        "auto.offset.reset": _choice("auto_offset_reset", _LIBRDKAFKA_RESETS),
        "fetch.wait.max.ms": rename("fetch_max_wait_ms"),
        "fetch.message.max.bytes": rename("max_partition_fetch_bytes"),
        "queued.max.messages.kbytes": lambda kbytes: {"prefetch_bytes": int(kbytes) * 1000},
        "enable.auto.offset.store": only("true"),
        "enable.partition.eof": only("false"),
        "group.protocol.type": only("consumer"),
        "client.rack": only(""),
        "coordinator.query.interval.ms": ignore,
        "fetch.error.backoff.ms": ignore,
        "fetch.queue.backoff.ms": ignore,
        "queued.min.messages": ignore,
    },
}


def translate_config(config: Mapping[str, object], dialect: Dialect) -> tuple[Servers, dict[str, Any]]:
    servers, options = translate(ConsumerOptions, config, dialect, _RULES)
    # The dialect's own defaults, where they decide what is read or who can share the group.
    if dialect == "java":
        options.setdefault("isolation_level", "read_uncommitted")
    else:
        options.setdefault("allow_auto_create_topics", False)
        if options.get("group_protocol", "classic") == "classic":
            options.setdefault("partition_assignment_strategy", ["range", "roundrobin"])
    return servers, options
