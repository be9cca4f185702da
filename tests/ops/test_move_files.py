import json
from contextlib import suppress
from random import Random

import pytest

from klamm import BrokerDescription, PartitionDescription, TopicPartition
from klamm.errors import ConfigError
from klamm.ops.moves.files import PlanFile, TopicsFile, plan_text
from klamm.ops.moves.layout import Layout
from tests.support.moves import plan_of

PARTITIONS = [TopicPartition("orders", index) for index in range(2)]
ASSIGNMENT = dict(zip(PARTITIONS, [(1, 2), (2, 1)], strict=True))
GOOD = "orders", 0, [2]
# Broker 3 is down, and 4 is drained.
LAYOUT = Layout(
    {node: BrokerDescription(node, "host", 9092, None, node == 3) for node in (1, 2, 3, 4)},
    {p: PartitionDescription(p, 1, 0, [1], [1], [], [], []) for p in PARTITIONS},
    {},
)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "f.json").write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / "f.json")

    return save


def check(file):
    plan = PlanFile(file)
    plan.check_partitions(LAYOUT)
    plan.check_replicas(LAYOUT, [1, 2], may_resize=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\n\n", ""])
def test_a_plan_reads_the_same_however_it_was_saved(saved, encoding, newline):
    content = plan_text(ASSIGNMENT).replace("\n", newline).encode(encoding)
    assert PlanFile(saved(content)).assignment == ASSIGNMENT


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (GOOD, "orders-0 is on line 2 already"),
        (("order", 1, [2]), "no topic 'order'"),
        (("orders", 2, [2]), "has no partition 2"),
        (("orders", "1", [2]), "Expected `int`, got `str`"),
        (("orders", float("nan"), [2]), "JSON is malformed"),
        (("orders", 1), "missing required field `replicas`"),
        (("orders", 1, []), "one or more different brokers"),
        (("orders", 1, [2, 2]), "one or more different brokers"),
        (("orders", 1, [2**31]), "<= 2147483647"),
        (("orders", 1, [2], ["/mnt"]), "log_dirs"),
        (("orders", 1, [1, 2]), "from 1 to 2"),
        (("orders", 1, [3]), "Broker 3 is down"),
        (("orders", 1, [4]), "Broker 4 is drained"),
    ],
)
def test_a_bad_entry_is_named_by_its_line(saved, entry, cause):
    with pytest.raises(ConfigError, match=rf"f\.json, line 3: .*{cause}"):
        check(saved(plan_of(GOOD, entry)))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "line 1: This is not JSON"),
        ('{"partitions": [\n{"topic": orders}]}', "line 2: This is not JSON, at column 11"),
        (b'{"partitions":\n["\xe9"]}', "line 2: This is not UTF-8"),
        ('{"version": 2, "partitions": []}', "line 1: .*version"),
        ('{"topics": [{"topic": "orders"}]}', "line 1: .*`partitions`"),
        ('{"partitions": []}', "line 1: The list is empty"),
        pytest.param("[" * 100_000, "line 1: .*nesting", id="deep"),
    ],
)
def test_a_file_that_is_no_plan_is_refused(saved, content, complaint):
    with pytest.raises(ConfigError, match=complaint):
        PlanFile(saved(content))


def test_a_list_of_topics_is_checked_by_line_too(saved):
    file = TopicsFile(saved(json.dumps({"topics": [{"topic": "orders"}, {"topic": "gone"}]}, indent=2)))
    assert file.topics == ["orders", "gone"]
    with pytest.raises(ConfigError, match="line 6: There is no topic 'gone'"):
        file.check_topics(LAYOUT)


def test_a_damaged_plan_is_read_as_json_reads_it_or_refused(saved):
    random, accepted = Random(0), 0
    for _ in range(1000):
        content = bytearray(plan_text(ASSIGNMENT).encode())
        at = random.randrange(len(content))
        pieces = [b"", b"7", b" ", b"\n", b"\0", b"\xff", b"\\ud800", b"NaN", b"[", b'"', b"-", b"1e9"]
        content[at : at + random.randrange(3)] = random.choice(pieces)
        with suppress(ConfigError):
            found = PlanFile(saved(content)).assignment
            entries = json.loads(content)["partitions"]
            assert found == {(e["topic"], e["partition"]): tuple(e["replicas"]) for e in entries}
            accepted += 1
    assert 0 < accepted < 1000
