"""Why is there a backlog?"""

import math
from collections.abc import Iterator
from typing import Final

from klamm import GroupDescription, MemberDescription
from klamm.ops.doctor.findings import Command, Finding
from klamm.ops.doctor.skew import WINDOW_SECONDS
from klamm.ops.doctor.survey import STABLE, Survey
from klamm.ops.pace import Share
from klamm.ops.wording import counted, duration, rate

# The part of a partition's records that makes a key hot.
HOT_FROM: Final = 0.1


def _behind(survey: Survey) -> Iterator[tuple[GroupDescription, Share]]:
    for lag in survey.groups:
        for share in survey.shares.get(lag.group.group_id, ()):
            if share.seconds > survey.max_lag:
                yield lag.group, share


def _who(group: GroupDescription, member: MemberDescription | None) -> str:
    if member is None:
        return f"{group.group_id!r} ({group.state})"
    return f"{member.client_id!r} on {member.client_host.lstrip('/')}, of {group.group_id!r},"


def _backlog(share: Share) -> str:
    where = f"the oldest in {share.oldest.partition}"
    return f"is {counted(share.records, 'record')} and {duration(share.seconds)} behind ({where})"


def _rates(share: Share) -> str:
    return f"reads {rate(share.consumed)} while {rate(share.produced)} arrive"


def stuck_member(survey: Survey) -> Iterator[Finding]:
    stuck = [(group, share) for group, share in _behind(survey) if share.owner and not share.consumed]
    if not stuck:
        return
    commands = []
    for group, share in stuck:
        (topic, index), offset = share.oldest.partition, share.oldest.next_record
        assert offset is not None, "a lag in seconds is the age of a record"
        commands += [
            Command("consume", topic, ("--partition", index, "--from", offset, "--count", 1)),
            Command("group reset", group.group_id, ("--topic", f"{topic}:{index}", "--to", offset + 1)),
        ]
    yield Finding(
        "stuck-member",
        "backlog",
        "A member holds partitions, and commits nothing.",
        [
            f"{_who(group, share.owner)} {_backlog(share)}, and stayed at offset {share.oldest.committed} "
            f"for the {survey.sample_seconds:g} s that it was watched"
            for group, share in stuck
        ],
        "Restart it. If it stops at the same record, look at that. To skip the record, stop the group first.",
        commands,
    )


def no_consumer(survey: Survey) -> Iterator[Finding]:
    unread = [(group, share) for group, share in _behind(survey) if not share.owner and not share.consumed]
    if unread:
        yield Finding(
            "no-consumer",
            "backlog",
            "Records wait for a group in which nobody reads them.",
            [
                f"{_who(group, None)} {_backlog(share)}, with {counted(len(group.members), 'member')}"
                for group, share in unread
            ],
            "Start its consumers, or see why they do not finish joining. Delete it only if it is not used.",
            [
                Command("group describe" if group.members else "group delete", group.group_id)
                for group, _ in unread
            ],
        )


def slow_consumers(survey: Survey) -> Iterator[Finding]:
    slow = [
        (g, share) for g, share in _behind(survey) if share.consumed and math.isinf(share.catch_up_seconds)
    ]
    if not slow:
        return
    commands = []
    for group, share in slow:
        topic = survey.topics.get(share.oldest.partition.topic)
        if topic is not None and len(share.partitions) == 1:
            # One member cannot share its only partition, so more members need more partitions.
            count = len(topic.partitions)
            needed = max(math.ceil(count * share.produced / share.consumed), count + 1)
            commands.append(Command("topic alter", topic.name, ("--partitions", needed)))
        else:
            commands.append(Command("group describe", group.group_id))
    most = {(c.name, c.subject): c for c in sorted(commands)}
    yield Finding(
        "slow-consumers",
        "backlog",
        "Consumers are slower than producers, and will never catch up.",
        [f"{_who(group, share.owner)} {_backlog(share)}, and {_rates(share)}" for group, share in slow],
        "Start more members. Once each has only one partition, add partitions, which moves keys.",
        list(most.values()),
    )


def catching_up(survey: Survey) -> Iterator[Finding]:
    gaining = [(group, share) for group, share in _behind(survey) if math.isfinite(share.catch_up_seconds)]
    if gaining:
        yield Finding(
            "catching-up",
            "backlog",
            "Consumers are behind, and catching up.",
            [
                f"{_who(group, share.owner)} {_backlog(share)}, {_rates(share)}, "
                f"and needs {duration(share.catch_up_seconds)}"
                for group, share in gaining
            ],
            "Wait.",
            [Command("group describe", group.group_id) for group, _ in gaining],
            is_note=True,
        )


