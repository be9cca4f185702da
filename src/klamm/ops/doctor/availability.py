"""Can I lose availability?"""

from collections import Counter
from collections.abc import Iterator
from typing import Final

from klamm import PartitionDescription
from klamm.net.address import Address
from klamm.ops.doctor.data_loss import SAFE_REPLICAS, replicate
from klamm.ops.doctor.findings import Command, Finding, set_on
from klamm.ops.doctor.survey import Survey
from klamm.ops.wording import brokers


def unreachable_address(survey: Survey) -> Iterator[Finding]:
    if survey.unreachable:
        yield Finding(
            "unreachable-address",
            "availability",
            "Clients are sent to an address that cannot be reached from here.",
            [
                f"broker {b.node_id} is registered as up and advertises {Address(b.host, b.port)}, "
                "where no broker answers"
                for b in survey.brokers
                if b.node_id in survey.unreachable
            ],
            "Restart that broker with an address that clients can reach (in Kafka, advertised.listeners).",
            [Command("serve", None, ("--advertise", "HOST:PORT"))],
        )


def offline_partitions(survey: Survey) -> Iterator[Finding]:
    offline = [p for p in survey.partitions if p.leader is None]
    if not offline:
        return

    def awaited(p: PartitionDescription) -> list[int]:
        return p.isr or p.eligible_leader_replicas or p.last_known_eligible_leader_replicas or p.replicas

    remedy = f"Start {brokers({node for p in offline for node in awaited(p)})} again."
    electable = [p.topic_partition for p in offline if survey.live_brokers.intersection(p.replicas)]
    if electable:
        remedy += " Only if that cannot be done, elect a replica that is out of sync, and lose what it lacks."
    yield Finding(
        "offline-partitions",
        "availability",
        "Partitions have no leader, and can be neither written nor read.",
        [f"{p.topic_partition} waits for {brokers(awaited(p))}" for p in offline],
        remedy,
        [
            Command("cluster elect", None, ("--unclean", "--topic", f"{p.topic}:{p.partition}"))
            for p in electable
        ],
    )


def under_replicated(survey: Survey) -> Iterator[Finding]:
    evidence, refusing, missing_anywhere = [], [], set[int]()
    for p in survey.partitions:
        move = survey.moves.get(p.topic_partition)
        # A replica that is being added is not expected to be in sync yet.
        expected = set(p.replicas).difference(move.adding_replicas if move else ())
        if p.leader is None or not (missing := expected.difference(p.isr)):
            continue
        missing_anywhere |= missing
        line = f"{p.topic_partition} is in sync on {brokers(p.isr)}, and not on {brokers(missing)}"
        if len(p.isr) < min(survey.min_insync(p.topic_partition.topic) or 1, len(expected)):
            refusing.append(f"{line}: it is below min.insync.replicas, and refuses acks=all")
        else:
            evidence.append(line)
    if not missing_anywhere:
        return
    down, slow = missing_anywhere - survey.live_brokers, missing_anywhere & survey.live_brokers
    remedies = [f"Start {brokers(down)} again."] if down else []
    remedies += [f"Look at the log, disk and network of {brokers(slow)}."] if slow else []
    yield Finding(
        "under-replicated",
        "availability",
        "Replicas are out of sync, so partitions survive fewer failures than they should.",
        refusing + evidence,
        " ".join([*remedies, "If a broker is lost for good, move its replicas to others."]),
        [Command("cluster drain", str(node_id)) for node_id in sorted(missing_anywhere)],
    )


def min_insync_of_all(survey: Survey) -> Iterator[Finding]:
    factors = {
        name: factor
        for name in survey.topics
        if 1 < (factor := survey.replication_factor(name)) <= (survey.min_insync(name) or 0)
    }
    if factors:
        # With two replicas, a minimum of one would trade this finding for one of data loss.
        too_few = [name for name, factor in factors.items() if factor < SAFE_REPLICAS]
        minimums = {name: max(factor, SAFE_REPLICAS) - 1 for name, factor in factors.items()}
        yield Finding(
            "min-insync-all",
            "availability",
            "Writes with acks=all stop whenever one broker is down, even for a restart.",
            [
                f"{name} has {factor} replicas, and min.insync.replicas={survey.min_insync(name)}"
                for name, factor in factors.items()
            ],
            ("Add a third broker. " if survey.broker_count < SAFE_REPLICAS else "")
            + "Keep one replica more than the minimum.",
            replicate(too_few, SAFE_REPLICAS)
            + [
                set_on(name, "min.insync.replicas", n)
                for name, n in minimums.items()
                if n != survey.min_insync(name)
            ],
        )


def uneven_leaders(survey: Survey) -> Iterator[Finding]:
    # A broker with no replica in sync cannot lead: it was drained, is new, or has a finding of its own.
    able = sorted(survey.live_brokers & {node_id for p in survey.partitions for node_id in p.isr})
    if len(able) < 2:
        return
    led = [(p, p.leader) for p in survey.partitions if p.leader is not None]
    now = Counter(leader for _, leader in led)
    preferred = Counter(p.replicas[0] if p.replicas[0] in p.isr else leader for p, leader in led)
    mean = len(led) / len(able)

    def spread(counts: Counter[int]) -> int:
        return max(counts[node_id] for node_id in able) - min(counts[node_id] for node_id in able)

    # An election is free, so it is worth a small gain. Placement by chance is never quite even.
    if spread(now) > max(1, mean / 5, spread(preferred)):
        remedy, command = "Give leadership back to the preferred replicas.", Command("cluster elect")
    elif spread(now) > max(4, mean) and all(p.replicas[0] in p.isr for p, _ in led):
        remedy, command = "Spread the preferred replicas.", Command("cluster balance")
    else:
        return
    yield Finding(
        "uneven-leaders",
        "availability",
        "Some brokers lead far more partitions than others, and will be overloaded first.",
        [f"broker {node_id} leads {now[node_id]} of {len(led)} partitions" for node_id in able],
        remedy,
        [command],
    )


CHECKS: Final = (unreachable_address, offline_partitions, under_replicated, min_insync_of_all, uneven_leaders)
