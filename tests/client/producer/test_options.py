"""Options are checked at construction, and other clients' configs are translated or refused."""

from pathlib import Path

import pytest

import klamm
from klamm.client.producer.options import resolve_options, translate_config
from klamm.errors import ConfigError

SERVERS = {"bootstrap.servers": "127.0.0.1:1"}


@pytest.mark.parametrize("kind", [klamm.Producer, klamm.AsyncProducer, klamm.ProducerPool])
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"linger": 5}, "no option 'linger'. Did you mean 'linger_ms'"),
        ({"acks": 2}, "acks must be 'all' or -1 or 0 or 1, not 2"),
        ({"acks": True}, "acks must be"),
        ({"batch_size": "16384"}, "batch_size must be an integer"),
        ({"linger_ms": float("nan")}, "linger_ms must be from 0"),
        ({"partitioner": "crc"}, "partitioner must be 'murmur2' or"),
        ({"value_serializer": "pickle"}, "value_serializer must be 'bytes', 'text', 'json' or a function"),
        ({"transactional_id": "t", "enable_idempotence": False}, "transactional_id needs idempotence"),
        ({"transactional_id": "t", "acks": 1}, "needs idempotence, which needs acks='all'"),
        ({"transactional_id": ""}, "transactional_id is empty"),
        ({"transaction_timeout_ms": 5}, "without a transactional_id"),
        ({"enable_idempotence": True, "acks": 1}, "needs acks='all', not 1"),
        ({"enable_idempotence": True, "retries": 0}, "needs retries above 0"),
        ({"enable_idempotence": True, "max_in_flight_requests_per_connection": 6}, "at most 5, not 6"),
        ({"max_in_flight_requests_per_connection": 6}, "pass enable_idempotence=False"),
        (
            {"delivery_timeout_ms": 100, "request_timeout_ms": 100},
            "less than linger_ms plus request_timeout_ms",
        ),
        ({"compression_type": "snappy", "compression_level": 1}, "'snappy' has no levels"),
        ({"compression_type": "gzip", "compression_level": 10}, "levels from 1 to 9"),
    ],
)
def test_a_misspelt_or_contradictory_option_is_refused_with_the_reason(kind, options, reason):
    with pytest.raises(ConfigError, match=reason):
        kind("127.0.0.1:1", **options)


@pytest.mark.parametrize(
    ("servers", "reason"),
    [("", "No bootstrap server"), ("localhost", "not HOST:PORT"), (SERVERS, "use from_config")],
)
def test_bad_bootstrap_servers_are_refused(servers, reason):
    with pytest.raises(ConfigError, match=reason):
        klamm.Producer(servers)


def test_idempotence_is_on_unless_something_rules_it_out():
    assert resolve_options({})["enable_idempotence"]
    assert not resolve_options({"acks": 1})["enable_idempotence"]
    assert not resolve_options({"retries": 0})["enable_idempotence"]


def test_the_timeout_that_was_left_alone_gives_way():
    assert resolve_options({"delivery_timeout_ms": 1000})["request_timeout_ms"] == 995
    assert resolve_options({"request_timeout_ms": 200_000})["delivery_timeout_ms"] == 200_005


def test_a_java_properties_file_is_translated():
    config = SERVERS | {
        "acks": "-1",
        "enable.idempotence": "TRUE",
        "linger.ms": "20",
        "client.id": "007",
        "compression.type": "zstd",
        "compression.zstd.level": "7",
        "compression.gzip.level": "1",
        "key.serializer": "org.apache.kafka.common.serialization.StringSerializer",
        "security.protocol": "PLAINTEXT",
        "send.buffer.bytes": "131072",
    }
    assert translate_config(config, "java") == (
        "127.0.0.1:1",
        {
            "acks": -1,
            "enable_idempotence": True,
            "linger_ms": 20,
            "client_id": "007",
            "compression_type": "zstd",
            "compression_level": 7,
            "key_serializer": "text",
            "security_protocol": "PLAINTEXT",
        },
    )


def test_a_librdkafka_config_is_translated():
    config = SERVERS | {
        "queue.buffering.max.ms": 0.5,
        "queue.buffering.max.kbytes": 64,
        "message.timeout.ms": 0,
        "compression.codec": "lz4",
        "max.in.flight": 1000,
    }
    assert translate_config(config, "librdkafka")[1] == {
        "linger_ms": 0.5,
        "buffer_memory": 65_536,
        "delivery_timeout_ms": 2**31 - 1,
        "compression_type": "lz4",
        "max_in_flight_requests_per_connection": 1000,
        "enable_idempotence": False,
        "partitioner": "crc32",
    }


@pytest.mark.parametrize(
    ("dialect", "config", "reason"),
    [
        ("java", {"interceptor.classes": "com.example.Tracing"}, "cannot honour interceptor.classes"),
        ("java", {"partitioner.class": "com.example.Mine"}, "cannot honour partitioner.class"),
        ("java", {"value.serializer": "com.example.Avro"}, "cannot honour value.serializer"),
        ("java", {"linger.msec": 1}, "Did you mean 'linger.ms'"),
        ("java", {"queue.buffering.max.ms": 1}, "cannot honour the java setting"),
        ("java", {"batch.size": "large"}, "batch_size must be an integer"),
        ("librdkafka", {"linger.ms": 1, "queue.buffering.max.ms": 2}, "are one setting, and disagree"),
        ("librdkafka", {"enable.gapless.guarantee": True}, "cannot honour enable.gapless.guarantee"),
        ("sarama", {}, "dialect must be"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(dialect, config, reason):
    with pytest.raises(ConfigError, match=reason):
        klamm.Producer.from_config(SERVERS | config, dialect)


def test_a_pool_cannot_be_transactional():
    with pytest.raises(ConfigError, match="would fence each other"):
        klamm.ProducerPool("127.0.0.1:1", transactional_id="t")


def test_the_manual_lists_every_option():
    docs = Path(__file__).parents[3] / "docs"
    manual = (docs / "producer.md").read_text() + (docs / "clients.md").read_text()
    assert [name for name in resolve_options({}) if f"`{name}`" not in manual] == []
