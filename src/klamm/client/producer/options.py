"""The producer's options, and what other clients' settings mean in them."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Final, Literal

from klamm.client.options import (
    INT32_MAX,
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
from klamm.client.producer.partitioners import LIBRDKAFKA_PARTITIONERS
from klamm.errors import ConfigError

# A broker remembers this many of a producer's batches per partition, to recognise them if they come again.
MAX_IDEMPOTENT_IN_FLIGHT: Final = 5


class ProducerOptions(ClientOptions, total=False):
    """See docs/producer.md."""

    acks: Annotated[Literal["all", -1, 0, 1], Option("all")]
    enable_idempotence: Annotated[bool | None, Option(None)]
    transactional_id: Annotated[str | None, Option(None)]
    transaction_timeout_ms: Annotated[int, Option(60_000, minimum=1)]
    partitioner: Annotated[
        Literal["murmur2", "crc32", "roundrobin"] | Callable[[str, bytes | None, int], int | None],
        Option("murmur2"),
    ]
    compression_type: Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], Option("none")]
    compression_level: Annotated[int | None, Option(None, minimum=1, maximum=22)]
    # Memory is taken as a batch grows, so a large limit costs a quiet producer nothing.
    batch_size: Annotated[int, Option(256 * 1024)]
    linger_ms: Annotated[float, Option(5)]
    buffer_memory: Annotated[int, Option(32 * 1024 * 1024, minimum=4096, maximum=2**62)]
    max_block_ms: Annotated[int, Option(60_000, maximum=2**63 - 1)]
    retries: Annotated[int, Option(INT32_MAX)]
    delivery_timeout_ms: Annotated[int, Option(120_000, minimum=1)]
    max_request_size: Annotated[int, Option(1024 * 1024, minimum=128)]
    max_in_flight_requests_per_connection: Annotated[int, Option(MAX_IDEMPOTENT_IN_FLIGHT, minimum=1)]
    allow_auto_create_topics: Annotated[bool, Option(True)]


_MAX_LEVELS: Final = {"gzip": 9, "lz4": 12, "zstd": 22}


def resolve_options(given: Mapping[str, Any]) -> ProducerOptions:
    """Every option, with `enable_idempotence` decided. Raises ConfigError for a contradiction."""
    options = resolve(ProducerOptions, given)
    options["enable_idempotence"] = _decide_idempotence(options)
    if options["transactional_id"] == "":
        raise ConfigError("transactional_id is empty. Give it a name, or None for no transactions.")
    if "transaction_timeout_ms" in given and options["transactional_id"] is None:
        raise ConfigError("transaction_timeout_ms means nothing without a transactional_id.")

    codec, level = options["compression_type"], options["compression_level"]
    if level is not None and level > _MAX_LEVELS.get(codec, 0):
        has = f"levels from 1 to {_MAX_LEVELS[codec]}" if codec in _MAX_LEVELS else "no levels"
        raise ConfigError(f"compression_level is {level}, but compression_type {codec!r} has {has}.")

    # A record must have time to linger and to be sent once. Whichever limit was left alone gives way.
    linger = int(options["linger_ms"])
    needed = linger + options["request_timeout_ms"]
    if options["delivery_timeout_ms"] < needed:
        if "delivery_timeout_ms" not in given:
            options["delivery_timeout_ms"] = needed
        elif "request_timeout_ms" not in given and options["delivery_timeout_ms"] > linger:
            options["request_timeout_ms"] = options["delivery_timeout_ms"] - linger
        else:
            raise ConfigError(
                f"delivery_timeout_ms is {options['delivery_timeout_ms']:,}, less than linger_ms plus "
                f"request_timeout_ms ({needed:,}), so a record could expire during its first attempt."
            )
    return options


def _decide_idempotence(options: ProducerOptions) -> bool:
    asked, in_flight = options["enable_idempotence"], options["max_in_flight_requests_per_connection"]
    is_transactional = options["transactional_id"] is not None
    if asked is False:
        if is_transactional:
            raise ConfigError("A transactional_id needs idempotence. Remove enable_idempotence=False.")
        return False
    obstacle = None
    if options["acks"] in (0, 1):
        obstacle = f"acks='all', not {options['acks']}: a new leader must have every acknowledged batch"
    elif options["retries"] == 0:
        obstacle = "retries above 0: its purpose is to make them safe"
    if obstacle is not None and not (asked or is_transactional):
        return False
    if in_flight > MAX_IDEMPOTENT_IN_FLIGHT:
        obstacle = obstacle or (
            f"max_in_flight_requests_per_connection of at most {MAX_IDEMPOTENT_IN_FLIGHT}, not {in_flight}: "
            "a broker remembers no more batches than that"
        )
    if obstacle is None:
        return True
    if is_transactional:
        raise ConfigError(f"A transactional_id needs idempotence, which needs {obstacle}.")
    raise ConfigError(f"Idempotence needs {obstacle}. Change that, or pass enable_idempotence=False.")


def _choice(option: str, choices: Mapping[str, object]) -> Rule:
    def rule(value: object) -> Mapping[str, Any]:
        if str(value) not in choices:
            raise ValueError(f"Klamm knows {', '.join(choices)}")
        return {option: choices[str(value)]}

    return rule


def _serializer(option: str) -> Rule:
    package = "org.apache.kafka.common.serialization"
    return _choice(option, {f"{package}.ByteArraySerializer": "bytes", f"{package}.StringSerializer": "text"})


_RULES: Final[dict[str, dict[str, Rule]]] = {
    "java": {
        "key.serializer": _serializer("key_serializer"),
        "value.serializer": _serializer("value_serializer"),
        "partitioner.class": _choice(
            "partitioner",
            {
                "org.apache.kafka.clients.producer.internals.DefaultPartitioner": "murmur2",
                "org.apache.kafka.clients.producer.RoundRobinPartitioner": "roundrobin",
            },
        ),
        "partitioner.ignore.keys": only("false"),
        "partitioner.adaptive.partitioning.enable": ignore,
        "partitioner.availability.timeout.ms": ignore,
        "metadata.max.idle.ms": ignore,
        # `translate_config` has picked out the one that applies.
        **{f"compression.{codec}.level": ignore for codec in _MAX_LEVELS},
    },
    "librdkafka": {
        "partitioner": _choice("partitioner", LIBRDKAFKA_PARTITIONERS),
        "request.required.acks": rename("acks"),
        "compression.codec": rename("compression_type"),
        "compression.level": lambda level: {} if int(level) == -1 else {"compression_level": level},
        "queue.buffering.max.ms": rename("linger_ms"),
        "queue.buffering.max.kbytes": lambda size: {"buffer_memory": int(size) * 1024},
        "message.max.bytes": rename("max_request_size"),
        "message.send.max.retries": rename("retries"),
        "message.timeout.ms": lambda ms: {"delivery_timeout_ms": int(ms) or INT32_MAX},
        "delivery.timeout.ms": lambda ms: {"delivery_timeout_ms": int(ms) or INT32_MAX},
        "max.in.flight": rename("max_in_flight_requests_per_connection"),
        "enable.gapless.guarantee": only("false"),
        "delivery.report.only.error": only("false"),
        "batch.num.messages": ignore,
        "queue.buffering.max.messages": ignore,
        "queue.buffering.backpressure.threshold": ignore,
        "sticky.partitioning.linger.ms": ignore,
    },
}


def translate_config(config: Mapping[str, object], dialect: Dialect) -> tuple[Servers, dict[str, Any]]:
    servers, options = translate(ProducerOptions, config, dialect, _RULES)
    if dialect == "librdkafka":
        options.setdefault("partitioner", "crc32")
        # There idempotence is off unless asked for, so this is no contradiction.
        in_flight = options.get("max_in_flight_requests_per_connection")
        if (
            isinstance(in_flight, int)
            and in_flight > MAX_IDEMPOTENT_IN_FLIGHT
            and "transactional_id" not in options
        ):
            options.setdefault("enable_idempotence", False)
    elif str(level := config.get(f"compression.{options.get('compression_type')}.level", -1)) != "-1":
        options |= translate(
            ProducerOptions, {"bootstrap.servers": servers, "compression.level": level}, dialect, {}
        )[1]
    # Both have a default for it, which configs spell out.
    if "transactional_id" not in options:
        options.pop("transaction_timeout_ms", None)
    return servers, options
