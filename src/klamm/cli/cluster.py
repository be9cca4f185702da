"""`klamm cluster`: the brokers, and how replicas and leaders are spread over them."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from click import Group, IntRange, argument, option

from klamm.cli.arguments import (
    INT32_MAX,
    connection_options,
    dry_run_option,
    json_option,
    parse_partitions,
    yes_option,
)
from klamm.cli.completion import topic_names
from klamm.cli.connecting import Target, fail_missing, find_partitions, find_topic
from klamm.cli.move_arguments import no_wait_option, throttle_option
from klamm.cli.output import agreed, confirm, note, print_fields, print_json, print_table, report, say
from klamm.cli.status import fail

if TYPE_CHECKING:
    from klamm.client.types import TopicPartition
    from klamm.ops.moves.layout import Layout

node_argument = argument("node", type=IntRange(0, INT32_MAX), help="A broker's id.")

app = Group("cluster", help="Look at the brokers, spread the load over them, and retire one.")


@app.command()
@connection_options
@json_option
def describe(bootstrap: str | None, command_config: str | None, as_json: bool) -> None:
    """Show the brokers, and what each holds and leads.

    \b
    Example:
      klamm cluster describe -b kafka-1:9092
    """
    from klamm.net.address import Address
    from klamm.ops import wording
    from klamm.ops.moves.layout import read_layout
    from klamm.ops.moves.overview import count_partitions, summarise_brokers

    with Target(bootstrap, command_config).admin() as admin:
        layout = read_layout(admin)
        totals = {"cluster_id": admin.describe_cluster().cluster_id, **count_partitions(layout)}
        brokers = summarise_brokers(admin, layout)
    if as_json:
        print_json(totals | {"brokers": [asdict(broker) for broker in brokers]})
        return
    print_fields({name.replace("_", " "): value for name, value in totals.items()})
    say()
    rows = []
    for b in brokers:
        address = None if b.host is None or b.port is None else str(Address(b.host, b.port))
        state = (
            "down" if not b.is_up else "up" if not b.is_drained else "draining" if b.replicas else "drained"
        )
        size = None if b.size_bytes is None else wording.size(b.size_bytes)
        rows.append((b.node_id, address, b.rack, state, b.replicas, b.leaders, b.preferred_leaders, size))
    print_table(("broker", "address", "rack", "state", "replicas", "leaders", "preferred", "size"), rows)


@app.command()
@option(
    "--replication-factor", metavar="N", type=IntRange(1), help="Give every partition this many replicas."
)
@option(
    "--topic",
    "topics",
    metavar="TOPIC",
    multiple=True,
    shell_complete=topic_names,
    help="Only this topic. Repeatable.",
)
@throttle_option
@no_wait_option
@dry_run_option
@yes_option
@connection_options
@json_option
def balance(
    replication_factor: int | None,
    topics: tuple[str, ...],
    throttle: int,
    no_wait: bool,
    dry_run: bool,
    yes: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Even out replicas and leaders, with the fewest moves.

    Each partition is spread over the racks, and drained brokers get nothing. If it is interrupted, run it
    again.

    \b
    Examples:
      klamm cluster balance --dry-run
      klamm cluster balance --replication-factor 3 --throttle 20000000
    """
    from klamm.cli.moving import Options, Run
    from klamm.ops.moves.cordons import open_brokers
    from klamm.ops.moves.layout import read_layout
    from klamm.ops.moves.planning import balanced

    with Target(bootstrap, command_config).admin() as admin:
        layout = read_layout(admin)
        for topic in topics:
            _check_topic(layout, topic)
        current = layout.assignment(topics or None)
        # It may only be restarting, and that is no reason to copy all that it has.
        if down := {node for replicas in current.values() for node in replicas}.difference(layout.up):
            node = min(down)
            fail(
                f"Broker {node} is down. Start it, or if it is gone, run `klamm cluster drain {node}` first."
            )
        wanted = balanced(current, open_brokers(admin, layout), layout.racks, replication_factor)
        run = Run(admin, layout, wanted, Options(throttle, yes, dry_run, no_wait, as_json))
        if run.agree():
            run.carry_out(elect=wanted)
        run.report()


