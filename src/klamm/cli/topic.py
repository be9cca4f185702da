"""`klamm topic`: lists, creates, describes, changes, trims and deletes topics."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from click import Group, IntRange, argument, option

from klamm.cli.arguments import (
    INT16_MAX,
    INT32_MAX,
    connection_options,
    dry_run_option,
    json_option,
    yes_option,
)
from klamm.cli.completion import topic_names
from klamm.cli.connecting import Target, find_partitions, find_topic
from klamm.cli.output import (
    agreed,
    print_fields,
    print_json,
    print_records,
    print_table,
    report,
    say,
    warn_of,
)
from klamm.cli.positions import POSITION_HELP, AtOffset, parse_position, resolve_position
from klamm.cli.status import WRONG_USAGE, fail
from klamm.ops.wording import counted, size

if TYPE_CHECKING:
    from klamm import Admin, TopicDescription

name_argument = argument("name", metavar="TOPIC", shell_complete=topic_names)
settings_option = option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="A Kafka topic setting. Repeatable."
)

app = Group("topic", help="List, create, describe, change, trim and delete topics.")


@app.command("list")
@option("--internal", is_flag=True, help="Also list the brokers' own topics.")
@connection_options
@json_option
def list_topics(internal: bool, bootstrap: str | None, command_config: str | None, as_json: bool) -> None:
    """List the topics.

    \b
    Examples:
      klamm topic list
      klamm topic list --internal --json
    """
    with Target(bootstrap, command_config).admin() as admin:
        topics = [_outline(t) for t in admin.describe_topics().values() if internal or not t.is_internal]
    if as_json:
        print_json(topics)
    else:
        print_records(
            {"topic": "topic", "partitions": "partitions", "replicas": "replication_factor"}, topics
        )


@app.command()
@argument("name", metavar="TOPIC")
@option("--partitions", metavar="N", type=IntRange(1, INT32_MAX), help="Default: the broker's.")
@option("--replication-factor", metavar="N", type=IntRange(1, INT16_MAX), help="Default: the broker's.")
@settings_option
@option("--if-not-exists", is_flag=True, help="Succeed if it exists, and leave it as it is.")
@connection_options
@json_option
def create(
    name: str,
    partitions: int | None,
    replication_factor: int | None,
    settings: tuple[str, ...],
    if_not_exists: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Create a topic, and wait until it can be used.

    \b
    Examples:
      klamm topic create orders --partitions 6
      klamm topic create prices --replication-factor 3 --set cleanup.policy=compact
    """
    from klamm.errors import TopicAlreadyExists

    config, is_new = _parse_settings(settings, ()), True
    with Target(bootstrap, command_config).admin() as admin:
        try:
            admin.create_topic(
                name, partitions=partitions, replication_factor=replication_factor, config=config
            )
        except TopicAlreadyExists:
            if not if_not_exists:
                raise
            is_new = False
        topic = _outline(admin.describe_topic(name))
    shape = (
        f"{counted(topic['partitions'], 'partition')} of {counted(topic['replication_factor'], 'replica')}"
    )
    line = f"Created {name}, with {shape}." if is_new else f"{name} exists already, with {shape}."
    if as_json:
        print_json(topic | {"applied": is_new})
    else:
        say(line)


