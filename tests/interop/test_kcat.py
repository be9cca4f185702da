"""kcat. Debian's has librdkafka 2.0, which quietly turns features off unless old versions are advertised."""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest

from tests.interop.stored import CODECS, StoredBatch, stored_batches
from tests.support.programs import require_program, run
from tests.support.topics import committed_offsets, create_topic, numbered_records, produce, read_topic
from tests.support.waiting import wait_until


@pytest.fixture
def kcat_command(broker):
    return [require_program("kcat"), "-b", broker.bootstrap_servers]


@pytest.fixture
def kcat(kcat_command):
    return lambda *args, input=None: run(*kcat_command, *args, input=input, timeout=30).stdout


def settings(config):
    return [part for key, value in config.items() for part in ("-X", f"{key}={value}")]


QUICK_CONSUMER = settings({"fetch.wait.max.ms": 20, "check.crcs": "true"})
QUICK_MEMBER = QUICK_CONSUMER + settings({"auto.offset.reset": "earliest", "heartbeat.interval.ms": 100})


def test_kcat_lists_the_broker_and_its_partitions(broker, kcat, topic_name):
    create_topic(broker, topic_name, partitions=2)

    listing = json.loads(kcat("-L", "-J", "-t", topic_name))

    assert listing["brokers"] == [{"id": 1, "name": broker.bootstrap_servers}]
    assert [(each["partition"], each["leader"]) for each in listing["topics"][0]["partitions"]] == [
        (0, 1),
        (1, 1),
    ]


@pytest.mark.parametrize("codec", CODECS)
def test_kcat_really_compresses_and_is_idempotent(broker, kcat, topic_name, codec):
    create_topic(broker, topic_name)
    lines = "".join(f"line {n} " * 100 + "\n" for n in range(50))

    kcat("-P", "-t", topic_name, "-z", codec, "-X", "enable.idempotence=true", input=lines)

    assert stored_batches(broker, topic_name) == {StoredBatch(codec, has_producer_id=True)}
    assert kcat("-C", "-t", topic_name, "-e", *QUICK_CONSUMER) == lines


@pytest.mark.parametrize("acks", [0, 1, "all"])
def test_kcat_sends_keys_headers_and_tombstones(broker, kcat, topic_name, acks):
    create_topic(broker, topic_name)

    kcat(
        "-P", "-t", topic_name, "-K:", "-Z", "-H", "from=kcat", "-X", f"acks={acks}", input="ann:paid\nbob:\n"
    )

    wait_until(lambda: len(read_topic(broker, topic_name)) == 2, "both records")
    printed = kcat("-C", "-t", topic_name, "-e", "-Z", "-f", r"%o %k %s %h\n", *QUICK_CONSUMER)
    assert printed == "0 ann paid from=kcat\n1 bob NULL from=kcat\n"


def test_kcat_looks_up_an_offset_by_time(broker, kcat, topic_name):
    create_topic(broker, topic_name)
    records = numbered_records(10)
    produce(broker, topic_name, records)

    assert kcat("-Q", "-t", f"{topic_name}:0:{records[6].timestamp}") == f"{topic_name} [0] offset 6\n"


def test_kcat_resumes_where_its_group_stopped(broker, kcat, topic_name):
    group = create_topic(broker, topic_name)

    for start in (0, 3):
        produce(broker, topic_name, numbered_records(3, start=start))
        printed = kcat("-G", group, "-e", "-f", r"%o\n", *QUICK_MEMBER, topic_name)

        assert printed.split() == [str(start + n) for n in range(3)]
        assert committed_offsets(broker, group, topic_name) == {0: start + 3}


@contextmanager
def kcat_member(command, log):
    """Yield a function that returns the partitions of the member's latest assignment."""

    def partitions():
        latest = log.read_text().rpartition(" rebalanced ")[2].partition("\n")[0]
        return {int(number) for number in re.findall(r"\[(\d+)\]", latest.partition("assigned:")[2])}

    with (
        log.open("w") as stderr,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=stderr) as process,
    ):
        try:
            yield partitions
        finally:
            process.terminate()


def test_two_kcats_share_a_topic_and_one_takes_over_when_the_other_leaves(
    broker, kcat_command, topic_name, tmp_path
):
    group = create_topic(broker, topic_name, partitions=4)
    command = [*kcat_command, "-G", group, *QUICK_MEMBER, topic_name]

    with kcat_member(command, tmp_path / "first") as first:
        wait_until(lambda: len(first()) == 4, "the first member to own everything")
        with kcat_member(command, tmp_path / "second") as second:
            wait_until(lambda: len(first()) == len(second()) == 2, "an even split")
            assert first() | second() == {0, 1, 2, 3}
        wait_until(lambda: len(first()) == 4, "the first member to take over")
