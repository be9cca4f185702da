"""The transaction coordinator, under the old protocol and under KIP-890's."""

from copy import copy

import pytest

from klamm import errors
from klamm.protocol.messages import add_partitions_to_txn as add
from klamm.protocol.messages import api_versions, list_transactions, write_txn_markers
from tests.support.transactions import RawProducer, history
from tests.support.waiting import wait_until
from tests.support.wire import batch_of

both_protocols = pytest.mark.parametrize("bumps", [False, True], ids=["old", "KIP-890"])
FENCED, OLD_EPOCH = errors.ProducerFenced.code, errors.InvalidProducerEpoch.code
BAD_STATE, ABORTABLE = errors.InvalidTxnState.code, errors.TransactionAbortable.code
IDS_AND_TIMES = ("producer_id", "transaction_start_time_ms")


@pytest.fixture
def topic(both, topic_name):
    both.create_topic(topic_name, 2)
    return topic_name


def stable_end(wire, topic):
    return wire.fetch(topic, 0, isolation_level=1).last_stable_offset


def test_clients_are_told_to_use_the_protocol_of_kip_890(both):
    def level(wire):
        features = wire.call(
            api_versions.API, 3, api_versions.ApiVersionsRequest("wire", "1")
        ).finalized_features
        return [feature.max_version_level for feature in features if feature.name == "transaction.version"]

    assert both.agree(level) == [2]


@both_protocols
def test_each_transaction_ends_in_a_marker_on_each_of_its_partitions(both, topic, bumps):
    def scenario(wire):
        producer = RawProducer(wire, topic, bumps=bumps).start()
        states = [producer.describe()]
        producer.write(topic).write(topic, partition=1)
        states += [producer.describe(), stable_end(wire, topic)]
        states[1].topics[0].partitions.sort()
        states.append(producer.finish(True).describe())
        states.append(producer.write(topic).finish(False).describe())
        aborted = wire.fetch(topic, 0, isolation_level=1).aborted_transactions
        return history(wire, topic), history(wire, topic, 1), states, aborted, stable_end(wire, topic)

    first, second, *_ = both.agree(scenario, ignore=IDS_AND_TIMES)
    assert first == [("records", 0), ("commit", bumps), ("records", bumps), ("abort", 2 * bumps)]
    assert second == first[:2]


@both_protocols
@pytest.mark.parametrize("commit", [True, False], ids=["commit", "abort"])
def test_a_repeated_end_succeeds_and_the_opposite_one_is_refused(both, topic, bumps, commit):
    def scenario(wire):
        producer = RawProducer(wire, topic, bumps=bumps).start().write(topic)
        unanswered = copy(producer)
        producer.finish(commit)
        return unanswered.end(not commit), unanswered.end(commit), unanswered.epoch, len(history(wire, topic))

    assert both.agree(scenario) == (BAD_STATE, 0, bumps, 2)


@both_protocols
def test_with_no_open_transaction_only_a_client_of_kip_890_may_abort(both, topic, bumps):
    def scenario(wire):
        producer = RawProducer(wire, topic, bumps=bumps).start()
        return producer.end(True), producer.end(False), producer.epoch

    assert both.agree(scenario) == ((BAD_STATE, 0, 1) if bumps else (BAD_STATE, BAD_STATE, 0))


def test_an_end_that_was_delayed_cannot_touch_the_next_transaction(both, topic):
    def scenario(wire):
        producer = RawProducer(wire, topic, bumps=True).start().write(topic)
        delayed = copy(producer)
        producer.finish(True).write(topic)
        return delayed.end(True), delayed.end(False), producer.describe().transaction_state

    assert both.agree(scenario) == (FENCED, FENCED, "Ongoing")


