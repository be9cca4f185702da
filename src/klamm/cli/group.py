"""`klamm group`: shows how far consumer groups are, and moves or deletes them."""

import time
from typing import TYPE_CHECKING, Final

from click import Group, option

from klamm.cli import lag_report
from klamm.cli.arguments import (
    at_most_one,
    connection_options,
    dry_run_option,
    group_argument,
    json_option,
    parse_partitions,
    parse_seconds,
    yes_option,
)
from klamm.cli.completion import topic_names
from klamm.cli.connecting import CONNECT_SECONDS, Target, fail_missing, find_partitions, find_topic
from klamm.cli.output import (
    agreed,
    note,
    print_json,
    print_records,
    progress,
    report,
    say,
    warn_of,
)
from klamm.cli.positions import POSITION_HELP, parse_position, resolve_position
from klamm.cli.status import WRONG_USAGE, fail
from klamm.errors import GroupIdNotFound
from klamm.ops.wording import counted

if TYPE_CHECKING:
    from klamm import Admin, GroupDescription, TopicPartition

# Clients commit every five seconds. So a lag of twice that is real, and the watch sees two commits.
BEHIND_AFTER_SECONDS: Final = 10
SAMPLE_SECONDS: Final = 12

app = Group("group", help="Show consumer groups and their lag; reset or delete them.")


@app.command("list")
@connection_options
@json_option
def list_groups(bootstrap: str | None, command_config: str | None, as_json: bool) -> None:
    """List the groups, with their lag in records.

    \b
    Examples:
      klamm group list
      klamm group list --json
    """
    from klamm.ops.gaps import Gaps
    from klamm.ops.lag import describe_all_groups, measure_lag

    gaps = Gaps()
    with Target(bootstrap, command_config).admin() as admin:
        groups = describe_all_groups(admin, gaps)
        is_whole = not gaps.reasons
        lags = measure_lag(admin, groups, gaps)
    rows = [lag_report.outline(lag) | {"members": len(lag.group.members)} for lag in lags]
    if as_json:
        print_json(rows)
    else:
        print_records({key: key for key in ("group", "type", "state", "members", "lag")}, rows)
    warn_of(gaps.reasons)
    if not is_whole:
        fail("The list is not complete.")


