"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs."""

import pytest

from klamm.broker.config.broker import DYNAMIC_KEYS, THROTTLES, TOPIC_DEFAULTS
from klamm.broker.config.topic import TOPIC_SETTINGS
from klamm.protocol.messages import alter_configs, describe_configs
from klamm.protocol.messages import incremental_alter_configs as incremental
from tests.comparison.admin import BROKER, TOPIC, codes, describe_settings
from tests.comparison.conftest import Both
from tests.support.waiting import wait_until
from tests.support.wire import Wire

SET, DELETE, APPEND, SUBTRACT = range(4)
THIS_BROKER, ALL_BROKERS = (BROKER, "1"), (BROKER, "")
PUBLIC_KEYS = TOPIC_SETTINGS.keys() - {"internal.segment.bytes"}
NUMBERS = [-(2**63), -131073, -3, -2, -1, 0, 1, 3, 4, 10, 18, 23, 2**20 - 1, 2**20, 2**31 - 1, 2**31, 2**63]
TEXTS = [
    *map(str, NUMBERS),
    *["", " ", " 7 ", "+7", "07", "1_0", "0x10", "1e3", "1.0", "0.5", ".5", "5e-1", "0,5", "0.2_5", "0.5d"],
    *["true", " FALSE", "yes", "gzip", "GZIP", "none", "LogAppendTime", "logappendtime"],
    *[
        "compact",
        "Compact",
        "delete, compact",
        "delete,delete",
        "delete,",
        ",",
        "*",
        "*,0:1",
        "0:1, 2:3",
        "0:",
    ],
]


def edit(wire, *changes, version=1, validate_only=False):
    """Each change is a resource and its edits, and each edit a key, an operation and a value."""
    resources = [
        incremental.AlterConfigsResource(*resource, [incremental.AlterableConfig(*each) for each in edits])
        for resource, edits in changes
    ]
    request = incremental.IncrementalAlterConfigsRequest(resources, validate_only)
    return wire.call(incremental.API, version, request).responses


def replace(wire, *changes, version=2, validate_only=False):
    """Each change is a resource and all its keys and values."""
    resources = [
        alter_configs.AlterConfigsResource(*resource, [alter_configs.AlterableConfig(*p) for p in pairs])
        for resource, pairs in changes
    ]
    request = alter_configs.AlterConfigsRequest(resources, validate_only)
    return wire.call(alter_configs.API, version, request).responses


def wait_for(wire, resource, key, value):
    """Kafka's controller answers before its broker has heard of the change."""

    def entries():
        return describe_settings(wire, resource, keys=[key], synonyms=True)[0].configs

    wait_until(lambda: [entry.value for entry in entries()] == [value])
    return entries()[0]


def overrides(wire, topic):
    (result,) = describe_settings(wire, topic)
    return {entry.name: entry.value for entry in result.configs if entry.config_source == 1}


@pytest.fixture
def topic(both, topic_name):
    both.create_topic(topic_name, config={"retention.ms": 60_000, "segment.ms": 70_000})
    return TOPIC, topic_name


@pytest.fixture
def both_to_alter(new_broker, kafka):
    """For broker settings: a Klamm of the test's own, and the shared Kafka, which is put back as it was."""
    key = "log.segment.delete.delay.ms"
    with Wire(new_broker().address) as ours, Wire(kafka.address) as theirs:
        yield Both(ours, theirs)
        undo = [(key, DELETE, None), ("leader.replication.throttled.rate", DELETE, None)]
        assert codes(edit(theirs, (THIS_BROKER, undo), (ALL_BROKERS, undo))) == [0, 0]
        wait_for(theirs, THIS_BROKER, key, "60000")


@pytest.mark.parametrize("synonyms", [False, True])
def test_every_version_describes_every_topic_setting_with_its_default_and_source(both, topic, synonyms):
    def scenario(wire):
        versions = describe_configs.API.versions
        return {v: describe_settings(wire, topic, version=v, synonyms=synonyms)[0] for v in versions}

    for result in both.agree(scenario).values():
        settings = {entry.name: (entry.value, entry.config_source) for entry in result.configs}
        assert settings.keys() == PUBLIC_KEYS
        assert (settings["retention.ms"], settings["cleanup.policy"]) == (("60000", 1), ("delete", 5))


