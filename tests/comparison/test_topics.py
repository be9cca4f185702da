"""CreateTopics, CreatePartitions and DeleteTopics."""

import pytest

from klamm.protocol.messages import create_partitions, create_topics, delete_topics, metadata
from klamm.protocol.messages.create_partitions import CreatePartitionsAssignment, CreatePartitionsTopic
from tests.comparison.admin import (
    ABSENT_ID,
    ILLEGAL_NAMES,
    TOPIC,
    by,
    codes,
    create,
    delete,
    describe_settings,
    new_topic,
)
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of


def grow(wire, *growths, version=3, validate_only=False):
    """Each growth is a topic, its new total, and None or the replicas of each new partition."""
    topics = [
        CreatePartitionsTopic(name, total, lists and [CreatePartitionsAssignment(ids) for ids in lists])
        for name, total, lists in growths
    ]
    request = create_partitions.CreatePartitionsRequest(topics, 30_000, validate_only)
    return by("name", wire.call(create_partitions.API, version, request).results)


def wait_for_partitions(wire, topic, count):
    """Kafka's controller answers before its broker has heard of the change."""
    wait_until(lambda: len(wire.describe(topic).partitions) == count)


@pytest.mark.parametrize("version", create_topics.API.versions)
def test_every_version_creates_a_topic_once(both, topic_name, version):
    def scenario(wire):
        topic = new_topic(topic_name, 2, config=[("retention.ms", "60000")])
        results = create(wire, topic, version=version) + create(wire, topic, version=version)
        wait_for_partitions(wire, topic_name, 2)
        return results

    assert codes(both.agree(scenario)) == [0, 36]


def test_creation_returns_the_id_and_every_setting_with_its_source(both, topic_name):
    config = [("cleanup.policy", "delete,compact"), ("flush.ms", "5"), ("preallocate", "false")]
    (created,) = both.agree(lambda wire: create(wire, new_topic(topic_name, -1, -1, config=config)))

    (described,) = describe_settings(both.klamm, (TOPIC, topic_name))
    settings = {entry.name: (entry.value, entry.config_source) for entry in created.configs}
    assert settings == {entry.name: (entry.value, entry.config_source) for entry in described.configs}
    assert (settings["flush.ms"], settings["retention.ms"]) == (("5", 1), ("604800000", 5))
    assert created.topic_id == both.klamm.describe(topic_name).topic_id
    assert (created.num_partitions, created.replication_factor) == (1, 1)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"partitions": 0}, 37),
        ({"partitions": -2}, 37),
        ({"partitions": 10_001}, 44),
        ({"partitions": 2**31 - 1}, 44),
        ({"factor": 0}, 38),
        ({"factor": -2}, 38),
        ({"factor": 2}, 38),
        ({"partitions": 0, "factor": 0}, 38),
        ({"partitions": 0, "factor": 2}, 37),
        ({"assignments": [(0, [1])]}, 42),
        ({"assignments": [(0, [1])], "factor": -1}, 42),
        ({"assignments": [(0, [1])], "partitions": -1}, 42),
        ({"config": [("retention.sm", "1")]}, 40),
        ({"config": [("retention.ms", None)]}, 40),
        ({"config": [("retention.ms", "soon")], "partitions": 0}, 40),
        ({"config": [("retention.ms", "soon"), ("retention.ms", "1")]}, 0),
    ],
    ids=str,
)
def test_a_new_topic_is_judged_alike_when_it_is_only_validated(both, topic_name, fields, code):
    def scenario(wire):
        topic = new_topic(topic_name, **fields)
        return create(wire, topic, validate_only=True) + create(wire, topic)

    assert codes(both.agree(scenario)) == [code, code]


@pytest.mark.parametrize(
    ("assignments", "code"),
    [
        ([(1, [1]), (0, [1])], 0),
        ([(1, [1])], 39),
        ([(-1, [1])], 39),
        ([(0, [1]), (2, [1])], 39),
        ([(0, [1]), (0, [1])], 39),
        ([(0, [])], 39),
        ([(0, [1, 1])], 39),
        ([(0, [1, 7])], 39),
        ([(0, [-1])], 39),
    ],
    ids=str,
)
def test_replicas_may_be_assigned(both, topic_name, assignments, code):
    assert codes(both.agree(lambda wire: create(wire, new_topic(topic_name, -1, -1, assignments)))) == [code]


def test_illegal_and_reserved_names_are_refused(both):
    results = both.agree(lambda wire: create(wire, *map(new_topic, ILLEGAL_NAMES)))
    assert codes(results) == [17] * len(ILLEGAL_NAMES)
    assert codes(both.agree(lambda wire: create(wire, new_topic("__cluster_metadata")))) == [42]


def test_the_longest_name_can_be_created_written_and_deleted(both, topic_name):
    name = topic_name.ljust(249, "x")
    both.create_topic(name)
    assert codes(both.agree(lambda wire: [wire.produce(name, batch_of(b"v")), *delete(wire, name)])) == [0, 0]


def test_names_that_differ_only_in_dots_and_underscores_collide(both, topic_name):
    both.create_topic(f"{topic_name}.a")
    assert codes(both.agree(lambda wire: create(wire, new_topic(f"{topic_name}_a")))) == [17]


