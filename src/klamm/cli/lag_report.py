"""A group's lag and pace as `klamm group` shows them: the fields of `--json`, and tables made of those."""

import math
from typing import TYPE_CHECKING, Any

from klamm.cli.output import print_fields, print_records, say
from klamm.ops.wording import duration, rate

if TYPE_CHECKING:
    from klamm.ops.lag import GroupLag, PartitionLag
    from klamm.ops.pace import Share


def outline(lag: "GroupLag") -> dict[str, Any]:
    return {"group": lag.group.group_id, "type": lag.group.type, "state": lag.group.state, "lag": lag.records}


def description(lag: "GroupLag") -> dict[str, Any]:
    members = [
        {
            "member_id": member.member_id,
            "instance_id": member.group_instance_id,
            "client_id": member.client_id,
            "host": member.client_host.lstrip("/"),
            "partitions": len(member.assignment),
        }
        for member in lag.group.members
    ]
    return outline(lag) | {
        "lag_seconds": _rounded(lag.seconds),
        "coordinator": lag.group.coordinator,
        "assignor": lag.group.assignor,
        "members": members,
        "partitions": [_partition(p) for p in lag.partitions],
    }


def _partition(p: "PartitionLag") -> dict[str, Any]:
    return p.partition._asdict() | {
        "committed_offset": p.committed,
        "end_offset": p.extent.end if p.extent else None,
        "lag": p.records,
        "lag_seconds": _rounded(p.seconds),
        "member_id": p.owner.member_id if p.owner else None,
    }


def pace_of(lag: "GroupLag", shares: "list[Share]", behind_after: float) -> dict[str, Any]:
    from klamm.ops.pace import catch_up_seconds

    seconds = 0 if lag.seconds == 0 else catch_up_seconds(shares, behind_after)
    return {
        "consumed_per_second": _rounded(sum(share.consumed for share in shares) if shares else None),
        "produced_per_second": _rounded(sum(share.produced for share in shares) if shares else None),
        "catch_up_seconds": None if seconds == math.inf else _rounded(seconds),
    }


def _rounded(number: float | None) -> float | None:
    return None if number is None else round(number, 3)


def print_lag(lag: "GroupLag") -> None:
    def with_age(row: dict[str, Any]) -> dict[str, Any]:
        return row | {"lag-time": None if row["lag_seconds"] is None else duration(row["lag_seconds"])}

    described = with_age(description(lag))
    print_fields(
        {k: described[k] for k in ("group", "type", "state", "coordinator", "assignor", "lag", "lag-time")}
    )
    say()
    columns = {
        "topic": "topic",
        "partition": "partition",
        "committed": "committed_offset",
        "end": "end_offset",
    }
    columns |= {"lag": "lag", "lag-time": "lag-time", "owner": "member_id"}
    print_records(columns, map(with_age, described["partitions"]))
    if described["members"]:
        say()
        columns = {"member": "member_id", "instance": "instance_id", "client": "client_id", "host": "host"}
        print_records(columns | {"partitions": "partitions"}, described["members"])


def print_pace(pace: dict[str, Any]) -> None:
    catch_up = pace["catch_up_seconds"]
    say()
    print_fields(
        {
            "consumed": rate(pace["consumed_per_second"]),
            "produced": rate(pace["produced_per_second"]),
            "catches-up": "never, at these rates" if catch_up is None else f"in {duration(catch_up)}",
        }
    )