def test_keys_select_settings(both, topic):
    selections = [["retention.ms", "retention.ms", "absent"], ["absent"], []]
    results = both.agree(lambda wire: [describe_settings(wire, topic, keys=keys)[0] for keys in selections])
    assert [len(result.configs) for result in results] == [1, 0, len(PUBLIC_KEYS)]


def test_each_described_resource_has_its_own_result(both, topic):
    others = [
        (TOPIC, f"{topic[1]}x"),
        (TOPIC, "~"),
        (TOPIC, ""),
        (BROKER, "7"),
        (BROKER, "one"),
        (BROKER, "01"),
    ]
    results = both.agree(lambda wire: describe_settings(wire, topic, topic, *others, keys=["segment.ms"]))
    assert codes(results) == [17, 0, 0, 3, 17, 0, 42, 42]


@pytest.mark.parametrize("resource_type", [0, 3, -1])
def test_a_resource_of_no_known_type_is_an_invalid_request(both, resource_type):
    resource = resource_type, "x"
    assert codes(both.agree(lambda wire: edit(wire, (resource, [])) + replace(wire, (resource, [])))) == [
        42,
        42,
    ]
    assert codes(both.agree(lambda wire: describe_settings(wire, resource))) == [42]


def test_a_broker_describes_its_defaults_for_topics(both):
    keys = list(TOPIC_DEFAULTS)
    (result,) = both.agree(lambda wire: describe_settings(wire, THIS_BROKER, keys=keys, synonyms=True))
    assert {entry.name for entry in result.configs} == set(keys)


def test_what_a_broker_describes_are_kafkas_keys_with_kafkas_types(both):
    ours, theirs = (
        {entry.name: entry.config_type for entry in describe_settings(wire, THIS_BROKER)[0].configs}
        for wire in (both.klamm, both.kafka)
    )
    own = {"max.partitions", "connections.max.authentication.ms", "produce.max.decompressed.bytes"}
    # Kafka's authorizer reads these itself, so its broker does not declare them.
    own |= {"super.users", "allow.everyone.if.no.acl.found"}
    assert ours.keys() - theirs.keys() == own
    assert {key: ours[key] for key in ours.keys() - own}.items() <= theirs.items()
    assert {"broker.id", "node.id", "log.dirs", "listeners", "advertised.listeners"} <= ours.keys()


def test_topic_settings_take_the_same_values(both, topic):
    def scenario(wire):
        def judge(key, text):
            return edit(wire, (topic, [(key, SET, text)]), validate_only=True)[0].error_code

        return {key: {text: judge(key, text) for text in TEXTS} for key in PUBLIC_KEYS}

    verdicts = both.agree(scenario)
    assert [verdicts["retention.ms"][text] for text in ("-2", "-1", " 7 ", "1_0")] == [40, 0, 0, 40]
    assert overrides(both.klamm, topic) == {"retention.ms": "60000", "segment.ms": "70000"}


def test_broker_settings_take_the_same_values(both):
    def scenario(wire):
        def judge(key, text):
            return edit(wire, (THIS_BROKER, [(key, SET, text)]), validate_only=True)[0].error_code

        return {key: {text: judge(key, text) for text in ("0", "1", "soon")} for key in DYNAMIC_KEYS}

    assert both.agree(scenario)["log.retention.ms"] == {"0": 42, "1": 0, "soon": 42}


def test_values_are_described_as_kafka_writes_them(both, topic):
    def scenario(wire):
        found = []
        for number, ratio in enumerate(["1", "0", ".25", "0.0001", "1.5e-7", "0.001"]):
            edit(
                wire, (topic, [("min.cleanable.dirty.ratio", SET, ratio), ("flush.ms", SET, f" +0{number}")])
            )
            wait_for(wire, topic, "flush.ms", str(number))
            found.append(overrides(wire, topic)["min.cleanable.dirty.ratio"])
        return found

    assert both.agree(scenario) == ["1.0", "0.0", "0.25", "1.0E-4", "1.5E-7", "0.001"]


@pytest.mark.parametrize("version", incremental.API.versions)
def test_an_incremental_change_leaves_other_settings_alone(both, topic, version):
    def scenario(wire):
        edits = [("flush.ms", SET, "5"), ("segment.ms", DELETE, None), ("preallocate", DELETE, "x")]
        results = edit(wire, (topic, edits), version=version)
        wait_for(wire, topic, "flush.ms", "5")
        return results, overrides(wire, topic)

    assert both.agree(scenario)[1] == {"flush.ms": "5", "retention.ms": "60000"}


