"""The rules for numbering and retrying one partition's batches, as scenarios."""

from klamm import errors
from klamm.client.producer.batch import Batch, Slot
from klamm.client.producer.outbox import Identity, Outbox, Shipment

FIRST, SECOND = Identity(7, 0), Identity(7, 1)
OUT_OF_ORDER = errors.OutOfOrderSequenceNumber()


def outbox_of(batches):
    """Each has ten records."""
    outbox = Outbox(Slot("orders", 0), retries=100, can_renumber=True)
    for _ in range(batches):
        batch = Batch(outbox.slot, 0, None)
        batch.count = 10
        outbox.shipments.append(Shipment(batch))
    return outbox


def send_all(outbox, identity=FIRST, node=1):
    sent = []
    while shipment := outbox.next(identity, node):
        if shipment.identity is None:
            shipment.count = shipment.batch.count
            outbox.number(shipment, identity)
        outbox.sent(shipment, node)
        sent.append(shipment)
    return sent


def under_way(batches):
    """An outbox whose first batch is written, and what it sends next."""
    outbox = outbox_of(batches + 1)
    (first,) = send_all(outbox)
    outbox.written(first, 0, -1)
    outbox.take_settled()
    return outbox, send_all(outbox)


def numbers(shipments):
    return [(shipment.identity.epoch, shipment.sequence) for shipment in shipments]


def test_the_first_batch_goes_alone_and_then_five_at_a_time():
    _, sent = under_way(9)
    assert numbers(sent) == [(0, 10), (0, 20), (0, 30), (0, 40), (0, 50)]


def test_later_batches_stay_behind_a_retried_one_across_a_change_of_leader():
    outbox, sent = under_way(7)
    outbox.refused(sent[0], errors.NotLeaderOrFollower())
    assert send_all(outbox, node=2) == send_all(outbox, node=1) == []
    for shipment in sent[1:]:
        outbox.refused(shipment, OUT_OF_ORDER)
    assert send_all(outbox, node=2) == sent[:1]


def test_no_batch_pushes_an_unanswered_one_out_of_the_brokers_memory():
    outbox, sent = under_way(7)
    outbox.refused(sent[0], errors.RequestTimedOut())
    for shipment in sent[1:]:
        outbox.written(shipment, shipment.sequence, -1)
    assert outbox.take_settled() == []
    assert send_all(outbox) == sent[:1]
    outbox.written(sent[0], 10, -1)
    assert outbox.take_settled() == sent


def test_after_a_gap_batches_that_were_refused_are_renumbered_in_a_new_epoch():
    outbox, sent = under_way(3)
    outbox.refused(sent[0], errors.InvalidRecord())
    for shipment in sent[1:]:
        outbox.refused(shipment, OUT_OF_ORDER)
    assert outbox.take_settled() == sent[:1]
    assert outbox.has_spoilt(FIRST)
    assert send_all(outbox, FIRST) == []
    assert numbers(send_all(outbox, SECOND)) == [(1, 0)]


def test_a_batch_that_may_be_written_is_never_renumbered():
    outbox, (expired, doubtful) = under_way(2)
    for shipment in (expired, doubtful):
        outbox.refused(shipment, errors.NetworkError())
    outbox.fail(expired, errors.TimedOut())
    outbox.take_settled()
    assert numbers(send_all(outbox, SECOND)) == [(0, 20)]
    outbox.refused(doubtful, OUT_OF_ORDER)
    assert doubtful.outcome.error.maybe_written


def test_a_partition_without_a_gap_restarts_its_sequence_in_a_new_epoch_once_it_is_idle():
    outbox, sent = under_way(6)
    outbox.written(sent[0], 10, -1)
    outbox.take_settled()
    assert send_all(outbox, SECOND) == []
    for shipment in sent[1:]:
        outbox.written(shipment, shipment.sequence, -1)
    outbox.take_settled()
    assert numbers(send_all(outbox, SECOND)) == [(1, 0)]


def test_sequences_wrap_around():
    outbox = outbox_of(2)
    outbox.shipments[0].batch.count = 2**31 + 3
    (first,) = send_all(outbox)
    outbox.written(first, 0, -1)
    outbox.take_settled()
    assert numbers(send_all(outbox)) == [(0, 3)]
