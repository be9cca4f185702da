"""The coordinator's rules where Kafka cannot be made to show them, or where Klamm is stricter."""

from contextlib import suppress
from itertools import count
from random import Random

import pytest

from klamm import errors
from klamm.broker.transactions import state
from klamm.broker.transactions.records import decode_record, encode_record
from klamm.broker.transactions.state import LAST_EPOCH, NeedsProducerId, Producer, Status, Transaction

NOW, TIMEOUT = 1_000_000, 60_000
ORDERS = [("orders", 0)]
OLD, NEW_ID = Producer(7, LAST_EPOCH), 8


def ongoing(producer):
    return state.enrol(Transaction(producer, TIMEOUT, NOW), producer, ORDERS, NOW)


def reloaded(known):
    return decode_record(*encode_record("id", known))[1]


@pytest.mark.parametrize("commit", [True, False])
def test_while_markers_are_pending_a_repeat_must_wait_and_the_opposite_is_refused(commit):
    producer = Producer(7, 0)
    decided = state.end(ongoing(producer), producer, NOW, commit=commit)
    with pytest.raises(errors.ConcurrentTransactions):
        state.end(decided, producer, NOW, commit=commit)
    with pytest.raises(errors.InvalidTxnState):
        state.end(decided, producer, NOW, commit=not commit)
    with pytest.raises(errors.ConcurrentTransactions):
        state.enrol(decided, producer, ORDERS, NOW)
    with pytest.raises(errors.ConcurrentTransactions):
        state.initialize(decided, None, TIMEOUT, NOW, None)


def test_the_last_epoch_is_kept_for_the_marker_and_the_producer_moves_to_a_new_id():
    with pytest.raises(NeedsProducerId):
        state.end_with_bump(ongoing(OLD), OLD, NOW, None, commit=True)
    decided = reloaded(state.end_with_bump(ongoing(OLD), OLD, NOW, NEW_ID, commit=True))
    assert (decided.producer, decided.successor) == ((7, 32767), (NEW_ID, 0))
    with pytest.raises(errors.ConcurrentTransactions):
        state.enrol(decided, decided.successor, ORDERS, NOW)

    done = reloaded(state.complete(decided, NOW))
    assert state.end_with_bump(done, OLD, NOW, None, commit=True).successor == (NEW_ID, 0)
    assert state.enrol(done, Producer(NEW_ID, 0), ORDERS, NOW).status is Status.Ongoing
    with pytest.raises(errors.InvalidProducerIdMapping):
        state.enrol(done, OLD, ORDERS, NOW)


def test_a_retry_that_carries_the_exhausted_id_is_recognised_by_a_new_coordinator_too():
    moved = reloaded(state.initialize(Transaction(OLD, TIMEOUT, NOW), OLD, TIMEOUT, NOW, NEW_ID))
    assert state.initialize(moved, OLD, TIMEOUT, NOW, None).producer == moved.producer == (NEW_ID, 0)


def test_a_replaced_producer_cannot_pass_for_a_retry_or_abort_its_successors_transaction():
    old = Producer(7, 3)
    replaced = state.initialize(Transaction(old, TIMEOUT, NOW), None, TIMEOUT, NOW, None)
    aborted = state.complete(state.initialize(ongoing(old), None, TIMEOUT, NOW, None), NOW)
    for known in (replaced, aborted, ongoing(replaced.producer)):
        with pytest.raises(errors.ProducerFenced):
            state.initialize(reloaded(known), old, TIMEOUT, NOW, None)
        with pytest.raises(errors.ProducerFenced):
            state.end_with_bump(reloaded(known), old, NOW, None, commit=False)


def test_a_timeout_counts_from_the_first_enrolment_and_survives_the_clock_stepping_back():
    producer = Producer(7, 0)
    known = state.enrol(ongoing(producer), producer, [("other", 0)], NOW + 50_000)
    remaining = [state.remaining_ms(known, NOW + shift) for shift in (-(10**9), 0, 50_000, 10**9)]
    assert remaining == [TIMEOUT, TIMEOUT, 10_000, 0]


@pytest.mark.parametrize("seed", range(30))
def test_whatever_is_asked_an_epoch_has_one_holder_and_a_decision_stands(seed):
    random, ids = Random(seed), count(100)
    known = Transaction(Producer(7, LAST_EPOCH - random.randrange(20)), TIMEOUT, NOW)
    # Every identity that was handed out, with the instance that got it. Any may turn up in a late request.
    holders, instances = {known.producer: 0}, count(1)
    for _ in range(400):
        asker, commit = random.choice(list(holders)[-3:]), random.random() < 0.5
        before, granted = known, None
        with suppress(errors.KafkaError):
            match random.randrange(7):
                case 0:
                    known = state.initialize(known, None, TIMEOUT, NOW, next(ids))
                    granted = None if known.is_finishing else next(instances)
                case 1:
                    known = state.initialize(known, asker, TIMEOUT, NOW, next(ids))
                    granted = None if known.is_finishing else holders[asker]
                case 2:
                    known = state.enrol(known, asker, [("orders", random.randrange(3))], NOW)
                case 3:
                    known = state.end(known, asker, NOW, commit=commit)
                case 4:
                    known = state.end_with_bump(known, asker, NOW, next(ids), commit=commit)
                    granted = holders[asker]
                    assert known.commits == commit
                case 5 if known.status is Status.Ongoing:
                    known = state.time_out(known, NOW, next(ids))
                case 6 if known.is_finishing:
                    known = state.complete(known, NOW)
        if granted is not None:
            assert holders.setdefault(known.successor, granted) == granted
        if before.is_finishing:
            assert known in (before, state.complete(before, NOW))
        if before.status is Status.Ongoing:
            assert set(before.partitions) <= set(known.partitions)
        assert known.successor.epoch <= LAST_EPOCH
        assert reloaded(known) == known
    assert len(holders) > 20
