"""Transactions whose coordinator and partitions are on different brokers, which fail."""

import asyncio
from copy import copy
from functools import partial
from types import SimpleNamespace

import pytest

from klamm import errors
from klamm.broker.metadata.image import TRANSACTIONS_TOPIC
from klamm.broker.transactions import state
from klamm.protocol.messages import produce
from tests.simulation import requests
from tests.simulation.scene import TOPIC
from tests.support.transactions import RawProducer, history
from tests.support.wire import Wire

both_protocols = pytest.mark.parametrize("bumps", [False, True], ids=["old", "KIP-890"])
COORDINATOR, LEADER = 3, 1


class RoutedWire(Wire):
    """Sends each request in the scene, to the partition's leader or to the coordinator as the case may be."""

    def __init__(self, scene):
        self.scene = scene

    def call(self, api, version, request):
        node = self.scene.state(TRANSACTIONS_TOPIC).leader
        if api.name in ("Produce", "Fetch"):
            (topic,) = request.topic_data if api is produce.API else request.topics
            node = self.scene.state(topic.name if api is produce.API else topic.topic).leader
        return self.scene.ask(lambda client: client.call(node, api, version, request, timeout=30))


@pytest.fixture
def scene(new_scene, monkeypatch):
    """Broker 3 coordinates, and brokers 1 and 2 each lead a topic that it has no copy of."""
    scene = new_scene(
        5,
        transactional_id_expiration_ms=100_000,
        transaction_remove_expired_transaction_cleanup_interval_ms=10_000,
    )
    monkeypatch.setattr("tests.support.wire.now_ms", scene.clock.wall_ms)
    scene.create([1, 4, 5])
    scene.create([2, 4, 5], name="other")
    scene.create([3, 4, 5], name=TRANSACTIONS_TOPIC, cleanup_policy="compact")
    return scene


def started(scene, **options):
    producer = RawProducer(RoutedWire(scene), "id", bumps=options.pop("bumps", False))
    assert producer.initialize(**options) == 0
    return producer


def kinds(producer, topic=TOPIC):
    return [kind for kind, _ in history(producer.wire, topic)]


def fail_over(scene):
    scene[COORDINATOR].crash()
    scene.wait_until(lambda: scene.state(TRANSACTIONS_TOPIC).leader == 4)
    scene.run(2)


@both_protocols
def test_a_new_coordinator_knows_every_partition_that_was_enrolled(scene, bumps):
    producer = started(scene, bumps=bumps).write(TOPIC).write("other")
    fail_over(scene)
    assert producer.end(True) == 0
    scene.run(1)
    assert kinds(producer) == kinds(producer, "other") == ["records", "commit"]


def test_no_marker_is_written_before_the_decision_is_replicated(scene):
    producer = started(scene).write(TOPIC)
    scene.cut(COORDINATOR, 4, 5)
    assert producer.end(True) == errors.CoordinatorNotAvailable.code
    assert kinds(producer) == ["records"]

    fail_over(scene)
    assert producer.end(False) == 0
    scene.run(1)
    assert kinds(producer) == ["records", "abort"]


@both_protocols
def test_a_new_coordinator_finishes_what_was_decided(scene, bumps):
    producer = started(scene, bumps=bumps).write(TOPIC).write("other")
    unanswered = copy(producer)
    scene.cut(COORDINATOR, LEADER)
    assert producer.end(True) == 0
    assert unanswered.end(True) == errors.ConcurrentTransactions.code
    assert (kinds(producer), kinds(producer, "other")) == (["records"], ["records", "commit"])

    fail_over(scene)
    assert kinds(producer) == ["records", "commit"]
    assert unanswered.end(True) == 0


def test_a_marker_follows_its_partition_to_a_new_leader(scene):
    producer = started(scene).write(TOPIC)
    scene[LEADER].crash()
    assert producer.end(True) == 0
    scene.wait_for_leader(4)
    scene.run(2)
    assert (kinds(producer), producer.describe().transaction_state) == (
        ["records", "commit"],
        "CompleteCommit",
    )


def test_a_deleted_topic_does_not_hold_a_transaction_up(scene):
    producer = started(scene).write(TOPIC).write("other")
    scene.ask(requests.delete_topic, 1, scene.image.topics["other"].id)
    assert producer.end(True) == 0
    scene.run(1)
    assert producer.describe().transaction_state == "CompleteCommit"


def test_a_marker_that_was_given_up_on_cannot_end_the_next_transaction(scene, monkeypatch):
    markers = scene[COORDINATOR].broker.services.transactions.markers
    sent, deliver = [], markers.deliver
    monkeypatch.setattr(
        markers, "deliver", lambda marker, partitions: sent.append(marker) or deliver(marker, partitions)
    )
    producer = started(scene).write(TOPIC)
    # So that the two brokers are connected, and the next marker is sent into the cut.
    assert producer.end(True) == 0
    producer.write(TOPIC)
    scene.cut(COORDINATOR, LEADER)
    assert producer.end(True) == 0
    scene.run(4)
    scene.mend(COORDINATOR, LEADER)
    scene.run(4)
    producer.write(TOPIC)

    late = scene[LEADER].broker.services.transactions.markers.write(sent[1], [(TOPIC, 0)])
    assert scene.ask(lambda _: late) == {(TOPIC, 0): errors.TransactionCoordinatorFenced.code}
    assert kinds(producer)[-1] == "records"