@pytest.mark.parametrize("version", alter_configs.API.versions)
def test_alter_configs_replaces_all_settings(both, topic, version):
    def scenario(wire):
        results = replace(wire, (topic, [("flush.ms", "5")]), version=version)
        results += replace(wire, (topic, [("flush.ms", "6")]), version=version, validate_only=True)
        wait_for(wire, topic, "flush.ms", "5")
        return results, overrides(wire, topic)

    assert both.agree(scenario)[1] == {"flush.ms": "5"}


def test_what_is_described_can_be_written_back(both, topic):
    def scenario(wire):
        settings = {entry.name: entry.value for entry in describe_settings(wire, topic)[0].configs}
        results = replace(wire, (topic, (settings | {"flush.ms": "5"}).items()))
        wait_for(wire, topic, "flush.ms", "5")
        return results, overrides(wire, topic)

    assert len(both.agree(scenario)[1]) == len(PUBLIC_KEYS)


def test_append_and_subtract_edit_a_list_starting_from_its_default(both, topic):
    steps = [
        (APPEND, "compact", "delete,compact"),
        (APPEND, "compact,delete", "delete,compact"),
        (SUBTRACT, "delete,absent", "compact"),
        (SUBTRACT, "compact", ""),
        (APPEND, "compact,delete", "compact,delete"),
    ]

    def scenario(wire):
        found = []
        for operation, text, expected in steps:
            assert codes(edit(wire, (topic, [("cleanup.policy", operation, text)]))) == [0]
            found.append(wait_for(wire, topic, "cleanup.policy", expected))
        return found

    assert {entry.config_source for entry in both.agree(scenario)} == {1}


def test_a_bad_edit_refuses_all_edits_of_its_resource(both, topic):
    cases = [
        (("retention.sm", SET, "1"), 40),
        (("", SET, "1"), 40),
        (("retention.ms", SET, None), 42),
        (("retention.ms", APPEND, "1"), 40),
        (("retention.ms", SUBTRACT, "1"), 40),
        (("retention.sm", APPEND, "1"), 40),
        (("cleanup.policy", APPEND, "shred"), 40),
        (("cleanup.policy", APPEND, None), 42),
        (("max.compaction.lag.ms", SET, "4"), 40),
        (("min.compaction.lag.ms", DELETE, None), 42),
    ]
    good = "min.compaction.lag.ms", SET, "5"
    results = both.agree(lambda wire: [edit(wire, (topic, [good, bad]))[0] for bad, _ in cases])
    assert codes(results) == [code for _, code in cases]
    assert overrides(both.klamm, topic) == {"retention.ms": "60000", "segment.ms": "70000"}


def test_an_unknown_operation_is_refused(both, topic):
    # Kafka fails with UNKNOWN_SERVER_ERROR.
    assert codes(edit(both.klamm, (topic, [("flush.ms", 9, "1")]))) == [42]


def test_a_bad_replacement_is_refused(both, topic):
    cases = [[("retention.sm", "1")], [("flush.ms", "x")], [("flush.ms", None)], [("flush.ms", "1")] * 2]
    results = both.agree(lambda wire: [replace(wire, (topic, pairs))[0] for pairs in cases])
    assert codes(results) == [40, 40, 42, 42]


@pytest.mark.parametrize("alter", [edit, replace])
def test_each_altered_resource_has_its_own_result(both, topic, alter):
    change = [("flush.ms", SET, "5") if alter is edit else ("flush.ms", "5")]
    resources = [(TOPIC, "absent"), topic, (TOPIC, "~"), (TOPIC, ""), (BROKER, "7"), (BROKER, "one")]

    def scenario(wire):
        results = alter(wire, *[(resource, change) for resource in resources])
        wait_for(wire, topic, "flush.ms", "5")
        return results

    results = both.agree(scenario)
    assert [(r.resource_type, r.resource_name) for r in results] == resources
    assert codes(results) == [3, 0, 17, 42, 42, 42]


def test_a_resource_that_is_named_twice_is_refused_twice(both, topic):
    assert codes(both.agree(lambda wire: edit(wire, (topic, []), (topic, [])))) == [42, 42]
    # Kafka never answers this one.
    assert codes(replace(both.klamm, (topic, []), (topic, []))) == [42, 42]