def no_commits(survey: Survey) -> Iterator[Finding]:
    silent = [
        lag.group
        for lag in survey.groups
        if all(p.committed is None for p in lag.partitions)
        and any(p.extent and p.extent.start < p.extent.end for p in lag.partitions)
    ]
    if silent:
        yield Finding(
            "no-commits",
            "backlog",
            "A group has never committed, so its lag is unknown.",
            [f"{group.group_id!r} owns partitions with records, and has no offsets" for group in silent],
            "That is fine if it is new, or keeps its offsets elsewhere. Otherwise it is stuck at its start.",
            [Command("group describe", group.group_id) for group in silent],
            is_note=True,
        )


def idle_members(survey: Survey) -> Iterator[Finding]:
    evidence, needed = [], dict[str, int]()
    for lag in survey.groups:
        group, members = lag.group, len(lag.group.members)
        topics = sorted(
            {p.topic for member in group.members for p in member.assignment} & survey.topics.keys()
        )
        counts = {name: len(survey.topics[name].partitions) for name in topics}
        idle = sum(not member.assignment for member in group.members)
        if group.state == STABLE and idle and counts and members > max(counts.values()):
            read = " and ".join(f"{counted(count, 'partition')} of {name}" for name, count in counts.items())
            evidence.append(f"{group.group_id!r} has {members} members for {read}, and {idle} got nothing")
            needed |= {name: max(members, needed.get(name, 0)) for name in topics}
    if evidence:
        yield Finding(
            "idle-members",
            "backlog",
            "A group has more members than partitions, so adding members does not speed it up.",
            evidence,
            "Stop the spare members, or add partitions, which moves keys.",
            [Command("topic alter", name, ("--partitions", count)) for name, count in needed.items()],
        )


def _key(key: bytes | None) -> str:
    return "no key" if key is None else f"'{key.decode(errors='backslashreplace')}'"


def skewed_partition(survey: Survey) -> Iterator[Finding]:
    late = {p.partition for lag in survey.groups for p in lag.partitions if (p.seconds or 0) > survey.max_lag}
    evidence, commands = [], []
    for skew in survey.skews:
        (topic, index), sampled = skew.partition, skew.keys.total()
        # Records without keys fill one partition at a time, so a burst of them looks skewed and is not.
        if skew.keys[None] > sampled / 2 and skew.partition not in late:
            continue
        hot = [
            f"{_key(key)} ({count / sampled:.0%})"
            for key, count in skew.keys.most_common(3)
            if count >= HOT_FROM * sampled
        ]
        evidence.append(
            f"{skew.partition}, one of {len(survey.topics[topic].partitions)} partitions, took "
            f"{skew.records:,} of {skew.topic_records:,} records in the last {duration(WINDOW_SECONDS)}"
            + (f"; of its last {sampled:,}, the hot keys are: {', '.join(hot) or 'none'}" if sampled else "")
        )
        commands.append(
            Command("consume", topic, ("--partition", index, "--from", "1h", "--count", 10, "--json"))
        )
    if evidence:
        yield Finding(
            "skewed-partition",
            "backlog",
            "One partition takes far more records than the others, and only one member can read it.",
            evidence,
            "Only its producers can mend that: by a finer key, or by klamm.SaltedPartitioner if a hot key "
            "needs no order. If no key is hot, look at their partitioner. To see the records:",
            commands,
        )


def hanging_transaction(survey: Survey) -> Iterator[Finding]:
    if hanging := [each for each in survey.transactions if each.known_as is None]:
        yield Finding(
            "hanging-transaction",
            "backlog",
            "A transaction that no coordinator knows of stops read_committed consumers and compaction.",
            [
                f"producer {each.producer_id} has one open in {each.partition} from offset "
                f"{each.start_offset}, and the partition ends at {survey.extents[each.partition].end}"
                for each in hanging
            ],
            "Abort it.",
            [
                Command(
                    "transaction abort",
                    None,
                    (
                        "--topic",
                        each.partition.topic,
                        "--partition",
                        each.partition.partition,
                        "--start-offset",
                        each.start_offset,
                    ),
                )
                for each in hanging
            ],
        )


def long_transaction(survey: Survey) -> Iterator[Finding]:
    evidence, commands = [], []
    for each in survey.transactions:
        if (known := each.known_as) is None or known.start_timestamp is None:
            continue
        if (age := survey.taken_at - known.start_timestamp / 1000) > survey.max_lag:
            evidence.append(
                f"{known.transactional_id!r} has held {each.partition} at offset {each.start_offset} "
                f"for {duration(age)}, and times out after {duration(known.timeout_ms / 1000)}"
            )
            commands.append(Command("transaction abort", known.transactional_id))
    if evidence:
        yield Finding(
            "long-transaction",
            "backlog",
            "An open transaction keeps read_committed consumers waiting.",
            evidence,
            "If its producer is stuck or gone, abort it.",
            commands,
        )


CHECKS: Final = (
    hanging_transaction,
    long_transaction,
    stuck_member,
    no_consumer,
    slow_consumers,
    idle_members,
    skewed_partition,
    catching_up,
    no_commits,
)
