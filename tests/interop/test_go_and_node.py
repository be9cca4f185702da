"""franz-go and kafkajs produce, and consume in groups. test_transactions.py has their transactions."""

import pytest

from tests.interop.clients.foreign import ForeignClient, franz_process, kafkajs_process
from tests.interop.clients.member import poll_until, poll_until_balanced
from tests.interop.stored import CODECS, stored_batches
from tests.support.topics import committed_offsets, create_topic, numbered_records, produce, read_topic


@pytest.fixture(scope="module")
def franz(broker):
    with franz_process(broker) as call:
        yield ForeignClient(call)


@pytest.fixture(scope="module")
def kafkajs(broker):
    with kafkajs_process(broker) as call:
        yield ForeignClient(call)


@pytest.fixture
def client(request, broker):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("client", "codec"),
    [*(("franz", codec) for codec in ["none", *CODECS]), ("kafkajs", "none"), ("kafkajs", "gzip")],
    indirect=["client"],
)
def test_records_come_back_as_they_were_sent(broker, client, codec, group):
    topic = create_topic(broker, group.name)
    records = numbered_records(50)
    records[1] = records[1]._replace(key=None, headers=(("trace", b"\x00\xff"),))
    records[2] = records[2]._replace(value=None)

    assert client.produce(topic, records, codec=codec) == list(range(50))

    assert codec in {batch.codec for batch in stored_batches(broker, topic)}
    assert read_topic(broker, topic) == records
    member = group.join(client)
    poll_until([member], lambda: len(member.records) >= 50, "all records")
    assert member.records == records


@pytest.mark.parametrize("client", ["franz", "kafkajs"], indirect=True)
def test_members_share_the_partitions_and_one_resumes_where_the_other_left(broker, client, group):
    topic = create_topic(broker, group.name, 4)
    earlier, later = (
        [record for partition in range(4) for record in numbered_records(5, partition=partition, start=start)]
        for start in (0, 5)
    )
    members = stays, leaves = group.join(client), group.join(client)
    poll_until_balanced(members, 4)

    produce(broker, topic, earlier)
    poll_until(members, lambda: len(stays.records + leaves.records) >= 20, "the earlier records")
    for member in members:
        assert {record.partition for record in member.records} == member.partitions
        member.commit()
    assert committed_offsets(broker, group.name, topic) == dict.fromkeys(range(4), 5)

    group.close(leaves)
    poll_until_balanced([stays], 4)
    produce(broker, topic, later)
    poll_until([stays], lambda: len(stays.records + leaves.records) >= 40, "the later records")
    assert sorted(stays.records + leaves.records) == sorted(earlier + later)
