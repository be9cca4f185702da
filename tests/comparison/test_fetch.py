import pytest

from klamm.protocol.messages import fetch
from klamm.records.compression import ZSTD
from tests.support.wire import Wire, batch_of, batches_in, fetch_request, named, now_ms, records_in

NOW = now_ms()
BATCHES = [batch_of(*[bytes([number]) * 100] * 3, timestamp=NOW) for number in range(4)]
SIZE = len(BATCHES[0])


@pytest.fixture
def ids(both, topic_name):
    """Three partitions, each with four batches of three records."""
    ids = both.create_topic(topic_name, 3)
    for wire in ids:
        for partition in range(3):
            for batch in BATCHES:
                wire.produce(topic_name, batch, partition)
    return ids


@pytest.fixture
def topic(ids, topic_name):
    return topic_name


def request_for(topic, offsets, max_partition_bytes=1 << 20, **fields):
    wanted = [
        fetch.FetchPartition(index, -1, offset, -1, -1, max_partition_bytes)
        for index, offset in offsets.items()
    ]
    return fetch.FetchRequest(topics=[fetch.FetchTopic(*named(topic), wanted)] if wanted else [], **fields)


def summary(response):
    """The error, and for each partition its error and the first offset of each whole batch."""
    return response.error_code, [
        (
            data.partition_index,
            data.error_code,
            [header.base_offset for header, _ in batches_in(data.records)],
        )
        for topic in response.responses
        for data in topic.partitions
    ]


class Session:
    def __init__(self, wire, topic, offsets, **fields):
        self.wire, self.topic, self.epoch = wire, topic, 0
        self.first = wire.call(fetch.API, 12, request_for(topic, offsets, session_epoch=0, **fields))

    def send(self, offsets, **fields):
        self.epoch += 1
        fields = {"session_id": self.first.session_id, "session_epoch": self.epoch} | fields
        self.wire.send(fetch.API, 12, request_for(self.topic, offsets, **fields))

    def next(self, offsets, **fields):
        self.send(offsets, **fields)
        return summary(self.wire.receive())


@pytest.mark.parametrize("isolation_level", [0, 1])
def test_every_version_returns_the_same_bytes(both, ids, topic, isolation_level):
    for version in fetch.API.versions:
        response = both.agree(
            lambda wire, version=version: wire.call(
                fetch.API,
                version,
                fetch_request(ids[wire] if version >= 13 else topic, 3, isolation_level=isolation_level),
            )
        )
        assert summary(response) == (0, [(0, 0, [3, 6, 9])])


def test_an_offset_inside_a_batch_returns_the_whole_batch(both, topic):
    assert records_in(both.agree(lambda wire: wire.fetch(topic, 5)).records)[0].offset == 3


@pytest.mark.parametrize(("offset", "code"), [(-1, 1), (0, 0), (12, 0), (13, 1)])
def test_only_offsets_outside_the_log_are_out_of_range(both, topic, offset, code):
    assert both.agree(lambda wire: wire.fetch(topic, offset)).error_code == code


@pytest.mark.parametrize("version", [4, 12, 13, 18])
def test_an_error_comes_with_empty_records_and_no_offsets(both, ids, topic, version):
    absent = b"x" * 16 if version >= 13 else "absent"
    for partition, name in [
        (0, lambda wire: absent),
        (7, lambda wire: ids[wire] if version >= 13 else topic),
    ]:
        data = both.agree(
            lambda wire, n=name, p=partition: wire.fetch(
                n(wire), 0, p, version=version, max_wait_ms=60_000, min_bytes=1
            ),
            # Kafka sends null beside some errors and an empty list beside others.
            ignore=("aborted_transactions",),
        )
        assert (data.partition_index, data.records.size, data.high_watermark) == (partition, 0, -1)
        assert data.error_code in (3, 100)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"max_bytes": 1}, [[], [0], []]),
        ({"max_bytes": 0}, [[], [0], []]),
        ({"max_partition_bytes": 1}, [[], [0], []]),
        ({"max_partition_bytes": 2 * SIZE + 70}, [[], [0, 3], [0, 3]]),
        ({"max_bytes": 5 * SIZE}, [[], [0, 3, 6, 9], [0]]),
    ],
)
def test_only_the_first_partition_with_data_may_exceed_the_limits(both, topic, limits, expected):
    request = request_for(topic, {0: 12, 1: 0, 2: 0}, **limits)
    _, partitions = both.agree(lambda wire: summary(wire.call(fetch.API, 12, request)))
    assert [offsets for _, _, offsets in partitions] == expected


@pytest.mark.parametrize(("epoch", "code"), [(-1, 0), (0, 0), (1, 75)])
def test_a_newer_leader_epoch_is_refused(both, topic, epoch, code):
    assert both.agree(lambda wire: wire.fetch(topic, 0, epoch=epoch)).error_code == code


