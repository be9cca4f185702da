"""Options and arguments that are refused, other clients' configs, and the two classes' likeness."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest

import klamm
from klamm import TopicPartition, errors
from klamm.client.consumer.options import ConsumerOptions

# Nothing here connects to it: a consumer does that on its first call that waits.
SERVERS = "127.0.0.1:1"
T0 = TopicPartition("t", 0)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"groupid": "g"}, "Did you mean 'group_id'"),
        ({"auto_offset_reset": "smallest"}, "'earliest' or 'latest' or 'none'"),
        ({"group_id": ""}, "cannot be empty"),
        ({"enable_auto_commit": True}, "needs a group_id"),
        ({"group_instance_id": "a"}, "needs a group_id"),
        ({"group_protocol": "consumer", "session_timeout_ms": 9000}, "the broker decides"),
        ({"group_remote_assignor": "range"}, "needs group_protocol"),
        ({"partition_assignment_strategy": []}, "at least one"),
        ({"heartbeat_interval_ms": 45_000}, "below session_timeout_ms"),
        ({"value_deserializer": "avro"}, "'json' or a function"),
    ],
)
def test_a_bad_option_is_refused_with_the_reason(options, reason):
    with pytest.raises(errors.ConfigError, match=reason):
        klamm.Consumer(SERVERS, **options)


@pytest.mark.parametrize(
    ("call", "error", "reason"),
    [
        (lambda c: c.subscribe("orders"), TypeError, r"Write \['orders'\]"),
        (lambda c: c.subscribe(["a b"]), ValueError, "not a topic's name"),
        (lambda c: c.subscribe(["a"], pattern="b"), ValueError, "either"),
        (lambda c: c.subscribe(pattern="("), ValueError, "not a regular expression"),
        (lambda c: c.subscribe(pattern=b"t.*"), TypeError, "must be text"),
        (lambda c: c.assign(T0), TypeError, "list of partitions"),
        (lambda c: c.assign([("t", -1)]), ValueError, "partition's number"),
        (lambda c: c.poll(), errors.IllegalState, "subscribe or assign"),
        (lambda c: c.poll(timeout=-1), ValueError, "timeout"),
        (lambda c: c.close("1"), TypeError, "timeout"),
        (lambda c: c.poll(max_records=0), ValueError, "max_records"),
        (lambda c: c.seek(T0, 0), errors.IllegalState, "not assigned"),
        (lambda c: c.commit({T0: -2}), ValueError, "An offset"),
        (lambda c: c.offsets_for_times([T0]), TypeError, "a mapping"),
        (lambda c: (c.subscribe(["t"]), c.assign([T0])), errors.IllegalState, "unsubscribe"),
        (lambda c: (c.assign([T0]), c.subscribe(["t"])), errors.IllegalState, "from assign"),
    ],
)
def test_a_bad_call_is_refused_with_the_reason(call, error, reason):
    with klamm.Consumer(SERVERS, group_id="g") as consumer, pytest.raises(error, match=reason) as raised:
        call(consumer)
    assert raised.type is error


def options_from(config, dialect):
    return klamm.AsyncConsumer.from_config(
        {"bootstrap.servers": SERVERS, **config}, dialect
    )._session.state.options


def test_a_java_config_keeps_javas_meaning():
    config = {
        "group.id": "7",
        "enable.auto.commit": "false",
        "max.poll.records": "9",
        "partition.assignment.strategy": "org.apache.kafka.clients.consumer.StickyAssignor",
        "value.deserializer": "org.apache.kafka.common.serialization.StringDeserializer",
    }
    expected = {
        "group_id": "7",
        "enable_auto_commit": False,
        "max_poll_records": 9,
        "partition_assignment_strategy": ["sticky"],
        "isolation_level": "read_uncommitted",
    }
    options = options_from(config, "java")
    assert {name: options[name] for name in expected} == expected


def test_a_librdkafka_config_keeps_librdkafkas_meaning():
    options = options_from({"auto.offset.reset": "error", "fetch.wait.max.ms": 7}, "librdkafka")
    assert (options["auto_offset_reset"], options["fetch_max_wait_ms"]) == ("none", 7)
    assert options["partition_assignment_strategy"] == ["range", "roundrobin"]


@pytest.mark.parametrize(
    ("dialect", "key", "value"),
    [
        ("java", "value.deserializer", "com.example.Avro"),
        ("java", "client.rack", "a"),
        ("librdkafka", "enable.auto.offset.store", False),
        ("librdkafka", "enable.partition.eof", True),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(dialect, key, value):
    with pytest.raises(errors.ConfigError, match=f"cannot honour {key}"):
        options_from({key: value}, dialect)


def test_records_and_consumers_can_be_subscripted_in_annotations():
    assert get_args(klamm.Record[str, int]) == get_args(klamm.Consumer[str, int]) == (str, int)


def public_methods(cls):
    return {name: inspect.signature(getattr(cls, name)) for name in dir(cls) if not name.startswith("_")}


def test_both_classes_have_the_same_methods_and_the_manual_lists_everything():
    assert public_methods(klamm.Consumer) == public_methods(klamm.AsyncConsumer)
    docs = Path(__file__).parents[3] / "docs"
    manual = (docs / "consumer.md").read_text() + (docs / "clients.md").read_text()
    names = {*public_methods(klamm.Consumer), *ConsumerOptions.__annotations__}
    assert names - set(re.findall(r"`(\w+)", manual)) == set()