@app.command()
@option(
    "--topic",
    "topics",
    metavar="TOPIC[:P,...]",
    multiple=True,
    shell_complete=topic_names,
    help="Only this topic, or partitions of it. Repeatable.",
)
@option("--unclean", is_flag=True, help="Give partitions without a leader to any replica. Can lose records.")
@yes_option
@dry_run_option
@connection_options
@json_option
def elect(
    topics: tuple[str, ...],
    unclean: bool,
    yes: bool,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Hand partitions back to their preferred leaders.

    \b
    Examples:
      klamm cluster elect
      klamm cluster elect --unclean --topic orders:3
    """
    from klamm.errors import PartialFailure
    from klamm.ops.moves import running
    from klamm.ops.moves.layout import read_layout

    chosen = [parse_partitions(text) for text in topics]
    with Target(bootstrap, command_config).admin() as admin:
        named = {p for name, indexes in chosen for p in find_partitions(find_topic(admin, name), indexes)}
        layout = read_layout(admin)
        partitions = running.needing_election(layout, sorted(named or layout.partitions), unclean=unclean)
        rows = [(*p, layout.partitions[p].replicas) for p in partitions]
        is_applied = agreed(
            lambda: print_table(("topic", "partition", "replicas"), rows) if rows else None,
            "Records that only the brokers which are down have will be lost. Elect anyway?",
            yes=yes or not (unclean and partitions),
            dry_run=dry_run,
            as_json=as_json,
        )
        elected, errors = (
            running.elect(admin, layout, partitions, unclean=unclean) if is_applied else (partitions, {})
        )
    failed = [p._asdict() | {"error": str(error)} for p, error in errors.items()]
    result = {"elected": [p._asdict() for p in elected], "failed": failed}
    report(as_json, result, f"Partitions with a new leader: {len(elected)}", is_applied)
    if errors:
        fail(PartialFailure({}, errors))


@app.command()
@node_argument
@option("--shrink", is_flag=True, help="Drop a replica that no other broker can take, unless it is the last.")
@throttle_option
@no_wait_option
@dry_run_option
@yes_option
@connection_options
@json_option
def drain(
    node: int,
    shrink: bool,
    throttle: int,
    no_wait: bool,
    dry_run: bool,
    yes: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Move all replicas off a broker, and keep new ones away.

    No other replica moves. The broker may be down. If it is interrupted, run it again.

    \b
    Examples:
      klamm cluster drain 3
      klamm cluster drain 3 --throttle 100000000 --yes
    """
    from klamm.cli.moving import Options, Run
    from klamm.ops.moves.cordons import cordon, open_brokers
    from klamm.ops.moves.layout import read_layout
    from klamm.ops.moves.planning import drained

    with Target(bootstrap, command_config).admin() as admin:
        layout = read_layout(admin)
        _check_known(layout, node)
        held = set(layout.held_by(node))
        # There is nobody to copy these from.
        offline = {partition for partition in held if layout.partitions[partition].leader is None}
        current = {p: replicas for p, replicas in layout.assignment().items() if p not in offline}
        planned = drained(current, node, open_brokers(admin, layout), layout.racks, shrink=shrink)
        # The others are there so that throttles which an earlier run left on their topics are found.
        wanted = {p: replicas for p, replicas in planned.items() if p in held or p not in layout.moves}
        run = Run(admin, layout, wanted, Options(throttle, yes, dry_run, no_wait, as_json))
        is_cordoned = False
        if run.agree():
            is_cordoned = node in layout.up and cordon(admin, node)
            if not is_cordoned:
                reason = "lacks the setting cordoned.log.dirs" if node in layout.up else "is down"
                note(f"Broker {node} {reason}, so new topics are not kept off it.")
            run.carry_out(elect=held)
        run.report(cordoned=is_cordoned)
        if offline:
            fail(
                f"{_some(sorted(offline))} cannot be moved, for want of a leader. Start a broker that holds "
                "the records, or see `klamm cluster elect --unclean`."
            )
        if not (dry_run or no_wait) and (left := read_layout(admin).held_by(node)):
            fail(f"Broker {node} still holds {_some(left)}. Run this again.")


@app.command()
@node_argument
@connection_options
@json_option
def undrain(node: int, bootstrap: str | None, command_config: str | None, as_json: bool) -> None:
    """Let a drained broker take replicas again.

    \b
    Example:
      klamm cluster undrain 3 && klamm cluster balance
    """
    from klamm.ops.moves.cordons import uncordon
    from klamm.ops.moves.layout import read_layout

    with Target(bootstrap, command_config).admin() as admin:
        layout = read_layout(admin)
        _check_known(layout, node)
        if node not in layout.up:
            fail(f"Broker {node} is down, and only it can change its settings. Start it first.")
        uncordon(admin, node)
    done = (
        f"Broker {node} takes new replicas again. `klamm cluster balance` gives it its share of the others."
    )
    report(as_json, {"node_id": node}, done)


@app.command()
@node_argument
@yes_option
@dry_run_option
@connection_options
@json_option
def remove(
    node: int, yes: bool, dry_run: bool, bootstrap: str | None, command_config: str | None, as_json: bool
) -> None:
    """Make the cluster forget a broker that is drained and stopped.

    \b
    Example:
      klamm cluster remove 3
    """
    from klamm.ops.moves.layout import read_layout

    with Target(bootstrap, command_config).admin() as admin:
        layout = read_layout(admin)
        if held := layout.held_by(node):
            fail(f"Broker {node} still holds {_some(held)}. Run `klamm cluster drain {node}` first.")
        if node in layout.up:
            fail(f"Broker {node} is running. Stop it first.")
        if not dry_run:
            confirm(f"Remove broker {node} from the cluster?", yes)
            admin.unregister_broker(node)
    report(as_json, {"node_id": node}, f"Broker {node} is removed.", not dry_run)


def _check_known(layout: "Layout", node: int) -> None:
    if node not in layout.nodes:
        fail(f"There is no broker {node}. The cluster has {layout.nodes}.")


def _check_topic(layout: "Layout", topic: str) -> None:
    if topic not in layout.topics:
        fail_missing("topic", topic, lambda: layout.topics)


def _some(partitions: list["TopicPartition"]) -> str:
    return f"{partitions[0]} and {len(partitions) - 1} more" if partitions[1:] else str(partitions[0])