@both_protocols
def test_a_write_that_was_delayed_past_its_marker_opens_no_transaction(both, topic, bumps):
    def scenario(wire):
        producer = RawProducer(wire, topic, bumps=bumps).start().write(topic)
        delayed = copy(producer)
        producer.finish(False)
        return delayed.send(topic), stable_end(wire, topic), len(history(wire, topic))

    assert both.agree(scenario) == (OLD_EPOCH if bumps else ABORTABLE, 2, 2)


@both_protocols
def test_under_kip_890_even_an_unknown_producer_must_start_at_sequence_zero(both, topic, bumps):
    def scenario(wire):
        wire.produce(topic, batch_of(b"so that the log is not new"))
        producer = RawProducer(wire, topic, bumps=bumps).start()
        assert producer.enrol(topic) == 0
        producer.sequences[topic, 0] = 5
        return producer.send(topic)

    assert both.agree(scenario) == (errors.OutOfOrderSequenceNumber.code if bumps else 0)


def test_an_old_client_must_enrol_a_partition_and_gets_a_code_that_it_knows(both, topic):
    def scenario(wire):
        producer = RawProducer(wire, topic).start().write(topic)
        return [producer.send(topic, partition=1, version=version) for version in (7, 10, 11)]

    assert both.agree(scenario) == [BAD_STATE, BAD_STATE, ABORTABLE]


@both_protocols
def test_a_new_instance_aborts_the_open_transaction_and_fences_the_old_one(both, topic, bumps):
    def scenario(wire):
        old = RawProducer(wire, topic, bumps=bumps).start().write(topic)
        new = RawProducer(wire, topic, bumps=bumps)
        first_answer = new.initialize()
        new.start()
        refusals = [old.send(topic), old.send(topic, partition=1), old.end(True), old.initialize(claim=True)]
        return first_answer, refusals, (new.id - old.id, new.epoch), history(wire, topic)

    assert both.agree(scenario) == (
        51,
        [OLD_EPOCH, OLD_EPOCH, FENCED, FENCED],
        (0, 2),
        [("records", 0), ("abort", 1)],
    )


def test_versions_that_lack_the_code_for_fencing_get_the_older_one(both, topic):
    def scenario(wire):
        old = RawProducer(wire, topic).start()
        RawProducer(wire, topic).start()
        return [
            [old.enrol(topic, version=version) for version in (1, 2)],
            [old.enrol_group(topic, version=version) for version in (1, 2)],
            [old.end(True, version=version) for version in (1, 2)],
            [old.initialize(claim=True, version=version) for version in (3, 4)],
        ]

    assert both.agree(scenario) == [[OLD_EPOCH, FENCED]] * 4


def test_a_producer_that_repeats_its_own_bump_is_not_fenced(both, topic):
    def scenario(wire):
        producer = RawProducer(wire, topic).start()
        unanswered = copy(producer)
        return (
            producer.initialize(claim=True),
            unanswered.initialize(claim=True),
            producer.epoch,
            unanswered.epoch,
        )

    assert both.agree(scenario) == (0, 0, 1, 1)


@both_protocols
def test_a_transaction_that_times_out_is_aborted_under_a_higher_epoch(both, topic, bumps):
    def scenario(wire):
        producer = RawProducer(wire, topic, bumps=bumps).start(timeout_ms=1500).write(topic)
        producer.wait_for("CompleteAbort")
        refusals = [producer.send(topic), producer.end(True), copy(producer).end(False)]
        return history(wire, topic), refusals, producer.initialize(claim=True), producer.epoch

    assert both.agree(scenario)[0] == [("records", 0), ("abort", 1)]


@pytest.mark.parametrize("timeout_ms", [0, -1, 900_001])
def test_a_timeout_out_of_range_is_refused(both, topic, timeout_ms):
    assert both.agree(lambda wire: RawProducer(wire, topic).start().initialize(timeout_ms=timeout_ms)) == 50


