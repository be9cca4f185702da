from functools import partial

import pytest

from klamm import errors
from klamm.protocol.messages import init_producer_id, produce
from klamm.protocol.payload import Span
from klamm.records.build import build_batch
from klamm.records.compression import CODEC_NAMES, GZIP, ZSTD
from klamm.records.header import CONTROL, HEADER_BYTES, LOG_APPEND_TIME
from klamm.records.read import Record
from tests.comparison.conftest import CLOSED
from tests.support.batches import altered, flipped, framed
from tests.support.wire import batch_of, batches_in, now_ms, produce_request, records_in

NOW = now_ms()
SOUND = batch_of(b"a", b"b", key=b"k", timestamp=NOW)
# After a refusal Kafka sometimes says where the log starts. Every offset of ours is -1 then.
START = ("log_start_offset",)


@pytest.fixture
def topic(both, topic_name):
    both.create_topic(topic_name)
    return topic_name


def produce_and_fetch(topic, *batches, **options):
    return lambda wire: ([wire.produce(topic, batch, **options) for batch in batches], wire.fetch(topic, 0))


def idempotent(sequence, count=1, epoch=0):
    return batch_of(
        *[b"v"] * count, timestamp=NOW, producer_id=99, producer_epoch=epoch, base_sequence=sequence
    )


def codes(results):
    return [result.error_code for result in results]


def test_every_version_appends(both, topic_name):
    ids = both.create_topic(topic_name)

    def send(wire, acks, version):
        return wire.produce(ids[wire] if version >= 13 else topic_name, SOUND, acks=acks, version=version)

    for number, version in enumerate(produce.API.versions):
        for acks in (1, -1):
            result = both.agree(partial(send, acks=acks, version=version))
        assert (result.error_code, result.base_offset) == (0, 4 * number + 2)


@pytest.mark.parametrize("codec", range(5), ids=CODEC_NAMES)
def test_loosely_filled_headers_are_stored_alike(both, topic, codec):
    batch = build_batch([Record(None, b"v", NOW + delta) for delta in (0, 9, 4)], codec=codec)
    _, fetched = both.agree(produce_and_fetch(topic, altered(batch, leader_epoch=77, max_timestamp=-1)))
    assert [(header.leader_epoch, header.max_timestamp) for header, _ in batches_in(fetched.records)] == [
        (0, NOW + 9)
    ]


@pytest.mark.parametrize("framing", ["raw snappy", "zstd without a content size"])
def test_other_framings_are_stored_as_they_came(both, topic, framing):
    results, _ = both.agree(produce_and_fetch(topic, framed(SOUND, framing)))
    assert codes(results) == [0]


@pytest.mark.parametrize("codec", [0, GZIP])
def test_a_producers_claim_of_log_append_time_is_dropped(both, topic, codec):
    batch = altered(batch_of(b"v", timestamp=NOW, codec=codec), attributes=LOG_APPEND_TIME | codec)
    _, fetched = both.agree(produce_and_fetch(topic, batch))
    assert [header.attributes for header, _ in batches_in(fetched.records)] == [codec]


BAD_BATCHES = {
    "a wrong checksum": (flipped(SOUND), errors.CorruptMessage),
    "a tiny length": (SOUND[:8] + bytes(4) + SOUND[12:], errors.CorruptMessage),
    "a future format": (altered(SOUND, magic=3), errors.CorruptMessage),
    "too large": (batch_of(bytes(1_100_000)), errors.MessageTooLarge),
    "from the future": (batch_of(b"v", timestamp=NOW + 10**8), errors.InvalidTimestamp),
    "no bytes": (b"", errors.InvalidRecord),
    "cut short": (SOUND[:-1], errors.InvalidRecord),
    "two batches": (SOUND + SOUND, errors.InvalidRecord),
    "an old format": (altered(SOUND, magic=1), errors.InvalidRecord),
    "a control batch": (altered(SOUND, attributes=CONTROL), errors.InvalidRecord),
    "a base offset": (altered(SOUND, base_offset=5), errors.InvalidRecord),
    "no records": (altered(SOUND, b"", record_count=0, last_offset_delta=-1), errors.InvalidRecord),
    "more offsets than records": (altered(SOUND, last_offset_delta=5), errors.InvalidRecord),
    "fewer records than declared": (
        altered(SOUND, record_count=3, last_offset_delta=2),
        errors.InvalidRecord,
    ),
    "more records than declared": (altered(SOUND, record_count=1, last_offset_delta=0), errors.InvalidRecord),
    "a record of the wrong length": (
        altered(SOUND, b"\x08" + SOUND[HEADER_BYTES + 1 :]),
        errors.InvalidRecord,
    ),
    "a producer id without a sequence": (
        altered(SOUND, producer_id=5, producer_epoch=0),
        errors.InvalidRecord,
    ),
}


@pytest.mark.parametrize("fault", BAD_BATCHES)
def test_a_bad_batch_is_refused_with_the_right_code_and_nothing_is_appended(both, topic, fault):
    batch, error = BAD_BATCHES[fault]
    (result,), fetched = both.agree(produce_and_fetch(topic, batch), ignore=START)
    assert (result.error_code, result.base_offset, fetched.high_watermark) == (error.code, -1, 0)


def test_acks_must_be_zero_one_or_all(both, topic):
    results, fetched = both.agree(produce_and_fetch(topic, SOUND, acks=2))
    assert (codes(results), fetched.high_watermark) == ([errors.InvalidRequiredAcks.code], 0)