@app.command()
@group_argument
@option(
    "--sample",
    metavar="SECONDS",
    type=parse_seconds,
    help=(
        f"Watch so long, to tell when it will catch up. Default: {SAMPLE_SECONDS}, "
        f"and only if it has members and is over {BEHIND_AFTER_SECONDS} s behind."
    ),
)
@option("--no-sample", is_flag=True, help="Do not watch.")
@connection_options
@json_option
def describe(
    group_id: str,
    sample: float | None,
    no_sample: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Show who owns each partition, the lag, and the time to catch up.

    The lag in time is the age of the oldest record that the group has not committed.

    \b
    Examples:
      klamm group describe billing
      klamm group describe billing --sample 60 --json
    """
    from klamm.ops.gaps import Gaps
    from klamm.ops.lag import measure_lag, with_ages
    from klamm.ops.pace import watch

    at_most_one({"--sample": sample, "--no-sample": no_sample})
    target, gaps, shares = Target(bootstrap, command_config), Gaps(), []
    with target.admin() as admin:
        (lag,) = measure_lag(admin, [_find_group(admin, group_id)], gaps)
        with target.onlooker() as consumer:
            lag = with_ages(consumer, lag, gaps)
        if not as_json:
            lag_report.print_lag(lag)
        is_behind = lag.group.members and (lag.seconds or 0) > BEHIND_AFTER_SECONDS
        if not no_sample and (sample or is_behind):
            with progress("Watching its commits", seconds := sample or SAMPLE_SECONDS) as on_progress:
                shares = watch(admin, [lag], seconds, gaps, on_progress).get(group_id, [])
    pace = lag_report.pace_of(lag, shares, BEHIND_AFTER_SECONDS)
    if as_json:
        print_json(lag_report.description(lag) | pace)
    elif shares:
        lag_report.print_pace(pace)
    warn_of(gaps.reasons)


@app.command()
@group_argument
@option("--to", metavar="POSITION", required=True, help=f"Where to read next: {POSITION_HELP}")
@option(
    "--topic",
    metavar="TOPIC[:P,...]",
    multiple=True,
    shell_complete=topic_names,
    help="A topic, or partitions of it. Repeatable.",
)
@option("--all-topics", is_flag=True, help="Every topic in which the group has offsets.")
@yes_option
@dry_run_option
@connection_options
@json_option
def reset(
    group_id: str,
    to: str,
    topic: tuple[str, ...],
    all_topics: bool,
    yes: bool,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Move a stopped group's offsets, after showing what it would skip or read again.

    \b
    Examples:
      klamm group reset billing --all-topics --to 2h
      klamm group reset billing --topic orders:0,1 --to earliest --dry-run
    """
    if bool(topic) == all_topics:
        fail("Give either --topic or --all-topics.", WRONG_USAGE)
    position = parse_position(to, round(time.time() * 1000))
    chosen = [parse_partitions(text) for text in topic]
    with Target(bootstrap, command_config).admin() as admin:
        committed = _committed_by_stopped(admin, group_id, must_exist=all_topics, may_run=dry_run)
        chosen = chosen or [(name, None) for name in sorted({each.topic for each in committed})]
        if not chosen:
            fail(f"Group {group_id!r} has no offsets. Name a topic with --topic.")
        partitions = {
            p for name, indexes in chosen for p in find_partitions(find_topic(admin, name), indexes)
        }
        offsets = resolve_position(admin, sorted(partitions), position)
        moves = [new - committed[each] for each, new in offsets.items() if each in committed]
        rows = [
            each._asdict() | {"old_offset": committed.get(each), "new_offset": new}
            for each, new in offsets.items()
        ]
        skipped, repeated = sum(n for n in moves if n > 0), -sum(n for n in moves if n < 0)

        def show() -> None:
            print_records(
                {"topic": "topic", "partition": "partition", "old": "old_offset", "new": "new_offset"}, rows
            )
            say(f"The group will skip {counted(skipped, 'record')}, and read {repeated:,} again.")

        if is_applied := agreed(show, f"Reset {group_id!r}?", yes=yes, dry_run=dry_run, as_json=as_json):
            admin.alter_group_offsets(group_id, offsets)
    result = {"group": group_id, "partitions": rows, "skipped": skipped, "repeated": repeated}
    report(as_json, result, f"Reset {counted(len(rows), 'partition')}.", is_applied)


@app.command()
@group_argument
@yes_option
@dry_run_option
@connection_options
@json_option
def delete(
    group_id: str, yes: bool, dry_run: bool, bootstrap: str | None, command_config: str | None, as_json: bool
) -> None:
    """Delete a stopped group with its offsets.

    \b
    Examples:
      klamm group delete billing
      klamm group delete scratch --yes
    """
    with Target(bootstrap, command_config).admin() as admin:
        committed = _committed_by_stopped(admin, group_id, must_exist=True, may_run=dry_run)
        rows = [each._asdict() | {"offset": offset} for each, offset in committed.items()]
        is_applied = agreed(
            lambda: print_records({key: key for key in ("topic", "partition", "offset")}, rows),
            f"Delete {group_id!r} and these offsets for good?",
            yes=yes,
            dry_run=dry_run,
            as_json=as_json,
        )
        if is_applied:
            admin.delete_group(group_id)
    report(as_json, {"group": group_id, "partitions": rows}, f"Deleted {group_id!r}.", is_applied)


def _find_group(admin: "Admin", group_id: str) -> "GroupDescription":
    try:
        return admin.describe_group(group_id)
    except GroupIdNotFound:
        fail_missing("group", group_id, lambda: admin.list_groups(timeout=CONNECT_SECONDS))


def _committed_by_stopped(
    admin: "Admin", group_id: str, must_exist: bool, may_run: bool
) -> "dict[TopicPartition, int]":
    try:
        group = _find_group(admin, group_id) if must_exist else admin.describe_group(group_id)
    except GroupIdNotFound:
        note(f"There is no group {group_id!r} yet. This creates it.")
        return {}
    if group.members:
        member = group.members[0]
        refusal = (
            f"Group {group_id!r} has {counted(len(group.members), 'member')}, such as {member.client_id!r} "
            f"on {member.client_host.lstrip('/')}. Stop the group's consumers first."
        )
        if not may_run:
            fail(refusal)
        note(refusal)
    return {each: at.offset for each, at in admin.list_group_offsets(group_id).items()}