def test_strangers_and_unknown_partitions_are_refused(both, topic):
    def scenario(wire):
        producer = RawProducer(wire, topic).start()
        stranger, unknown, nameless = copy(producer), copy(producer), copy(producer)
        stranger.id += 10**6
        unknown.transactional_id += "-unknown"
        nameless.transactional_id = ""
        others = [[other.enrol(topic), other.end(True), other.send(topic)] for other in (stranger, unknown)]
        return (
            producer.enrol(topic, 0, 7),
            others,
            [nameless.enrol(topic), nameless.end(True)],
            unknown.describe(),
        )

    def settled(wire):
        # Kafka loads the partition of the unknown id a moment after the known one's.
        RawProducer(wire, topic).start()
        wait_until(lambda: RawProducer(wire, topic + "-unknown").describe().error_code == 105)
        return scenario(wire)

    assert both.agree(settled)[:3] == ([55, 3], [[49, 49, 49]] * 2, [42, 42])


def test_a_transactional_batch_needs_a_transactional_id(both, topic):
    batch = batch_of(b"v", transactional=True, producer_id=5, producer_epoch=0, base_sequence=0)
    assert both.agree(lambda wire: wire.produce(topic, batch)).error_code == 53


@pytest.mark.parametrize("version", [4, 5])
def test_a_broker_may_ask_whether_partitions_are_enrolled(both, topic, version):
    def scenario(wire):
        producer = RawProducer(wire, topic).start().write(topic)
        topics = [add.AddPartitionsToTxnTopic(topic, [0, 1])]
        wanted = add.AddPartitionsToTxnTransaction(topic, producer.id, producer.epoch, True, topics)
        (result,) = wire.call(
            add.API, version, add.AddPartitionsToTxnRequest([wanted])
        ).results_by_transaction
        return sorted(
            (p.partition_index, p.partition_error_code) for p in result.topic_results[0].results_by_partition
        )

    assert both.agree(scenario) == [(0, 0), (1, ABORTABLE)]


@pytest.mark.parametrize("version", write_txn_markers.API.versions)
def test_a_repeated_marker_is_harmless_and_one_from_an_older_coordinator_is_fenced(both, topic, version):
    def scenario(wire):
        producer = RawProducer(wire, topic).start().write(topic)

        def mark(coordinator_epoch, partition=0):
            topics = [write_txn_markers.WritableTxnMarkerTopic(topic, [partition])]
            marker = write_txn_markers.WritableTxnMarker(
                producer.id, producer.epoch, False, topics, coordinator_epoch
            )
            response = wire.call(
                write_txn_markers.API, version, write_txn_markers.WriteTxnMarkersRequest([marker])
            )
            return response.markers[0].topics[0].partitions[0].error_code

        return [mark(5), mark(5), mark(4), mark(5, partition=9)], stable_end(wire, topic)

    assert both.agree(scenario) == ([0, 0, 52, 3], 3)


def test_transactions_are_listed_by_state_producer_age_and_pattern(both, topic):
    def scenario(wire):
        idle, busy = RawProducer(wire, f"{topic}-idle").start(), RawProducer(wire, f"{topic}-busy").start()
        busy.write(topic)

        def listed(pattern=f"{topic}-.*", **filters):
            request = list_transactions.ListTransactionsRequest(transactional_id_pattern=pattern, **filters)
            answer = wait_until(
                lambda: (a := wire.call(list_transactions.API, 2, request)).error_code != 14 and a
            )
            names = sorted(entry.transactional_id.removeprefix(topic) for entry in answer.transaction_states)
            return answer.error_code, answer.unknown_state_filters, names

        return [
            listed(),
            listed(state_filters=["Ongoing", "Dead", "Asleep"]),
            listed(state_filters=["Asleep"]),
            listed(producer_id_filters=[idle.id]),
            listed(duration_filter=10**6),
            listed(f"{topic}-b"),
            listed("("),
        ]

    assert both.agree(scenario)[:2] == [(0, [], ["-busy", "-idle"]), (0, ["Asleep"], ["-busy"])]
