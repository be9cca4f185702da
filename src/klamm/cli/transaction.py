"""`klamm transaction`: shows transactions, and aborts those that hold consumers up."""

import time
from typing import TYPE_CHECKING, Any, Final

from click import Group, argument, option

from klamm.cli.arguments import connection_options, dry_run_option, json_option, yes_option
from klamm.cli.completion import topic_names, transactional_ids
from klamm.cli.connecting import CONNECT_SECONDS, Target, fail_missing, find_partitions, find_topic
from klamm.cli.output import agreed, print_fields, print_json, print_records, report, warn_of
from klamm.cli.status import WRONG_USAGE, fail
from klamm.errors import TransactionalIdNotFound
from klamm.ops.wording import duration

if TYPE_CHECKING:
    from klamm import Admin, TopicPartition, TransactionDescription
    from klamm.ops.transactions import OpenTransaction

ONGOING: Final = "Ongoing"
_UNFINISHED: Final = (ONGOING, "PrepareCommit", "PrepareAbort", "PrepareEpochFence")

app = Group("transaction", help="Show transactions, and abort those that hold consumers up.")


@app.command("list")
@connection_options
@json_option
def list_transactions(bootstrap: str | None, command_config: str | None, as_json: bool) -> None:
    """List the transactional ids, and the transactions that hang.

    \b
    Examples:
      klamm transaction list
      klamm transaction list --json
    """
    from klamm.ops.extents import find_extents, led_partitions
    from klamm.ops.gaps import Gaps
    from klamm.ops.transactions import find_open_transactions

    gaps, rows = Gaps(), []
    with Target(bootstrap, command_config).admin() as admin:
        for name, listed in admin.list_transactions().items():
            if listed.state in _UNFINISHED:
                with gaps.allowed("transactions"):
                    rows.append(_outline(admin.describe_transaction(name)))
            else:
                rows.append(_row(name, listed.producer_id, listed.state))
        extents = find_extents(admin, led_partitions(admin.describe_topics().values()), gaps)
        rows += [_hanging(each) for each in find_open_transactions(admin, extents, gaps) if not each.known_as]
    if as_json:
        print_json(rows)
    else:
        columns = ("transactional-id", "producer-id", "state", "open-for", "partitions")
        print_records({title: title for title in columns}, map(_readable, rows))
    warn_of(gaps.reasons)


@app.command()
@argument("transactional_id", metavar="ID", shell_complete=transactional_ids)
@connection_options
@json_option
def describe(transactional_id: str, bootstrap: str | None, command_config: str | None, as_json: bool) -> None:
    """Show a transactional id, and the partitions of its open transaction.

    \b
    Examples:
      klamm transaction describe invoicing-1
    """
    with Target(bootstrap, command_config).admin() as admin:
        found = _find(admin, transactional_id)
    details = {"producer_epoch": found.producer_epoch, "timeout_ms": found.timeout_ms}
    result = _outline(found) | details | {"coordinator": found.coordinator}
    if as_json:
        print_json(result)
    else:
        print_fields(_readable(result))


@app.command()
@argument("transactional_id", metavar="[ID]", required=False, shell_complete=transactional_ids)
@option("--topic", metavar="TOPIC", shell_complete=topic_names, help="Where a transaction hangs.")
@option("--partition", "-p", metavar="P", type=int, help="Its partition.")
@option("--start-offset", metavar="OFFSET", type=int, help="Its first offset.")
@yes_option
@dry_run_option
@connection_options
@json_option
def abort(
    transactional_id: str | None,
    topic: str | None,
    partition: int | None,
    start_offset: int | None,
    yes: bool,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Abort an id's open transaction and fence its producer, or abort one that hangs.

    \b
    Examples:
      klamm transaction abort invoicing-1
      klamm transaction abort --topic orders --partition 0 --start-offset 1500
    """
    place = [value is not None for value in (topic, partition, start_offset)]
    if any(place) if transactional_id is not None else not all(place):
        fail("Give either a transactional id, or --topic, --partition and --start-offset.", WRONG_USAGE)

    def is_agreed(row: dict[str, Any], question: str) -> bool:
        return agreed(
            lambda: print_fields(_readable(row)), question, yes=yes, dry_run=dry_run, as_json=as_json
        )

    with Target(bootstrap, command_config).admin() as admin:
        if transactional_id is not None:
            row = _outline(found := _find(admin, transactional_id))
            if found.state != ONGOING:
                fail(f"{transactional_id!r} has no transaction to abort. Its state is {found.state}.")
            if is_applied := is_agreed(row, "Discard this transaction's records, and fence its producer?"):
                admin.fence_producer(transactional_id)
        else:
            assert topic is not None
            assert partition is not None
            (where,) = find_partitions(find_topic(admin, topic), [partition])
            row = _hanging(hanging := _find_hanging(admin, where, start_offset))
            if is_applied := is_agreed(row, "Discard this transaction's records?"):
                admin.abort_transaction(where, hanging.start_offset)
    report(as_json, row, "Aborted.", is_applied)


def _find(admin: "Admin", name: str) -> "TransactionDescription":
    try:
        return admin.describe_transaction(name)
    except TransactionalIdNotFound:
        fail_missing("transactional id", name, lambda: admin.list_transactions(timeout=CONNECT_SECONDS))


def _find_hanging(admin: "Admin", partition: "TopicPartition", start_offset: int | None) -> "OpenTransaction":
    from klamm.ops.extents import find_extents
    from klamm.ops.gaps import Gaps
    from klamm.ops.transactions import find_open_transactions

    gaps = Gaps()
    found = find_open_transactions(admin, find_extents(admin, [partition], gaps), gaps)
    if gaps.reasons:
        fail(f"Cannot tell whether it hangs, for want of {gaps.reasons[0]}")
    by_start = {each.start_offset: each for each in found}
    if start_offset is None or start_offset not in by_start:
        others = f" Some are open from {sorted(by_start)}." if by_start else ""
        fail(f"No transaction of {partition} is open from offset {start_offset}.{others}")
    if known := by_start[start_offset].known_as:
        fail(f"It does not hang: {known.transactional_id!r} may yet commit. To abort it whole, give that id.")
    return by_start[start_offset]


def _row(transactional_id: str | None, producer_id: int, state: str) -> dict[str, Any]:
    identity = {"transactional_id": transactional_id, "producer_id": producer_id}
    return identity | {"state": state, "open_seconds": None, "partitions": []}


def _outline(found: "TransactionDescription") -> dict[str, Any]:
    row = _row(found.transactional_id, found.producer_id, found.state)
    if found.state in _UNFINISHED and found.start_timestamp is not None:
        row["open_seconds"] = round(max(time.time() - found.start_timestamp / 1000, 0), 3)
    return row | {"partitions": [partition._asdict() for partition in found.partitions]}


def _hanging(found: "OpenTransaction") -> dict[str, Any]:
    place = found.partition._asdict() | {"start_offset": found.start_offset}
    return _row(None, found.producer_id, "Hanging") | {"partitions": [place]}


def _readable(row: dict[str, Any]) -> dict[str, Any]:
    shown = {key.replace("_", "-"): value for key, value in row.items() if key != "open_seconds"}
    places = [
        f"{p['topic']}-{p['partition']}" + (f"@{p['start_offset']}" if "start_offset" in p else "")
        for p in row["partitions"]
    ]
    seconds = row["open_seconds"]
    return shown | {"partitions": places, "open-for": None if seconds is None else duration(seconds)}