@app.command()
@name_argument
@option("--all-settings", is_flag=True, help="Also show the settings that the topic inherits.")
@connection_options
@json_option
def describe(
    name: str, all_settings: bool, bootstrap: str | None, command_config: str | None, as_json: bool
) -> None:
    """Show a topic's leaders, replicas, offsets, sizes and settings.

    \b
    Examples:
      klamm topic describe orders
      klamm topic describe orders --all-settings --json
    """
    from klamm.ops.extents import find_extents, find_sizes, led_partitions
    from klamm.ops.gaps import Gaps

    gaps = Gaps()
    with Target(bootstrap, command_config).admin() as admin:
        topic = find_topic(admin, name)
        config = gaps.answers("settings", lambda: admin.describe_topic_config(name))
        extents, sizes = find_extents(admin, led_partitions([topic]), gaps), find_sizes(admin, topic, gaps)
    settings = {k: e.value for k, e in config.items() if all_settings or e.source == "DYNAMIC_TOPIC_CONFIG"}
    partitions: list[dict[str, Any]] = [
        {
            "partition": p.topic_partition.partition,
            "leader": p.leader,
            "replicas": p.replicas,
            "in_sync": p.isr,
            "out_of_sync": [node_id for node_id in p.replicas if node_id not in p.isr],
            "start_offset": extent.start if (extent := extents.get(p.topic_partition)) else None,
            "end_offset": extent.end if extent else None,
            "size_bytes": sizes.get(p.topic_partition),
        }
        for p in topic.partitions
    ]
    if as_json:
        print_json(
            _outline(topic) | {"topic_id": topic.topic_id, "settings": settings, "partitions": partitions}
        )
    else:
        total = size(sum(sizes.values())) if len(sizes) == len(partitions) else None
        print_fields({"topic": name, "id": topic.topic_id, "partitions": len(partitions), "size": total})
        say()
        print_table(
            ["partition", "leader", "replicas", "in-sync", "out-of-sync", "start", "end", "size"],
            [[*rest, None if n is None else size(n)] for *rest, n in map(dict.values, partitions)],
        )
        if settings:
            say()
            print_table(["setting", "value"], settings.items())
    warn_of(gaps.reasons)


