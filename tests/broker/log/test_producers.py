import pytest

from klamm.errors import InvalidProducerEpoch, KafkaStorageError, OutOfOrderSequenceNumber
from tests.broker.log.rig import DAY, NOW, STOPS, Rig, batch, scenario, stored


@pytest.mark.parametrize("how", STOPS)
@scenario
async def test_a_retry_of_any_of_the_last_five_batches_gets_its_offset_also_after_a_restart(how):
    rig = Rig(segment_bytes=300)
    for number in range(6):
        rig.append(b"a", b"b", producer=7, sequence=2 * number)
    await rig.log.sync()
    await rig.restart(how)

    assert [rig.append(b"a", b"b", producer=7, sequence=2 * number) for number in range(1, 6)] == [
        2,
        4,
        6,
        8,
        10,
    ]
    assert rig.log.end_offset == 12
    with pytest.raises(OutOfOrderSequenceNumber):
        rig.append(b"a", b"b", producer=7, sequence=0)


@scenario
async def test_a_retry_gets_the_timestamp_of_the_original():
    rig = Rig()
    rig.append(b"a", producer=7, timestamps=[NOW - 5])
    retry = batch(b"a", producer=7)
    rig.log.append(retry, 0, NOW)
    assert retry.header.max_timestamp == NOW - 5


@scenario
async def test_a_follower_copies_without_sequence_checks_and_knows_retries_once_it_leads():
    rig = Rig()
    rig.replicate(stored(0, b"a", producer=7, sequence=40) + stored(1, b"b", producer=7, sequence=90))
    assert rig.append(b"a", producer=7, sequence=40) == 0
    assert rig.append(b"c", producer=7, sequence=91) == 2


@scenario
async def test_only_a_log_that_never_held_records_insists_on_sequence_zero_from_a_new_producer():
    rig = Rig()
    with pytest.raises(OutOfOrderSequenceNumber):
        rig.append(b"second", producer=7, sequence=1)
    rig.append(b"first", producer=7, sequence=0)
    assert rig.append(b"expired", producer=8, sequence=500) == 1


@pytest.mark.parametrize(
    ("epoch", "sequence", "error"),
    [(2, 1, InvalidProducerEpoch), (3, 2, OutOfOrderSequenceNumber), (4, 1, OutOfOrderSequenceNumber)],
)
@scenario
async def test_an_older_epoch_a_gap_and_a_newer_epoch_not_at_zero_are_refused(epoch, sequence, error):
    rig = Rig()
    rig.append(b"a", producer=7, epoch=3)
    with pytest.raises(error):
        rig.append(b"b", producer=7, epoch=epoch, sequence=sequence)
    assert rig.append(b"b", producer=7, epoch=4, sequence=0) == 1


@scenario
async def test_the_largest_sequence_is_followed_by_zero():
    rig = Rig()
    rig.fill(1)
    rig.append(b"a", producer=7, sequence=2**31 - 1)
    rig.append(b"a", b"b", b"c", producer=8, sequence=2**31 - 2)
    assert rig.append(b"b", producer=7, sequence=0) == 5
    assert rig.append(b"d", producer=8, sequence=1) == 6


@pytest.mark.parametrize("how", STOPS)
@scenario
async def test_a_producer_outlives_its_records_and_expires_on_the_brokers_clock(how):
    rig = Rig(retention_ms=1000)
    rig.append(b"a", producer=7, timestamps=[NOW - 30 * DAY])
    rig.log.apply_retention(NOW + DAY - 1, 1)
    await rig.manager.idle()
    await rig.restart(how)
    assert rig.log.start_offset == 1
    assert rig.append(b"a", producer=7) == 0

    rig.log.apply_retention(NOW + DAY, 1, delete=False)
    assert rig.append(b"a", producer=7) == 1


@scenario
async def test_an_append_that_fails_leaves_the_producer_where_it_was():
    rig = Rig()
    rig.append(b"a", producer=7)
    rig.disk.capacity = rig.disk.used() + 10
    with pytest.raises(KafkaStorageError):
        rig.append(b"b", producer=7, sequence=1)
    rig.disk.capacity = None
    assert rig.append(b"b", producer=7, sequence=1) == 1
    assert rig.log.end_offset == 2