def test_a_topic_inherits_from_its_broker_and_then_from_all_brokers(both_to_alter, topic_name):
    both_to_alter.create_topic(topic_name)
    topic = TOPIC, topic_name
    key, broker_key = "file.delete.delay.ms", "log.segment.delete.delay.ms"

    def scenario(wire):
        found = []
        for resource, name, text in [
            (ALL_BROKERS, broker_key, "61"),
            (THIS_BROKER, broker_key, "62"),
            (topic, key, "63"),
        ]:
            assert codes(edit(wire, (resource, [(name, SET, text)]))) == [0]
            found += [wait_for(wire, resource, name, text), wait_for(wire, topic, key, text)]
        assert codes(replace(wire, (THIS_BROKER, []))) == [0]
        return [*found, wait_for(wire, THIS_BROKER, broker_key, "61")]

    found = both_to_alter.agree(scenario)
    assert [(s.value, s.source) for s in found[-2].synonyms] == [
        ("63", 1),
        ("62", 2),
        ("61", 3),
        ("60000", 5),
    ]


def test_a_broker_describes_a_value_in_its_plain_form(both_to_alter):
    key = "log.segment.delete.delay.ms"

    def scenario(wire):
        edit(wire, (THIS_BROKER, [(key, SET, "+064")]))
        return wait_for(wire, THIS_BROKER, key, "64")

    assert both_to_alter.agree(scenario).synonyms[0].value == "+064"


def test_a_file_from_another_editor_is_described_with_the_right_values(new_broker, tmp_path):
    lines = ["\ufeffauto.create.topics.enable = FALSE ", "\tlog.retention.hours: 024", "broker.rack=zürich"]
    file = tmp_path / "server.properties"
    file.write_bytes("\r\n".join(lines).encode())
    expected = {"auto.create.topics.enable": "false", "log.retention.hours": "24", "broker.rack": "zürich"}

    with Wire(new_broker("--config", str(file)).address) as wire:
        (result,) = describe_settings(wire, THIS_BROKER, keys=list(expected))

    assert {entry.name: entry.value for entry in result.configs} == expected


def test_a_throttle_is_described_once_it_is_set(both_to_alter):
    key = "leader.replication.throttled.rate"

    def scenario(wire):
        before = describe_settings(wire, THIS_BROKER, keys=list(THROTTLES))
        edit(wire, (THIS_BROKER, [(key, SET, "1000000000")]))
        wait_until(
            lambda: [
                e for e in describe_settings(wire, THIS_BROKER, keys=[key])[0].configs if e.config_source == 2
            ]
        )
        return before, describe_settings(wire, THIS_BROKER, keys=[key], synonyms=True)

    (before,), (after,) = both_to_alter.agree(scenario)
    assert (before.configs, [entry.value for entry in after.configs]) == ([], ["1000000000"])


def test_settings_that_a_running_broker_cannot_change_are_refused(both):
    cases = [
        (THIS_BROKER, ("node.id", SET, "2")),
        (THIS_BROKER, ("log.retention.hours", SET, "1")),
        (ALL_BROKERS, ("auto.create.topics.enable", SET, "false")),
        (THIS_BROKER, ("min.insync.replicas", SET, "2")),
        (THIS_BROKER, ("log.retention.ms", APPEND, "2")),
        (THIS_BROKER, ("log.cleanup.policy", APPEND, "shred")),
    ]
    results = both.agree(lambda wire: [edit(wire, (r, [e]), validate_only=True)[0] for r, e in cases])
    assert codes(results) == [42, 42, 42, 40, 40, 42]


@pytest.mark.parametrize("key", ["log.retention.sm", "log.cleaner.threads"])
def test_unlike_kafka_klamm_refuses_a_broker_setting_that_would_do_nothing(both, key):
    change = THIS_BROKER, [(key, SET, "2")]
    assert [codes(edit(wire, change, validate_only=True)) for wire in (both.klamm, both.kafka)] == [[42], [0]]


def test_a_group_has_no_settings_to_describe_or_change(both):
    group = 32, "billing"
    assert [(r.error_code, r.configs) for r in describe_settings(both.klamm, group)] == [(0, [])]
    assert codes(edit(both.klamm, (group, [("consumer.session.timeout.ms", SET, "50000")]))) == [42]
