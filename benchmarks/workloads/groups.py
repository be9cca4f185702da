"""A broker with 100 consumer groups, and with 1,000."""

from contextlib import contextmanager

from benchmarks import growth
from benchmarks.growth import Call, cost, cpu_per_request
from benchmarks.rounds import Workload
from benchmarks.scratch import scratch_topic
from klamm.protocol.messages import find_coordinator, heartbeat, join_group, offset_commit, sync_group
from tests.support.waiting import wait_until
from tests.support.wire import Wire

GROUPS = 100
PARTITIONS = 4
# The longest that brokers allow, so that no member expires while others are measured.
SESSION_MS = 1_800_000


def form(connection, group_id, topic):
    """Return the heartbeat and the commit of the group's one member."""

    def join():
        connection.call(find_coordinator.API, 3, find_coordinator.FindCoordinatorRequest(group_id))
        protocols = [join_group.JoinGroupRequestProtocol("range", b"")]
        request = join_group.JoinGroupRequest(group_id, SESSION_MS, SESSION_MS, "", None, "bench", protocols)
        answer = connection.call(join_group.API, 3, request)
        return None if answer.error_code else answer

    joined = wait_until(join, "a coordinator", timeout=growth.PATIENCE)
    member = group_id, joined.generation_id, joined.member_id
    assert connection.call(sync_group.API, 3, sync_group.SyncGroupRequest(*member)).error_code == 0
    offsets = [offset_commit.OffsetCommitRequestPartition(index, 1) for index in range(PARTITIONS)]
    topics = [offset_commit.OffsetCommitRequestTopic(topic, partitions=offsets)]
    commit = offset_commit.OffsetCommitRequest(*member, topics=topics)
    return (
        Call(heartbeat.API, 4, heartbeat.HeartbeatRequest(*member), lambda answer: answer.error_code),
        Call(offset_commit.API, 8, commit, lambda answer: answer.topics[0].partitions[0].error_code),
    )


@contextmanager
def formed(contender):
    server = contender.shared()
    with scratch_topic(server, PARTITIONS) as topic, Wire(server.address) as connection:
        groups = [form(connection, f"group-{number}", topic) for number in range(GROUPS * contender.scale)]
        yield server, [[(connection, call) for call in calls] for calls in zip(*groups, strict=True)]


@contextmanager
def session(contender, seconds):
    server, kinds = contender.once(formed)
    yield lambda: [cpu_per_request(server, work, seconds / 2) for work in kinds]


IDLING = growth.idling(formed)
COSTS = Workload(
    [cost("A heartbeat"), cost("A commit")],
    f"There are {GROUPS} classic groups or ten times that, each with one member. They take turns on one "
    f"connection, and a commit has {PARTITIONS} offsets.",
    session,
    growth.at_both_sizes,
)
