"""`klamm produce` and `klamm consume`, with confluent-kafka as the witness."""

import json
import os
import pty
import signal
import subprocess
import time
from contextlib import suppress

import pytest

import klamm
from klamm.testing import Cluster
from tests.support.cli import PROGRAM, run_klamm
from tests.support.topics import Record, committed_offsets, create_topic, offset_ranges, produce, read_topic
from tests.support.waiting import wait_until


@pytest.fixture(params=["broker", "kafka"])
def server(request):
    return request.getfixturevalue(request.param)


def run(server, *args, **options):
    return run_klamm(*args, servers=server.bootstrap_servers, **options)


def launch(server, *args, **streams):
    return subprocess.Popen([*PROGRAM, *args, "-b", server.bootstrap_servers], **streams)


def pairs(server, topic):
    return [(record.key, record.value) for record in read_topic(server, topic)]


def test_many_lines_come_back_as_they_went_in_through_a_topic_that_is_created(server, topic_name):
    lines = b"".join(b"%d \xff\x1b %b\n" % (number, b"x" * (number % 200)) for number in range(10_000))

    sent = run(server, "produce", topic_name, "--compression", "lz4", stdin=lines)

    assert sent.stdout == b""
    assert b"has created the topic" in sent.stderr
    assert sent.stderr.endswith(b"\n10,000 records acknowledged.\n")
    assert run(server, "consume", topic_name, "--until-end").stdout == lines


def test_json_copies_a_topic_exactly(server, topic_name):
    now = int(time.time() * 1000)
    source, copy = (create_topic(server, topic_name + end, 3) for end in ("", "-copy"))
    records = [
        Record(b"line\nbreak", "schlüssel".encode(), (("h", b"1"), ("h", b"\xfe"), ("n", None)), now - 9, 2),
        Record(None, b"deleted", (), now - 8, 2),
        Record(b"", None, (), now - 7, 0),
        Record(bytes(range(256)), b"", (), now - 6, 0),
    ]
    produce(server, source, records)

    printed = run(server, "consume", source, "--until-end", "--json").stdout
    result = json.loads(run(server, "produce", copy, "--json", stdin=printed).stdout)

    assert result == {"acknowledged": 4, "failed": 0, "maybe_written": 0}
    assert read_topic(server, copy) == read_topic(server, source)
    tombstone = {"partition": 2, "offset": 1, "timestamp": now - 8, "key": "deleted", "value": None}
    assert {"topic": source, **tombstone, "headers": []} in map(json.loads, printed.splitlines())


def test_a_partition_that_the_topic_lacks_is_refused_unless_records_may_move(broker, topic_name):
    create_topic(broker, topic_name)
    line = b'{"partition": 4, "value": "a"}'

    assert b"--repartition" in run(broker, "produce", topic_name, "--json", stdin=line, status=1).stderr
    run(broker, "produce", topic_name, "--json", "--repartition", stdin=line)

    assert pairs(broker, topic_name) == [(None, b"a")]


def test_a_file_as_windows_saves_it_gives_keys_headers_and_tombstones(broker, topic_name, tmp_path):
    create_topic(broker, topic_name, 2)
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbfann\tpaid\tlate\r\n\r\n\tkeyless\r\nbob\t")
    flags = ["--key-separator", r"\t", "--tombstones", "-H", "from=a=b", "-p", 1]

    run(broker, "produce", topic_name, "--file", tmp_path / "in", *flags)

    assert pairs(broker, topic_name) == [(b"ann", b"paid\tlate"), (None, b"keyless"), (b"bob", None)]
    assert {(r.partition, r.headers) for r in read_topic(broker, topic_name)} == {(1, (("from", b"a=b"),))}


def test_with_a_delimiter_every_other_byte_is_kept(broker, topic_name):
    create_topic(broker, topic_name)
    data = b"\xef\xbb\xbfa\r\n\0\0b\r\0"

    run(broker, "produce", topic_name, "--delimiter", r"\0", stdin=data)
    run(broker, "produce", topic_name, "--whole", "--key", "all", stdin=data)

    assert pairs(broker, topic_name) == [
        (None, b"\xef\xbb\xbfa\r\n"),
        (None, b""),
        (None, b"b\r"),
        (b"all", data),
    ]
    assert run(broker, "consume", topic_name, "-n", 3, "--delimiter", r"\0").stdout == data


@pytest.mark.parametrize(
    ("flags", "data", "key", "cause"),
    [
        (
            ["--key-field", "id"],
            b'{"id": 7}\n\n{"di": 8}\n{"id": 9}\n',
            b"7",
            b"line 3: It has no field 'id'",
        ),
        ([], b"a\n" + b"x" * 1_100_000 + b"\nb\n", None, b"line 2: A record for"),
    ],
    ids=["malformed", "too large"],
)
def test_a_bad_line_is_named_and_only_what_precedes_it_is_sent(broker, topic_name, flags, data, key, cause):
    create_topic(broker, topic_name)

    said = run(broker, "produce", topic_name, *flags, stdin=data, status=1).stderr

    assert said.startswith(b"1 record acknowledged.\nklamm: standard input, " + cause)
    assert pairs(broker, topic_name) == [(key, data.splitlines()[0])]


def test_a_record_that_the_broker_refuses_fails_the_command(broker, topic_name):
    create_topic(broker, topic_name, config={"max.message.bytes": 500})

    done = run(broker, "produce", topic_name, stdin=b"a\n" + b"x" * 600 + b"\nb\n", status=1)

    assert done.stderr.startswith(b"2 records acknowledged, 1 failed.\nklamm: ")
    assert pairs(broker, topic_name) == [(None, b"a"), (None, b"b")]