def test_each_new_topic_has_its_own_result_and_a_refusal_holds_no_false_numbers(both, topic_name):
    a, b, c = (f"{topic_name}-{letter}" for letter in "abc")
    results = both.agree(lambda wire: create(wire, new_topic(a), new_topic(b, 0), new_topic(c), new_topic(c)))

    assert [(r.name, r.error_code, r.num_partitions, r.replication_factor) for r in results] == [
        (a, 0, 1, 1),
        (b, 37, -1, -1),
        (c, 42, -1, -1),
    ]
    assert codes(map(both.klamm.describe, [a, b, c])) == [0, 3, 3]


def test_the_limit_on_partitions_is_for_a_whole_request(both, topic_name):
    topics = [new_topic(f"{topic_name}-{letter}", 5001) for letter in "ab"]
    assert codes(both.agree(lambda wire: create(wire, *topics, validate_only=True))) == [44, 44]


def test_a_request_for_nothing_gets_no_results(both):
    assert both.agree(lambda wire: create(wire) + grow(wire) + delete(wire)) == []


def test_every_version_adds_partitions_that_can_be_written(both, topic_name):
    both.create_topic(topic_name)

    def scenario(wire):
        results = grow(wire, (topic_name, 9, None), validate_only=True)
        for version in create_partitions.API.versions:
            results += grow(wire, (topic_name, version + 2, [[1]] if version % 2 else None), version=version)
        wait_until(lambda: wire.list_offset(topic_name, -1, 4).error_code == 0)
        return [*results, wire.produce(topic_name, batch_of(b"v"), 4)]

    assert codes(both.agree(scenario)) == [0] * 6


def test_bad_growth_is_refused(both, topic_name):
    both.create_topic(topic_name, 2)
    cases = [(2, None), (1, None), (0, None), (-1, None)]
    cases += [(3, []), (3, [[]]), (3, [[7]]), (3, [[1, 1]]), (3, [[1], [1]]), (4, [[1]])]

    results = both.agree(lambda wire: [grow(wire, (topic_name, *case))[0] for case in cases])

    assert codes(results) == [37] * 4 + [39] * 6
    assert len(both.klamm.describe(topic_name).partitions) == 2


def test_each_growth_has_its_own_result(both, topic_name):
    a, b, c = (f"{topic_name}-{letter}" for letter in "abc")
    both.create_topic(a)
    both.create_topic(c)
    results = both.agree(lambda wire: grow(wire, *[(name, 2, None) for name in (a, b, c, c, "~")]))
    assert [(r.name, r.error_code) for r in results] == [(a, 0), (b, 3), (c, 42), ("~", 3)]


def test_unlike_kafka_klamm_does_not_grow_the_offsets_topic(both):
    def judge(wire):
        request = metadata.MetadataRequest([metadata.MetadataRequestTopic(name="__consumer_offsets")])
        wait_until(lambda: codes(wire.call(metadata.API, 13, request).topics) == [0])
        return codes(grow(wire, ("__consumer_offsets", 51, None), validate_only=True))

    assert (judge(both.klamm), judge(both.kafka)) == ([42], [0])


@pytest.mark.parametrize("version", delete_topics.API.versions)
def test_every_version_deletes_with_one_result_for_each_topic(both, topic_name, version):
    both.create_topic(topic_name)
    names = [topic_name, f"{topic_name}-absent", f"{topic_name}-twice", f"{topic_name}-twice", "~"]

    def scenario(wire):
        results = delete(wire, *names, version=version) + delete(wire, topic_name, version=version)
        wait_for_partitions(wire, topic_name, 0)
        return results

    assert codes(both.agree(scenario)) == [0, 3, 42, 3, 3]


def test_a_topic_is_deleted_by_id_unless_the_request_is_unclear(both, topic_name):
    ids = both.create_topic(topic_name)

    def scenario(wire):
        known = ids[wire]
        unclear = [
            [(topic_name, known)],
            [(None, bytes(16))],
            [known] * 2,
            [topic_name] * 2,
            [topic_name, known],
        ]
        return [delete(wire, *topics) for topics in [*unclear, [ABSENT_ID, known], [known]]]

    answers = both.agree(scenario)
    assert [codes(results) for results in answers] == [*[[42]] * 5, [100, 0], [100]]
    assert [(r.name, r.topic_id) for r in answers[5]] == [(None, ABSENT_ID), (topic_name, ids[both.klamm])]


def test_a_topic_that_is_created_again_has_a_new_id_and_none_of_its_past(both, topic_name):
    ids = both.create_topic(topic_name, config={"retention.ms": 60_000})

    def scenario(wire):
        wire.produce(topic_name, batch_of(b"old"))
        delete(wire, topic_name)
        wait_for_partitions(wire, topic_name, 0)
        is_new = wire.create_topic(topic_name) != ids[wire]
        (settings,) = describe_settings(wire, (TOPIC, topic_name), keys=["retention.ms"])
        return is_new, wire.values(topic_name), settings.configs[0].value

    assert both.agree(scenario) == (True, [], "604800000")


def test_deletion_can_be_disabled(new_broker):
    with Wire(new_broker(config={"delete.topic.enable": "false"}).address) as wire:
        wire.create_topic("orders")
        assert [delete(wire, "orders", version=v)[0].error_code for v in (2, 3, 6)] == [42, 73, 73]
        assert wire.describe("orders").error_code == 0