def test_zstd_needs_version_7(both, topic):
    batch = batch_of(b"v", codec=ZSTD)
    assert both.agree(lambda wire: wire.produce(topic, batch, version=6)).error_code == 76
    assert both.agree(lambda wire: wire.produce(topic, batch, version=7)).error_code == 0


def test_a_compacted_topic_names_the_records_that_lack_a_key(both, topic_name):
    both.create_topic(topic_name, config={"cleanup.policy": "compact"})
    batch = build_batch([Record(key, b"v", NOW) for key in (b"k", None, b"", None)])
    (result,), _ = both.agree(produce_and_fetch(topic_name, batch), ignore=START)
    assert (result.error_code, [error.batch_index for error in result.record_errors]) == (87, [1, 3])


def test_a_record_may_not_expand_beyond_the_topics_limit(both, topic_name):
    both.create_topic(topic_name, config={"max.decompressed.message.bytes": 5000})
    batches = [
        batch_of(bytes(6000), codec=GZIP),
        batch_of(*[bytes(4000)] * 3, codec=GZIP),
        batch_of(bytes(6000)),
    ]
    results, _ = both.agree(produce_and_fetch(topic_name, *batches), ignore=START)
    assert codes(results) == [errors.InvalidRecord.code, 0, 0]


def test_log_append_time_is_reported_and_stored(both, topic_name):
    both.create_topic(topic_name, config={"message.timestamp.type": "LogAppendTime"})

    def scenario(wire):
        before = now_ms()
        stamped = wire.produce(topic_name, batch_of(b"v", timestamp=5)).log_append_time_ms
        (record,) = records_in(wire.fetch(topic_name, 0).records)
        return before <= stamped == record.timestamp

    assert both.agree(scenario)


def test_each_partition_gets_its_own_entry_and_fails_alone(both, topic_name):
    both.create_topic(topic_name, 3)
    batches = {0: SOUND, 1: flipped(SOUND), 2: SOUND, 9: SOUND}
    request = produce_request(topic_name + "-absent", SOUND, 4)
    partitions = [produce.PartitionProduceData(index, Span(batch)) for index, batch in batches.items()]
    request.topic_data.append(produce.TopicProduceData(topic_name, partition_data=partitions))

    def scenario(wire):
        topics = wire.call(produce.API, 12, request).responses
        return sorted((p.index, p.error_code, p.base_offset) for t in topics for p in t.partition_responses)

    assert both.agree(scenario) == [(0, 0, 0), (1, 2, -1), (2, 0, 0), (4, 3, -1), (9, 3, -1)]


def test_an_unknown_topic_id_is_refused(both):
    assert both.agree(lambda wire: wire.produce(b"x" * 16, SOUND, version=13)).error_code == 100


def test_acks_zero_gets_no_response(both, topic):
    def scenario(wire):
        wire.send(produce.API, 12, produce_request(topic, SOUND, acks=0), expect_answer=False)
        return wire.produce(topic, SOUND)

    assert both.agree(scenario).base_offset == 2


def test_a_failed_write_with_acks_zero_closes_the_connection(both, topic):
    assert both.agree(lambda wire: wire.produce(topic, flipped(SOUND), acks=0)) == CLOSED


def test_a_retry_of_the_last_five_batches_gets_its_original_offset(both, topic):
    sent = [idempotent(2 * number, count=2) for number in range(6)]
    results, fetched = both.agree(
        produce_and_fetch(topic, *sent, *sent), ignore=(*START, "log_append_time_ms")
    )
    assert [result.base_offset for result in results[6:]] == [-1, 2, 4, 6, 8, 10]
    assert (results[6].error_code, fetched.high_watermark) == (errors.OutOfOrderSequenceNumber.code, 12)


def test_gaps_and_old_epochs_are_refused(both, topic):
    sent = [
        idempotent(0, epoch=1),
        idempotent(2, epoch=1),
        idempotent(1, epoch=0),
        idempotent(1, epoch=2),
        idempotent(0, epoch=2),
    ]
    results, _ = both.agree(produce_and_fetch(topic, *sent), ignore=START)
    assert codes(results) == [0, 45, 47, 45, 0]


def test_an_unknown_producer_may_start_anywhere_once_the_log_has_records_and_sequences_wrap(both, topic):
    results, _ = both.agree(produce_and_fetch(topic, SOUND, idempotent(2**31 - 2, count=2), idempotent(0)))
    assert codes(results) == [0, 0, 0]


def test_a_partition_that_never_held_records_takes_only_sequence_zero(both, topic):
    assert both.klamm.produce(topic, idempotent(1)).error_code == errors.OutOfOrderSequenceNumber.code


@pytest.mark.parametrize("version", init_producer_id.API.versions)
def test_each_init_producer_id_gives_a_new_id(both, version):
    def scenario(wire):
        request = init_producer_id.InitProducerIdRequest(None, 60_000)
        answers = []
        # Kafka is not ready at once.
        while len(answers) < 2:
            answer = wire.call(init_producer_id.API, version, request)
            answers += [answer] * (answer.error_code != errors.CoordinatorLoadInProgress.code)
        return answers, answers[0].producer_id != answers[1].producer_id

    answers, differ = both.agree(scenario, ignore=("producer_id",))
    assert differ
    assert codes(answers) == [0, 0]


@pytest.mark.parametrize("fields", [("", 1000, -1, -1), (None, 1000, 5, -1), (None, 1000, -1, 3)])
def test_a_contradictory_init_producer_id_is_refused(both, fields):
    assert (
        both.same(init_producer_id.API, 5, init_producer_id.InitProducerIdRequest(*fields)).error_code == 42
    )
