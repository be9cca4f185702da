"""`klamm consume`: records in, lines out."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias

from click import IntRange, command, option

from klamm.cli.arguments import at_most_one, connection_options, topic_argument
from klamm.cli.completion import group_names
from klamm.cli.connecting import Target, find_partitions, find_topic
from klamm.cli.output import note
from klamm.cli.positions import POSITION_HELP, parse_position, resolve_position
from klamm.cli.streams import (
    RAW_CONSUMER,
    as_text,
    printable_json,
    prints_to_terminal,
    tune_for_bulk,
    unescape,
    unwind_on_termination,
    write_out,
)

if TYPE_CHECKING:
    from klamm import Record

Records: TypeAlias = "list[Record[Any, Any]]"

# A broker holds a fetch this long when it has nothing, and meanwhile no other partition is asked for.
FETCH_WAIT_MS: Final = 100


@command()
@topic_argument
@option(
    "--group",
    "-g",
    metavar="GROUP",
    shell_complete=group_names,
    help="Share the topic with this group, go on where it stopped, and commit what is printed.",
)
@option(
    "--partition",
    "-p",
    metavar="P",
    type=IntRange(0),
    multiple=True,
    help="Read this partition only. May be repeated.",
)
@option("--from", "start", metavar="POSITION", help=f"{POSITION_HELP} Default: earliest")
@option("--count", "-n", metavar="N", type=IntRange(1), help="Stop after N records.")
@option("--until-end", "-e", is_flag=True, help="Stop where the topic ends now.")
@option("--uncommitted", is_flag=True, help="Also print the records of open and aborted transactions.")
@option("--key-separator", metavar="S", help=r"Print the key and S before each value. S may be \t or \xNN.")
@option("--delimiter", metavar="S", help=r"Print S after each record. It may be \0, or empty. Default: \n")
@option("--json", "as_json", is_flag=True, help="Print all of each record, as one line of JSON.")
@connection_options
def consume(
    topic: str,
    group: str | None,
    partition: tuple[int, ...],
    start: str | None,
    count: int | None,
    until_end: bool,
    uncommitted: bool,
    key_separator: str | None,
    delimiter: str | None,
    as_json: bool,
    bootstrap: str | None,
    command_config: str | None,
) -> None:
    """Print a topic's records, and wait for more.

    A pipe or a file gets their bytes as they are. A terminal gets escapes for what is not text.

    \b
    Examples:
      klamm consume orders --until-end --key-separator :
      klamm consume orders --from 2h --json | jq .key
      klamm consume orders --partition 3 --from 1200 --count 1
      klamm consume orders --group billing
    """
    from klamm.ops.consuming import Reading

    at_most_one({"--group": group, "--partition": partition})
    at_most_one({"--json": as_json, "--key-separator": key_separator})
    at_most_one({"--json": as_json, "--delimiter": delimiter})
    position = parse_position("earliest" if start is None else start, time.time_ns() // 1_000_000)
    isolation: Literal["read_uncommitted", "read_committed"]
    isolation = "read_uncommitted" if uncommitted else "read_committed"
    render = _json_renderer() if as_json else _text_renderer(key_separator, delimiter)
    fixed: dict[str, Any] = RAW_CONSUMER | {
        "group_id": group,
        "enable_auto_commit": group is not None,
        "isolation_level": isolation,
        "allow_auto_create_topics": False,
    }
    if group is None:
        fixed |= {"group_instance_id": None, "auto_offset_reset": "earliest"}

    tune_for_bulk()
    target = Target(bootstrap, command_config)
    unwind_on_termination()
    with (
        target.admin() as admin,
        target.consumer(fixed, auto_offset_reset="earliest", fetch_max_wait_ms=FETCH_WAIT_MS) as consumer,
    ):
        partitions = find_partitions(find_topic(admin, topic), partition)
        reading = Reading(admin, consumer, topic, resolve_position(admin, partitions, position, isolation))
        if group is None:
            reading.alone(takes_new_partitions=not partition)
        else:
            if start is not None and any(consumer.committed(partitions).values()):
                note(
                    f"{group!r} goes on from its offsets, in spite of --from. `klamm group reset` moves them."
                )
            reading.with_group()
        for records in reading.until_end(count, isolation) if until_end else reading.follow(count):
            write_out(render(records))
        if group is not None:
            # Closing commits too, but would only warn if it could not.
            consumer.commit()


def _json_renderer() -> Callable[[Records], bytes]:
    from klamm.ops.json_records import encode_records

    if prints_to_terminal():
        return lambda records: printable_json(encode_records(records))
    return encode_records


def _text_renderer(key_separator: str | None, delimiter: str | None) -> Callable[[Records], bytes]:
    return partial(
        _for_terminal if prints_to_terminal() else _for_pipe,
        None if key_separator is None else unescape(key_separator),
        b"\n" if delimiter is None else unescape(delimiter),
    )


def _for_pipe(separator: bytes | None, delimiter: bytes, records: Records) -> bytes:
    from klamm.client.consumer.record import join_values

    if separator is None:
        return join_values(records, delimiter)
    return b"".join(
        [(record.key or b"") + separator + (record.value or b"") + delimiter for record in records]
    )


def _for_terminal(separator: bytes | None, delimiter: bytes, records: Records) -> bytes:
    def shown(field: bytes | None, null: bytes) -> bytes:
        return null if field is None else as_text(field).encode(sys.stdout.encoding, "backslashreplace")

    return b"".join(
        (b"" if separator is None else shown(record.key, b"") + separator)
        + shown(record.value, b"(tombstone)")
        + delimiter
        for record in records
    )