@app.command()
@name_argument
@option(
    "--partitions", metavar="N", type=IntRange(1, INT32_MAX), help="Grow to so many. Keys change partition."
)
@settings_option
@option("--unset", metavar="KEY", multiple=True, help="Inherit this setting from the broker. Repeatable.")
@yes_option
@dry_run_option
@connection_options
@json_option
def alter(
    name: str,
    partitions: int | None,
    settings: tuple[str, ...],
    unset: tuple[str, ...],
    yes: bool,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Change a topic's settings, or add partitions.

    It asks first if the new settings would delete records. To change the number of replicas, see
    `klamm cluster balance`.

    \b
    Examples:
      klamm topic alter orders --set retention.ms=86400000 --unset retention.bytes
      klamm topic alter orders --partitions 12
    """
    from klamm.ops.retention import would_delete

    changes = _parse_settings(settings, unset)
    if not changes and partitions is None:
        fail("Say what to change, with --set, --unset or --partitions.", WRONG_USAGE)
    with Target(bootstrap, command_config).admin() as admin:
        topic = find_topic(admin, name)
        total = partitions or len(topic.partitions)
        before = {key: entry.value for key, entry in admin.describe_topic_config(name).items()}
        # Both are tried first, so that one is not made while the other is refused.
        _alter(admin, topic, changes, total, validate_only=True)
        rows: list[dict[str, object]] = [
            {"name": k, "old": before.get(k), "new": v} for k, v in changes.items()
        ]
        if total != len(topic.partitions):
            rows.append({"name": "partitions", "old": len(topic.partitions), "new": total})
        deletes = would_delete(admin, topic, before, changes, round(time.time() * 1000))
        is_applied = agreed(
            lambda: print_records({"change": "name", "old": "old", "new": "new"}, rows),
            f"This may delete records that {name} holds now. Go on?",
            yes=yes or not deletes,
            dry_run=dry_run,
            as_json=as_json,
        )
        if is_applied:
            _alter(admin, topic, changes, total, validate_only=False)
    report(as_json, {"topic": name, "changes": rows}, f"Changed {name}.", is_applied)


@app.command()
@name_argument
@option("--before", metavar="POSITION", required=True, help=f"The first record to keep: {POSITION_HELP}")
@option("--partition", "-p", metavar="P", type=int, multiple=True, help="Only this partition. Repeatable.")
@yes_option
@dry_run_option
@connection_options
@json_option
def trim(
    name: str,
    before: str,
    partition: tuple[int, ...],
    yes: bool,
    dry_run: bool,
    bootstrap: str | None,
    command_config: str | None,
    as_json: bool,
) -> None:
    """Delete a topic's records before a position.

    \b
    Examples:
      klamm topic trim orders --before 7d
      klamm topic trim orders --partition 2 --before 1500 --yes
    """
    position = parse_position(before, round(time.time() * 1000))
    with Target(bootstrap, command_config).admin() as admin:
        partitions = find_partitions(_find_users_topic(admin, name), partition)
        starts, cuts = (
            admin.list_offsets(partitions, "earliest"),
            resolve_position(admin, partitions, position),
        )
        for each, cut in cuts.items():
            # A digit too many must not empty a partition.
            if isinstance(position, AtOffset) and cut < position.offset:
                fail(
                    f"{each} ends at offset {cut}. Choose with --partition, or empty it with --before latest."
                )
        rows = [
            {
                "partition": p.partition,
                "old_start_offset": starts[p],
                "new_start_offset": cut,
                "records": cut - starts[p],
            }
            for p, cut in cuts.items()
        ]
        count = sum(row["records"] for row in rows)
        columns = {
            "partition": "partition",
            "start": "old_start_offset",
            "new-start": "new_start_offset",
            "records": "records",
        }
        is_applied = agreed(
            lambda: print_records(columns, rows),
            f"Delete {counted(count, 'record')} of {name} for good?",
            yes=yes or not count,
            dry_run=dry_run,
            as_json=as_json,
        )
        if is_applied:
            admin.delete_records({each: cut for each, cut in cuts.items() if cut > starts[each]})
    report(as_json, {"topic": name, "partitions": rows}, f"Deleted {counted(count, 'record')}.", is_applied)


@app.command()
@name_argument
@yes_option
@dry_run_option
@connection_options
@json_option
def delete(
    name: str, yes: bool, dry_run: bool, bootstrap: str | None, command_config: str | None, as_json: bool
) -> None:
    """Delete a topic with all its records.

    \b
    Examples:
      klamm topic delete orders
      klamm topic delete scratch --yes
    """
    from klamm.ops.extents import find_extents, led_partitions
    from klamm.ops.gaps import Gaps

    with Target(bootstrap, command_config).admin() as admin:
        topic = _find_users_topic(admin, name)
        extents = find_extents(admin, led_partitions([topic]), Gaps()).values()
        records = sum(e.end - e.start for e in extents) if len(extents) == len(topic.partitions) else None
        result = {"topic": name, "partitions": len(topic.partitions), "records": records}
        question = f"Delete {name} and its records for good?"
        is_applied = agreed(lambda: print_fields(result), question, yes=yes, dry_run=dry_run, as_json=as_json)
        if is_applied:
            admin.delete_topic(name)
    report(as_json, result, f"Deleted {name}.", is_applied)


def _outline(topic: "TopicDescription") -> dict[str, Any]:
    return {
        "topic": topic.name,
        "is_internal": topic.is_internal,
        "partitions": len(topic.partitions),
        "replication_factor": min((len(p.replicas) for p in topic.partitions), default=0),
    }


def _parse_settings(pairs: Iterable[str], unset: Iterable[str]) -> dict[str, str | None]:
    settings: dict[str, str | None] = dict.fromkeys(unset)
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not key or not equals:
            fail(f"--set takes KEY=VALUE, as in retention.ms=86400000, and not {pair!r}.", WRONG_USAGE)
        if settings.setdefault(key, value) != value:
            fail(f"{key} is given twice, with different values.", WRONG_USAGE)
    return settings


def _alter(
    admin: "Admin", topic: "TopicDescription", changes: dict[str, str | None], total: int, validate_only: bool
) -> None:
    if total != len(topic.partitions):
        if topic.is_internal:
            fail(f"More partitions of {topic.name} would hide what its coordinators have stored.")
        admin.create_partitions(topic.name, total, validate_only=validate_only)
    if changes:
        admin.alter_topic_config(topic.name, changes, validate_only=validate_only)


def _find_users_topic(admin: "Admin", name: str) -> "TopicDescription":
    topic = find_topic(admin, name)
    if topic.is_internal:
        fail(f"{name} is the brokers' own topic, and they need all that it holds.")
    return topic
