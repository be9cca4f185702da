import struct
from random import Random

import pytest

from klamm.broker.log.failures import NotInCache
from klamm.errors import (
    InvalidProducerEpoch,
    InvalidTxnState,
    OutOfOrderSequenceNumber,
    TransactionCoordinatorFenced,
)
from klamm.records.control import Marker, build_marker, read_marker
from klamm.records.header import read_header
from tests.broker.log.rig import DAY, NOW, STOPS, Rig, as_bytes, batches_of, read, scenario, split

FIRST_ABORTS = f"{0:020}.txnindex"


def write(rig, producer, sequence=0, epoch=0):
    return rig.append(b"v", producer=producer, sequence=sequence, epoch=epoch, transactional=True)


def aborted(log, start=0, end=None):
    found = log.aborted_between(start, log.end_offset if end is None else end, wait=True)
    return [(transaction.producer_id, transaction.first_offset) for transaction in found]


@pytest.mark.parametrize("commit", [True, False])
def test_a_marker_reads_back(commit):
    data = b"x" + build_marker(7, 3, 9, commit=commit, timestamp=NOW)
    assert read_marker(data, 1) == Marker(commit, 9)


@pytest.mark.parametrize("how", STOPS)
@scenario
async def test_a_transaction_is_open_until_its_marker_is_below_the_high_watermark(how):
    rig = Rig(segment_bytes=200)
    rig.fill(1)
    write(rig, 7), write(rig, 8), rig.end(7, commit=True), write(rig, 9), rig.end(8, commit=False)
    await rig.manager.idle()
    await rig.log.sync()
    await rig.restart(how)
    assert [rig.log.stable_offset(high_watermark) for high_watermark in range(7)] == [0, 1, 1, 1, 2, 2, 4]
    assert aborted(rig.log) == [(8, 2)]


@scenario
async def test_the_index_of_aborts_has_kafkas_format():
    rig = Rig()
    write(rig, 7), write(rig, 8), rig.end(7, commit=False), rig.end(8, commit=False)
    await rig.restart()
    assert list(struct.iter_unpack(">hqqqq", rig.read_file(FIRST_ABORTS))) == [
        (0, 7, 0, 2, 1),
        (0, 8, 1, 3, 4),
    ]


@pytest.mark.parametrize("harm", ["removed", "changed"])
@scenario
async def test_a_lost_index_of_aborts_is_rebuilt_with_first_offsets_from_earlier_segments(harm):
    rig = Rig()
    rig.fill(1)
    write(rig, 7), rig.log.roll(), write(rig, 7, 1), rig.end(7, commit=False)
    await rig.stop()
    (name,) = rig.names(".txnindex")
    rig.disk.remove(rig.path_of(name)) if harm == "removed" else rig.overwrite(name, 9, b"!")
    rig.start()
    assert aborted(rig.log, 0, 2) == [(7, 1)]


@scenario
async def test_an_index_of_aborts_that_is_not_cached_is_read_away_from_the_loop():
    rig = Rig()
    write(rig, 7), rig.end(7, commit=False)
    await rig.restart()
    rig.disk.drop_cache()
    with pytest.raises(NotInCache) as cold:
        rig.log.aborted_between(0, 2)
    await cold.value.ready
    assert len(rig.log.aborted_between(0, 2)) == 1


@scenario
async def test_a_read_lists_every_aborted_transaction_that_it_overlaps_and_few_others():
    random, rig = Random(1), Rig(segment_bytes=50_000, index_interval_bytes=200)
    sequences, first_offsets, truth = dict.fromkeys(range(5), 0), {}, []
    for _ in range(2000):
        producer = random.choices(range(5), [1, 10, 100, 100, 100])[0]
        if random.random() < 0.6:
            first_offsets.setdefault(producer, write(rig, producer, sequences[producer]))
            sequences[producer] += 1
        else:
            commit = random.random() < 0.3
            offset, first = rig.end(producer, commit=commit), first_offsets.pop(producer, None)
            if first is not None and not commit:
                truth.append((producer, first, offset))
    await rig.manager.idle()
    for _ in range(300):
        offset = random.randrange(2000)
        data = read(rig.log, offset, max_bytes=random.choice([1, 500, 5000]))
        last = read_header(list(split(as_bytes(data)))[-1]).last_offset
        listed = [found[:3] for found in rig.log.aborted_in_read(offset, data.size, until=2000)]
        assert [found for found in listed if found[1] <= last] == [
            found for found in truth if found[1] <= last and found[2] >= offset
        ]
        assert all(found[1] <= last + 6 for found in listed)


