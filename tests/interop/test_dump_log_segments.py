"""Kafka's DumpLogSegments reads and verifies the files that Klamm writes."""

import json
import random
import re

from tests.interop.clients.confluent import ConfluentClient
from tests.interop.clients.member import poll_until
from tests.interop.stored import CODECS
from tests.support.kafka import run_tool
from tests.support.topics import create_topic, numbered_records, produce


def dump(files, *options):
    """The tool exits with 0 whatever it finds, and complains on standard error."""
    return run_tool("org.apache.kafka.tools.DumpLogSegments", "--files", ",".join(map(str, files)), *options)


def fill_several_segments(broker, topic):
    """Write 2.5 MB, compressed, with timestamps that sometimes step back. Return the records."""
    create_topic(broker, topic, config={"segment.bytes": 1024 * 1024})
    chance = random.Random(1)
    written = []
    for codec in ["none", *CODECS]:
        records = [
            record._replace(
                value=chance.randbytes(1000) + bytes(500), timestamp=record.timestamp + chance.randrange(50)
            )
            for record in numbered_records(500, start=len(written))
        ]
        produce(broker, topic, records, {"compression.type": codec, "batch.num.messages": 10})
        written += records
    return written


def test_rolled_segments_and_both_indexes_pass_verification(new_broker):
    broker = new_broker()
    records = fill_several_segments(broker, "orders")
    broker.stop()
    segments = sorted((broker.data_dir / "orders-0").glob("*.log"))
    assert len(segments) >= 3

    logs = dump(segments, "--deep-iteration")
    # The tool says "-1 is followed by" of every segment but the first, Kafka's own too.
    assert re.sub(r"Non-consecutive offsets in .*\n  -1 is followed by \d+\n", "", logs.stderr) == ""
    assert "invalid bytes" not in logs.stdout
    assert set(re.findall(r"isvalid: (\w+)", logs.stdout)) == {"true"}
    assert set(re.findall(r"compresscodec: (\w+)", logs.stdout)) == {"none", *CODECS}
    printed = re.findall(r"^\| offset: (\d+) CreateTime: (\d+)", logs.stdout, re.MULTILINE)
    assert printed == [(str(record.offset), str(record.timestamp)) for record in records]

    indexes = [segment.with_suffix(suffix) for segment in segments for suffix in (".index", ".timeindex")]
    checked = dump(indexes)
    assert checked.stderr == ""
    entries_per_index = [part.count("offset: ") for part in checked.stdout.split("Dumping ")[1:]]
    assert len(entries_per_index) == len(indexes)
    assert min(entries_per_index) > 10
    assert dump(indexes, "--index-sanity-check").stdout.count("passed sanity check") == len(indexes)

    # Silence means something only if the tool speaks up about a wrong entry.
    for index in indexes[:2]:
        content = bytearray(index.read_bytes())
        content[3 if index.suffix == ".index" else 7] ^= 1
        index.write_bytes(content)
    complaints = dump(indexes[:2]).stderr
    assert f"Mismatches in :{indexes[0]}" in complaints
    assert f"Found timestamp mismatch in :{indexes[1]}" in complaints


def test_the_offsets_decoder_reads_commits_and_group_metadata(new_broker):
    broker = new_broker(config={"offsets.topic.num.partitions": 1})
    create_topic(broker, "orders")
    produce(broker, "orders", numbered_records(7))
    member = ConfluentClient(broker).join("orders", "billing", cooperative=False, instance_id="billing-1")
    poll_until([member], lambda: len(member.records) == 7, "all records")
    member.commit()
    member.close()
    broker.stop()

    decoded = dump((broker.data_dir / "__consumer_offsets-0").glob("*.log"), "--offsets-decoder")

    assert decoded.stderr == ""
    pairs = re.findall(r" key: (\{.*\}) payload: (\{.*\})$", decoded.stdout, re.MULTILINE)
    latest = {tuple(json.loads(key)["data"].values()): json.loads(value)["data"] for key, value in pairs}
    assert latest["billing", "orders", 0]["offset"] == 7
    group = latest["billing",]
    assert (group["protocolType"], group["protocol"], group["generation"]) == ("consumer", "range", 1)
    [stored] = group["members"]
    assert stored["groupInstanceId"] == "billing-1"
    assert stored["assignment"]["assignedPartitions"] == [{"topic": "orders", "partitions": [0]}]
