"""`klamm reassign`: moves by plan, with the files and flag names of kafka-reassign-partitions.sh."""

import json
import re
from collections import Counter
from typing import Final

from click import Group, option

from klamm.cli.arguments import ANY_PATH, connection_options, dry_run_option, json_option, yes_option
from klamm.cli.connecting import Target
from klamm.cli.move_arguments import no_wait_option, throttle_option
from klamm.cli.output import agreed, print_json, print_table, report, say
from klamm.cli.status import WRONG_USAGE, fail

PLAN_FLAG: Final = "--reassignment-json-file"

plan_option = option(
    PLAN_FLAG, "plan", metavar="FILE", type=ANY_PATH, required=True, help="The plan, as `generate` prints."
)
preserve_throttles_option = option("--preserve-throttles", is_flag=True, help="Leave the throttles set.")

app = Group("reassign", help="Move partitions by a plan, in Kafka's JSON files.")


@app.command()
@option(
    "--topics-to-move-json-file",
    metavar="FILE",
    type=ANY_PATH,
    required=True,
    help='Such as {"version": 1, "topics": [{"topic": "orders"}]}',
)
@option("--broker-list", metavar="ID,...", required=True, help="The brokers that are to hold these topics.")
@option("--disable-rack-aware", is_flag=True, help="Ignore the racks.")
@connection_options
@option("--json", "as_json", is_flag=True, help="Print the current assignment beside the plan.")
def generate(
    topics_to_move_json_file: str,
    broker_list: str,
    disable_rack_aware: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Print the plan with the fewest moves that spreads topics evenly over some brokers.

    \b
    Example:
      klamm reassign generate --topics-to-move-json-file topics.json --broker-list 2,3,4 > plan.json
    """
    from klamm.ops.moves.cordons import open_brokers
    from klamm.ops.moves.files import TopicsFile, plan_document, plan_text
    from klamm.ops.moves.layout import read_layout
    from klamm.ops.moves.planning import balanced

    if not re.fullmatch(r" *[0-9]{1,10} *(, *[0-9]{1,10} *)*", broker_list):
        fail(f"--broker-list takes ids with commas between, such as 1,2,3, not {broker_list!r}.", WRONG_USAGE)
    listed = {int(node) for node in broker_list.split(",")}
    file = TopicsFile(topics_to_move_json_file)
    with Target(bootstrap, command_config).admin() as admin:
        layout = read_layout(admin)
        usable = open_brokers(admin, layout)
    file.check_topics(layout)
    if unusable := listed.difference(usable):
        fail(
            f"Broker {min(unusable)} is unknown, down or drained. These can take replicas: {sorted(usable)}."
        )
    current = layout.assignment(file.topics)
    brokers = [node for node in usable if node in listed]
    proposed = balanced(current, brokers, {} if disable_rack_aware else layout.racks)
    if as_json:
        print_json({"current": plan_document(current), "proposed": plan_document(proposed)})
    else:
        print(plan_text(proposed))


@app.command()
@plan_option
@throttle_option
@option("--additional", is_flag=True, help="Start even if other moves are under way.")
@option(
    "--disallow-replication-factor-change", "keep_factor", is_flag=True, help="Refuse a plan that changes it."
)
@no_wait_option
@dry_run_option
@yes_option
@connection_options
@json_option
def execute(
    plan: str,
    throttle: int,
    additional: bool,
    keep_factor: bool,
    no_wait: bool,
    dry_run: bool,
    yes: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Check a plan, run it, and clear its throttles.

    It prints the plan that would undo it. Run it again after an interruption, or to change the throttle.

    \b
    Example:
      klamm reassign execute --reassignment-json-file plan.json --throttle 20000000
    """
    from klamm.cli.moving import Options, Run
    from klamm.ops.moves.cordons import open_brokers
    from klamm.ops.moves.files import PlanFile, plan_document
    from klamm.ops.moves.layout import read_layout

    file = PlanFile(plan)
    with Target(bootstrap, command_config).admin() as admin:
        layout = read_layout(admin)
        file.check_partitions(layout)
        file.check_replicas(layout, open_brokers(admin, layout), may_resize=not keep_factor)
        others = [p for p in layout.moves if file.assignment.get(p) != layout.target(p)]
        if others and not additional:
            fail(f"{others[0]} is being moved by another plan. Wait for it, cancel it, or pass --additional.")
        run = Run(admin, layout, file.assignment, Options(throttle, yes, dry_run, no_wait, as_json))
        rollback = plan_document({move.partition: move.origin for move in run.moves})
        if run.agree():
            if run.moves and not as_json:
                say("To undo it, save this line and execute it:")
                print(json.dumps(rollback))
            run.carry_out(elect=file.assignment)
        run.report(rollback=rollback)


@app.command()
@plan_option
@preserve_throttles_option
@connection_options
@json_option
def verify(
    plan: str, preserve_throttles: bool, bootstrap: str | None, command_config: str | None, as_json: bool
) -> None:
    """Show how far a plan has got, and clear its throttles once nothing moves.

    It exits with 0 only if every partition is where the plan says.

    \b
    Example:
      klamm reassign verify --reassignment-json-file plan.json
    """
    from klamm.ops.moves.files import PlanFile
    from klamm.ops.moves.layout import read_layout
    from klamm.ops.moves.throttles import clear_throttles

    file = PlanFile(plan)
    with Target(bootstrap, command_config).admin() as admin:
        layout = read_layout(admin)
        file.check_partitions(layout)
        topics = {partition.topic for partition in file.assignment}
        is_cleared = not preserve_throttles and clear_throttles(admin, topics)
    header = ("topic", "partition", "replicas", "planned", "state")
    states = {
        p: "differs" if layout.target(p) != planned else "moving" if p in layout.moves else "done"
        for p, planned in file.assignment.items()
    }
    rows = [(*p, layout.partitions[p].replicas, file.assignment[p], state) for p, state in states.items()]
    if as_json:
        partitions = [dict(zip(header, row, strict=True)) for row in rows]
        print_json({"partitions": partitions, "throttles_cleared": is_cleared})
    else:
        print_table(header, rows)
        if is_cleared:
            say("The throttles are cleared.")
    counts = Counter(states.values())
    if counts["done"] < len(states):
        fail(f"Partitions still moving: {counts['moving']}. Elsewhere than planned: {counts['differs']}.")


@app.command()
@option(PLAN_FLAG, "plan", metavar="FILE", type=ANY_PATH, help="Only this plan's partitions. Default: all")
@preserve_throttles_option
@yes_option
@dry_run_option
@connection_options
@json_option
def cancel(
    plan: str | None,
    preserve_throttles: bool,
    yes: bool,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Stop moves that are under way, and delete what they have copied.

    \b
    Examples:
      klamm reassign cancel --reassignment-json-file plan.json
      klamm reassign cancel
    """
    from klamm.cli.moving import clear_up
    from klamm.ops.moves import running
    from klamm.ops.moves.files import PlanFile
    from klamm.ops.moves.layout import read_layout

    file = None if plan is None else PlanFile(plan)
    with Target(bootstrap, command_config).admin() as admin:
        layout = read_layout(admin)
        if file is not None:
            file.check_partitions(layout)
        named = layout.partitions if file is None else file.assignment
        moving = sorted(partition for partition in named if partition in layout.moves)
        rows = [(*p, layout.origin(p), layout.target(p)) for p in moving]
        is_applied = agreed(
            lambda: print_table(("topic", "partition", "from", "to"), rows) if rows else None,
            "Cancel these moves?",
            yes=yes or not moving,
            dry_run=dry_run,
            as_json=as_json,
        )
        cancelled = running.cancel(admin, moving) if is_applied else moving
        if is_applied and not preserve_throttles:
            clear_up(admin, named, moving)
    result = {"cancelled": [partition._asdict() for partition in cancelled]}
    report(as_json, result, f"Moves cancelled: {len(cancelled)}", is_applied)