@pytest.mark.parametrize("how", STOPS)
@scenario
async def test_truncating_a_marker_opens_its_transaction_again(how):
    rig = Rig()
    write(rig, 7), write(rig, 7, 1), rig.end(7, commit=False, epoch=1, coordinator_epoch=5, bumps_epoch=True)
    await rig.restart()
    rig.log.truncate_to(2)
    await rig.log.sync()
    for _ in range(2):
        assert (rig.log.stable_offset(2), aborted(rig.log)) == (0, [])
        await rig.restart(how)
    assert write(rig, 7, 2) == 2
    rig.end(7, commit=True)
    await rig.restart()
    assert (rig.log.stable_offset(4), aborted(rig.log)) == (4, [])


@pytest.mark.parametrize("how", STOPS)
@scenario
async def test_an_open_transaction_outlives_its_records_and_never_expires(how):
    rig = Rig(retention_ms=1000)
    write(rig, 7)
    rig.log.apply_retention(NOW + 30 * DAY, 1)
    await rig.manager.idle()
    await rig.restart(how)
    rig.fill(1)
    assert (rig.log.start_offset, rig.log.stable_offset(2)) == (1, 1)
    rig.end(7, commit=False)
    assert (rig.log.stable_offset(3), aborted(rig.log, 1)) == (3, [(7, 0)])


@scenario
async def test_a_follower_derives_the_same_transactions_from_what_it_copies():
    leader, follower = Rig(), Rig(segment_bytes=200)
    write(leader, 7), write(leader, 8), leader.end(7, commit=False, coordinator_epoch=4)
    follower.replicate(b"".join(batches_of(leader.log)))
    assert (follower.log.stable_offset(3), aborted(follower.log)) == (1, [(7, 0)])
    with pytest.raises(TransactionCoordinatorFenced):
        follower.end(7, commit=True, coordinator_epoch=3)


@scenario
async def test_a_marker_that_bumps_the_epoch_fences_the_old_one_and_restarts_the_sequence():
    rig = Rig()
    write(rig, 7), rig.end(7, commit=True, epoch=1, bumps_epoch=True)
    await rig.restart()
    with pytest.raises(InvalidProducerEpoch):
        write(rig, 7, 1)
    with pytest.raises(OutOfOrderSequenceNumber):
        write(rig, 7, 1, epoch=1)
    assert write(rig, 7, 0, epoch=1) == 2


@scenario
async def test_a_marker_in_the_same_epoch_leaves_the_sequence_running():
    rig = Rig()
    write(rig, 7), rig.end(7, commit=True)
    assert (write(rig, 7, 0), rig.log.stable_offset(2), write(rig, 7, 1)) == (0, 2, 2)


@scenario
async def test_a_repeated_marker_is_harmless_and_a_late_one_does_not_end_the_next_transaction():
    rig = Rig()
    write(rig, 7)
    for _ in range(2):
        rig.end(7, commit=False, epoch=1, bumps_epoch=True)
    write(rig, 7, epoch=1)
    for epoch, bumps_epoch in [(1, True), (0, False)]:
        with pytest.raises(InvalidProducerEpoch):
            rig.end(7, commit=False, epoch=epoch, bumps_epoch=bumps_epoch)
    assert (rig.log.stable_offset(4), aborted(rig.log)) == (3, [(7, 0)])


@scenario
async def test_a_batch_outside_its_producers_open_transaction_is_refused():
    rig = Rig()
    write(rig, 7)
    with pytest.raises(InvalidTxnState):
        rig.append(b"v", producer=7, sequence=1)
    rig.end(7, commit=True)
    assert rig.append(b"v", producer=7, sequence=1) == 2