def test_a_slow_pipes_lines_are_sent_at_once_and_counted_at_sigterm(broker, topic_name):
    create_topic(broker, topic_name)
    with launch(broker, "produce", topic_name, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), b"first\nhalf a li")
        wait_until(lambda: offset_ranges(broker, topic_name) == [(0, 1)])

        process.terminate()

        assert process.wait() == 128 + signal.SIGTERM
        assert process.stderr.read() == b"1 record acknowledged.\n"


def test_until_end_ends_behind_markers_and_before_an_open_transaction(server, topic_name):
    create_topic(server, topic_name, 2)
    with klamm.Producer(server.bootstrap_servers, transactional_id=topic_name) as producer:
        with producer.transaction():
            producer.send(topic_name, b"committed", partition=0)
        for value in (b"aborted", b"open"):
            producer.abort_transaction()
            producer.begin_transaction()
            producer.send(topic_name, value, partition=0).result()

        assert run(server, "consume", topic_name, "-e").stdout == b"committed\n"
        assert (
            run(server, "consume", topic_name, "-e", "--uncommitted").stdout == b"committed\naborted\nopen\n"
        )


def test_until_end_ends_though_the_last_records_were_compacted_away():
    with Cluster() as cluster:
        cluster.create_topic("table", partitions=1, config={"cleanup.policy": "compact"})
        for key, value in (b"kept", b"1"), (b"gone", b"2"), (b"gone", None):
            produce(cluster, "table", [Record(value, key)])
        cluster.advance_time(days=8)
        cluster.advance_time(days=8)

        assert run(cluster, "consume", "table", "-e", "--key-separator", "=").stdout == b"kept=1\n"


def test_a_position_is_an_offset_or_an_age_in_each_partition(broker, topic_name):
    create_topic(broker, topic_name, 2)
    long_ago = int(time.time() * 1000) - 7_200_000
    produce(
        broker,
        topic_name,
        [Record(b"old", timestamp=long_ago), Record(b"new"), Record(b"other", partition=1)],
    )

    assert sorted(run(broker, "consume", topic_name, "-e", "--from", "1h").stdout.split()) == [
        b"new",
        b"other",
    ]
    assert run(broker, "consume", topic_name, "-e", "--from", 1, "-p", 0).stdout == b"new\n"


def test_a_group_commits_exactly_what_was_written_out(server, topic_name):
    create_topic(server, topic_name)
    produce(server, topic_name, [Record(b"%d" % number) for number in range(5)])
    consume = ["consume", topic_name, "--group", topic_name]
    assert run(server, *consume, "--from", 1, "--count", 2).stdout == b"1\n2\n"

    with launch(server, *consume, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait() == 128 + signal.SIGPIPE
    assert committed_offsets(server, topic_name, topic_name) == {0: 3}

    rest = run(server, *consume, "--from", "earliest", "--until-end")
    assert (rest.stdout, b"in spite of --from" in rest.stderr) == (b"3\n4\n", True)
    assert committed_offsets(server, topic_name, topic_name) == {0: 5}


def test_an_applications_config_file_neither_moves_its_group_nor_decodes(broker, topic_name, tmp_path):
    create_topic(broker, topic_name)
    produce(broker, topic_name, [Record(b"\xff")])
    (tmp_path / "app").write_text(
        f"group.id={topic_name}\nenable.auto.commit=true\n"
        "value.deserializer=org.apache.kafka.common.serialization.StringDeserializer\n"
    )

    assert run(broker, "consume", topic_name, "-e", "--command-config", tmp_path / "app").stdout == b"\xff\n"
    assert committed_offsets(broker, topic_name, topic_name) == {}


@pytest.mark.parametrize(
    ("flag", "shown"),
    [
        ("--key-separator=:", rb"k\x07:\x1b[2J\n\x9b"),
        ("--json", rb'"key":"k\u0007","value":"\u001b[2J\n\u009b"'),
    ],
    ids=["text", "json"],
)
def test_a_terminal_gets_escapes(broker, topic_name, flag, shown):
    create_topic(broker, topic_name)
    produce(broker, topic_name, [Record("\x1b[2J\n\x9b".encode(), b"k\a")])
    ours, theirs = pty.openpty()
    output = b""
    with launch(broker, "consume", topic_name, "-e", flag, stdout=theirs), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            output += chunk
    os.close(ours)

    assert shown in output


def test_consuming_a_missing_topic_does_not_create_it(broker, topic_name):
    said = run(broker, "consume", topic_name, status=1).stderr

    assert said.startswith(f"klamm: There is no topic {topic_name!r}.".encode())
    with klamm.Admin(broker.bootstrap_servers) as admin:
        assert topic_name not in admin.list_topics()


def test_producing_to_a_missing_topic_fails_where_the_broker_creates_none():
    with Cluster(config={"auto.create.topics.enable": False}) as cluster:
        cluster.create_topic("orders")

        said = run(cluster, "produce", "ordres", stdin=b"a\n", status=1).stderr

    assert said == b"klamm: There is no topic 'ordres'. Did you mean 'orders'?\n"


def test_flags_that_contradict_each_other_are_wrong_usage(broker):
    assert b"do not go together" in run(broker, "consume", "orders", "-g", "g", "-p", 0, status=2).stderr


def test_a_closed_standard_output_is_refused_before_anything_is_consumed(broker):
    command = [
        "sh",
        "-c",
        'exec "$@" >&-',
        "sh",
        *PROGRAM,
        "consume",
        "orders",
        "-b",
        broker.bootstrap_servers,
    ]

    done = subprocess.run(command, stderr=subprocess.PIPE, timeout=120)

    assert (done.returncode, b"Standard output is closed" in done.stderr) == (2, True)
