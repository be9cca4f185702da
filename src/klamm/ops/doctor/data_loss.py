"""Can I lose data?"""

from collections.abc import Iterator
from typing import Final

from klamm.ops.doctor.findings import Command, Finding, set_on
from klamm.ops.doctor.survey import Survey
from klamm.ops.retention import Retention
from klamm.ops.wording import counted, duration, size

SAFE_REPLICAS: Final = 3
# How much of a retention limit a group's backlog may fill.
RETENTION_MARGIN: Final = 0.8


def replicate(topics: list[str], factor: int) -> list[Command]:
    chosen = [word for topic in topics for word in ("--topic", topic)]
    return [Command("cluster balance", None, ("--replication-factor", factor, *chosen))] if topics else []


def single_replica(survey: Survey) -> Iterator[Finding]:
    topics = [name for name in survey.topics if survey.replication_factor(name) == 1]
    if not topics:
        return
    if survey.broker_count == 1:
        yield Finding(
            "lone-broker",
            "data-loss",
            "A lone broker has the only copy of each record.",
            [],
            "To survive the loss of its disk, run three brokers.",
            [],
            is_note=True,
        )
        return
    factor = min(survey.broker_count, SAFE_REPLICAS)
    commands = replicate(topics, factor)
    if factor == SAFE_REPLICAS:
        commands += [set_on(name, "min.insync.replicas", 2) for name in topics]
    yield Finding(
        "single-replica",
        "data-loss",
        "Losing one disk would lose records, though there are other brokers to copy them to.",
        [f"{name} has 1 replica, in a cluster of {survey.broker_count} brokers" for name in topics],
        "Add replicas.",
        commands,
    )


def min_insync_of_one(survey: Survey) -> Iterator[Finding]:
    factors = {
        name: factor
        for name in survey.topics
        if (factor := survey.replication_factor(name)) > 1 and survey.min_insync(name) == 1
    }
    if factors:
        # With two replicas, a minimum of two would trade this finding for one of availability.
        too_few = [name for name, factor in factors.items() if factor < SAFE_REPLICAS]
        yield Finding(
            "min-insync-one",
            "data-loss",
            "When followers fall behind, acks=all acknowledges records that only one broker has.",
            [f"{name} has {factor} replicas, and min.insync.replicas=1" for name, factor in factors.items()],
            ("Add a third broker. " if survey.broker_count < SAFE_REPLICAS else "")
            + "Require two replicas of at least three.",
            replicate(too_few, SAFE_REPLICAS) + [set_on(name, "min.insync.replicas", 2) for name in factors],
        )


def unclean_election(survey: Survey) -> Iterator[Finding]:
    key = "unclean.leader.election.enable"
    topics = [
        name
        for name, settings in survey.settings.items()
        if (settings.get(key) or "").lower() == "true" and survey.replication_factor(name) > 1
    ]
    if topics:
        yield Finding(
            "unclean-election",
            "data-loss",
            "A replica that lacks acknowledged records may become leader, which erases them.",
            [f"{name} has {key}=true" for name in topics],
            "Let partitions wait for a replica that is in sync.",
            [set_on(name, key, "false") for name in topics],
        )


def retention_near(survey: Survey) -> Iterator[Finding]:
    evidence = []
    limits: dict[tuple[str, str], int] = {}

    def double(topic: str, key: str, needed: float) -> None:
        limits[topic, key] = max(limits.get((topic, key), 0), round(2 * needed))

    for lag in survey.groups:
        for p in lag.partitions:
            if p.next_record is None or p.extent is None or not p.records:
                continue
            topic, unread = p.partition.topic, f"{lag.group.group_id!r} has yet to read"
            retention = Retention.of(survey.settings.get(topic, {}))
            if retention.ms is not None and p.seconds and p.seconds * 1000 >= RETENTION_MARGIN * retention.ms:
                evidence.append(
                    f"{unread} a record of {p.partition} that is {duration(p.seconds)} old, "
                    f"and retention.ms keeps {duration(retention.ms / 1000)}"
                )
                double(topic, "retention.ms", max(retention.ms, p.seconds * 1000))
            unread_bytes = survey.sizes.get(p.partition, 0) * p.records / (p.extent.end - p.extent.start)
            if retention.bytes is not None and unread_bytes > RETENTION_MARGIN * retention.bytes:
                evidence.append(
                    f"{unread} about {size(unread_bytes)} of {p.partition}, "
                    f"and retention.bytes keeps {size(retention.bytes)}"
                )
                double(topic, "retention.bytes", max(retention.bytes, unread_bytes))
    if evidence:
        yield Finding(
            "retention-near",
            "data-loss",
            "Retention is about to delete records that a group has not read.",
            evidence,
            "Keep records longer until the group has caught up, if the disks have room.",
            [set_on(topic, key, limit) for (topic, key), limit in limits.items()],
        )


def retention_passed(survey: Survey) -> Iterator[Finding]:
    missed = [
        (lag.group.group_id, p.partition, p.committed, p.extent.start)
        for lag in survey.groups
        for p in lag.partitions
        if p.committed is not None and p.extent is not None and p.committed < p.extent.start
    ]
    if missed:
        yield Finding(
            "retention-passed",
            "data-loss",
            "Records were deleted before a group had read them.",
            [
                f"{group!r} is at offset {committed} of {partition}, which now starts at {start}: "
                f"it missed {counted(start - committed, 'offset')}"
                for group, partition, committed, start in missed
            ],
            "With auto.offset.reset=latest it would skip the rest too. Stop it, and move it to what is left.",
            [
                Command("group reset", group, ("--topic", f"{p.topic}:{p.partition}", "--to", "earliest"))
                for group, p, _, _ in missed
            ],
            # A group that has read a whole transaction may rest on its marker, which is no record.
            is_note=all(start - committed == 1 for _, _, committed, start in missed),
        )


CHECKS: Final = (single_replica, min_insync_of_one, unclean_election, retention_near, retention_passed)