@both_protocols
def test_while_the_coordinator_cannot_be_asked_a_write_is_retried_and_none_overtakes_it(scene, bumps):
    scene.write(b"so that the log is not new")
    producer = started(scene, bumps=bumps)
    assert producer.enrol(TOPIC) == 0
    scene.cut(COORDINATOR, LEADER)
    assert producer.send(TOPIC) == errors.NotEnoughReplicas.code
    scene.mend(COORDINATOR, LEADER)

    second = copy(producer)
    second.sequences = {(TOPIC, 0): 1}
    assert second.send(TOPIC) == errors.OutOfOrderSequenceNumber.code
    assert (producer.send(TOPIC), producer.send(TOPIC)) == (0, 0)


def test_an_answer_from_before_a_marker_does_not_let_a_write_in(scene, monkeypatch):
    producer = started(scene)
    assert producer.enrol(TOPIC) == 0
    enrolments = scene[LEADER].broker.services.enrolments
    ask = enrolments._ask

    async def slowly(*arguments):
        codes = await ask(*arguments)
        await asyncio.sleep(1)
        return codes

    monkeypatch.setattr(enrolments, "_ask", slowly)
    request = producer.produce_request(TOPIC)
    writing = scene.begin(lambda client: client.call(LEADER, produce.API, 11, request, timeout=30))
    scene.run(0.2)
    assert producer.end(False) == 0
    assert (
        scene.finish(writing).responses[0].partition_responses[0].error_code
        == errors.TransactionAbortable.code
    )
    assert kinds(producer) == ["abort"]


def test_a_timeout_survives_a_failover_and_fences_the_producer(scene):
    producer = started(scene, timeout_ms=20_000).write(TOPIC)
    began = scene.now
    fail_over(scene)
    scene.run(began + 19 - scene.now)
    assert kinds(producer) == ["records"]
    scene.run(2)
    assert history(producer.wire, TOPIC) == [("records", 0), ("abort", 1)]
    assert producer.end(True) == errors.ProducerFenced.code


@pytest.mark.parametrize("ending", ["commit", "timeout"])
def test_a_producer_whose_epochs_run_out_goes_on_under_a_new_id(scene, monkeypatch, ending):
    monkeypatch.setattr(state, "LAST_EPOCH", 1)
    producer = started(scene, bumps=True, timeout_ms=2000).write(TOPIC)
    first_id = producer.id
    assert producer.end(True) == 0
    producer.write(TOPIC)
    scene.run(3 if ending == "timeout" else 0)
    assert producer.end(ending == "commit") == 0
    assert (producer.id != first_id, producer.epoch) == (True, 0)
    producer.write(TOPIC)
    assert [epoch for _, epoch in history(producer.wire, TOPIC)] == [0, 1, 1, 2, 0]


def test_an_unused_id_expires_for_good_but_not_one_with_an_open_transaction(scene):
    idle = RawProducer(RoutedWire(scene), "idle")
    assert idle.initialize() == 0
    busy = started(scene, timeout_ms=900_000).write(TOPIC)
    scene.run(115)
    fail_over(scene)
    assert idle.enrol(TOPIC) == errors.InvalidProducerIdMapping.code
    assert busy.end(True) == 0


def test_a_coordinator_that_has_not_heard_of_its_successor_gives_no_verdict(scene):
    scene.ask(requests.reassign, 1, TRANSACTIONS_TOPIC, 0, [4, 3, 5])
    producer = started(scene).write(TOPIC)
    assert producer.end(False) == 0
    scene.run(1)
    # It goes on renewing its session, but hears of no change.
    scene[COORDINATOR].broker.services.metadata._take = lambda item: None
    scene.ask(requests.elect_preferred, 1)
    scene.wait_until(lambda: sorted(scene.state(TRANSACTIONS_TOPIC).isr) == [4, 5])
    producer.write(TOPIC)

    misled = copy(producer)
    misled.wire = SimpleNamespace(call=partial(scene.call, COORDINATOR))
    assert misled.end(False) == errors.CoordinatorNotAvailable.code
    assert misled.end(True) == errors.CoordinatorNotAvailable.code


def test_a_leader_with_no_room_for_a_marker_hands_the_partition_over(scene):
    producer = started(scene).write(TOPIC)
    scene[LEADER].disk.capacity = scene[LEADER].disk.used()
    assert producer.end(True) == 0
    scene.run(5)
    assert kinds(producer) == ["records", "commit"]