@pytest.mark.parametrize(("offset", "last_epoch"), [(6, 0), (20, 0), (6, 1)])
def test_the_last_fetched_epoch_reveals_divergence(both, topic, offset, last_epoch):
    data = both.agree(lambda wire: wire.fetch(topic, offset, last_epoch=last_epoch))
    assert (data.diverging_epoch is not None) == (offset == 20)


def test_zstd_is_served_to_old_versions_as_kafka_does(both, topic_name):
    both.create_topic(topic_name, config={"compression.type": "zstd"})
    both.agree(lambda wire: wire.produce(topic_name, batch_of(b"v", codec=ZSTD, timestamp=NOW)))
    assert both.agree(lambda wire: wire.fetch(topic_name, 0, version=10)).error_code == 0
    both.agree(lambda wire: wire.fetch(topic_name, 0, version=9))


def test_a_fetch_waits_until_it_has_its_minimum(both, topic):
    def scenario(wire):
        wire.send(fetch.API, 12, request_for(topic, {0: 12, 1: 12}, max_wait_ms=60_000, min_bytes=SIZE + 1))
        with Wire(wire.socket.getpeername()) as producer:
            producer.produce(topic, BATCHES[0], 0)
            producer.produce(topic, BATCHES[0], 1)
        return summary(wire.receive())

    assert both.agree(scenario) == (0, [(0, 0, [12]), (1, 0, [12])])


def test_a_fetch_that_runs_out_of_time_returns_what_there_is(both, topic):
    request = request_for(topic, {0: 9}, max_wait_ms=50, min_bytes=10**6)
    assert summary(both.same(fetch.API, 12, request)) == (0, [(0, 0, [9])])


def test_a_session_reports_only_what_changed(both, topic):
    def scenario(wire):
        session = Session(wire, topic, {0: 12, 1: 12, 2: 9})
        quiet = session.next({2: 12})
        wire.produce(topic, BATCHES[0], 1)
        news, again = session.next({}), session.next({})
        forgotten = session.next({}, forgotten_topics_data=[fetch.ForgottenTopic(topic, partitions=[1])])
        return summary(session.first), quiet, news, again, forgotten

    first, quiet, news, again, forgotten = both.agree(scenario)
    assert first == (0, [(0, 0, []), (1, 0, []), (2, 0, [9])])
    assert quiet == forgotten == (0, [])
    assert news == again == (0, [(1, 0, [12])])


def test_an_incremental_fetch_that_names_nothing_waits_for_its_whole_session(both, topic):
    def scenario(wire):
        Session(wire, topic, {0: 12, 1: 12}).send({}, max_wait_ms=60_000, min_bytes=1)
        with Wire(wire.socket.getpeername()) as producer:
            producer.produce(topic, BATCHES[0], 1)
        return summary(wire.receive())

    assert both.agree(scenario) == (0, [(1, 0, [12])])


def test_served_partitions_go_to_the_back_so_that_none_starves(both, topic):
    def scenario(wire):
        session = Session(wire, topic, {0: 12, 1: 12, 2: 12})
        turns = [session.next({0: 0, 1: 0, 2: 0}, max_bytes=1)] + [
            session.next({}, max_bytes=1) for _ in range(3)
        ]
        return [index for _, partitions in turns for index, _, offsets in partitions if offsets]

    assert both.agree(scenario) == [0, 1, 2, 0]


def test_an_unknown_session_and_a_wrong_epoch_are_refused(both, topic):
    def scenario(wire):
        session = Session(wire, topic, {0: 12})
        wrong_epoch = session.next({}, session_epoch=5)
        closed = session.next({0: 9}, session_epoch=-1)
        return wrong_epoch, closed, session.next({}, session_epoch=1)

    assert both.agree(scenario) == ((71, []), (0, [(0, 0, [9])]), (70, []))


def test_a_session_cannot_switch_between_names_and_ids(both, topic):
    def scenario(wire):
        session = Session(wire, topic, {0: 12})
        return wire.call(
            fetch.API, 13, fetch.FetchRequest(session_id=session.first.session_id, session_epoch=1)
        )

    assert both.agree(scenario).error_code == 106


def test_a_fetch_of_nothing_does_not_wait(both):
    request = fetch.FetchRequest(session_epoch=0, max_wait_ms=60_000, min_bytes=1)
    assert both.same(fetch.API, 12, request, ignore=("session_id",)).responses == []


def test_a_broker_that_is_no_replica_cannot_fetch_as_one(both, topic):
    assert both.agree(lambda wire: wire.fetch(topic, 0, replica_id=7)).error_code == 6
