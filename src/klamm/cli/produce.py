"""`klamm produce`: lines in, records out."""

import os
import select
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from io import FileIO
from typing import TYPE_CHECKING, Any, Final

from click import IntRange, command, option

from klamm.cli.arguments import ANY_PATH, at_most_one, connection_options, topic_argument
from klamm.cli.connecting import CONNECT_SECONDS, Target, find_topic
from klamm.cli.output import note, print_json, progress
from klamm.cli.status import WRONG_USAGE, fail
from klamm.cli.streams import (
    RAW_PRODUCER,
    compression_option,
    tune_for_bulk,
    unescape,
    unwind_on_termination,
)
from klamm.errors import BufferFull, DeliveryFailed, UnknownTopicOrPartition
from klamm.ops.wording import counted

if TYPE_CHECKING:
    from klamm import Admin, Producer
    from klamm.ops.producing import LineSender

CHUNK_BYTES: Final = 64 * 1024
# A file of this size gets a progress bar.
LONG_BYTES: Final = 16 * 1024 * 1024
# A broker gives the same answer while it creates a topic as when it will not.
CREATION_SECONDS: Final = 3
# For the records that were read before Ctrl-C or SIGTERM.
INTERRUPTED_SECONDS: Final = 2


@command()
@topic_argument
@option("--file", "-f", metavar="FILE", type=ANY_PATH, default="-", help="Read this, not standard input.")
@option("--key-separator", metavar="S", help=r"A line is a key, S and a value. S may be \t or \xNN.")
@option("--key-field", metavar="NAME", help="A line is a JSON object, and this field of it is the key.")
@option("--key", "-k", metavar="KEY", help="The key of every record.")
@option("--header", "-H", metavar="NAME=VALUE", multiple=True, help="Add a header. May be repeated.")
@option("--partition", "-p", metavar="P", type=IntRange(0), help="Write to this partition only.")
@option("--tombstones", is_flag=True, help="An empty value is a tombstone.")
@option("--delimiter", metavar="S", help=r"S ends a record, and every other byte is kept. S may be \0 or \n.")
@option("--whole", is_flag=True, help="All the input is one record.")
@option(
    "--json",
    "as_json",
    is_flag=True,
    help="Read records as `consume --json` prints them, and print the count as JSON.",
)
@option("--repartition", is_flag=True, help="With --json: go by keys, not by the records' partitions.")
@compression_option
@connection_options
def produce(
    topic: str,
    file: str,
    key_separator: str | None,
    key_field: str | None,
    key: str | None,
    header: tuple[str, ...],
    partition: int | None,
    tombstones: bool,
    delimiter: str | None,
    whole: bool,
    as_json: bool,
    repartition: bool,
    compression: str | None,
    bootstrap: str | None,
    command_config: str | None,
) -> None:
    """Write each line of the input to a topic.

    It says how many records were acknowledged, and fails unless that is all of them.

    \b
    Examples:
      echo 'ann:paid' | klamm produce orders --key-separator :
      klamm produce orders --file orders.jsonl --key-field customer
      klamm produce images --file logo.png --whole --key logo
      klamm consume orders --until-end --json | klamm produce copy --json
    """
    from klamm.ops.lines import split_exactly, split_text
    from klamm.ops.producing import LineFormat, LineSender

    at_most_one({"--json": as_json, "--key-separator": key_separator, "--key-field": key_field, "--key": key})
    at_most_one({"--json": as_json, "--delimiter": delimiter, "--whole": whole})
    at_most_one({"--json": as_json, "--key-field": key_field, "--tombstones": tombstones})
    at_most_one({"--partition": partition, "--repartition": repartition})
    if repartition and not as_json:
        fail("--repartition needs --json: other lines name no partition.", WRONG_USAGE)
    if "" in (delimiter, key_separator):
        fail("A delimiter or a separator cannot be empty.", WRONG_USAGE)
    is_exact = whole or delimiter is not None
    form = LineFormat(
        is_json=as_json,
        key_separator=None if key_separator is None else unescape(key_separator),
        key_field=key_field,
        key=None if key is None else os.fsencode(key),
        headers=tuple(map(_parse_header, header)),
        partition=partition,
        keeps_partitions=not repartition,
        keeps_empty_lines=is_exact,
        empty_is_tombstone=tombstones,
    )
    fixed: dict[str, Any] = RAW_PRODUCER | {"transactional_id": None}
    if compression is not None:
        fixed |= {"compression_type": compression, "compression_level": None}

    tune_for_bulk()
    target = Target(bootstrap, command_config)
    with _open(file) as source, target.admin() as admin, target.producer(fixed) as producer:
        partitions = _count_partitions(admin, producer, topic)
        if partition is not None and partition >= partitions:
            fail(f"Topic {topic!r} has no partition {partition}. Its last is {partitions - 1}.")
        if source.isatty():
            note(f"Each line is a record for {topic!r}. End with Ctrl-D.")
        chunks = _read(source)
        ending = None if delimiter is None else unescape(delimiter)
        lines = split_exactly(chunks, ending) if is_exact else split_text(chunks)
        unwind_on_termination()
        place = f"{'standard input' if file == '-' else file}, {'record' if is_exact else 'line'}"
        try:
            problem = _send(producer, LineSender(producer, topic, partitions, form), lines, place)
        finally:
            chunks.close()
            _report(producer, as_json)
    if problem is not None:
        fail(problem)


def _parse_header(text: str) -> tuple[str, bytes]:
    name, equals, value = text.partition("=")
    if not equals or not name.isprintable():
        fail(f"{text!r} is not a header. Write NAME=VALUE, with text for a name.", WRONG_USAGE)
    return name, os.fsencode(value)


def _open(file: str) -> FileIO:
    try:
        return FileIO(0, closefd=False) if file == "-" else FileIO(file)
    except OSError as error:
        fail(f"Cannot read {file!r}: {error.strerror}.", WRONG_USAGE)


def _read(source: FileIO) -> Generator[bytes, None, None]:
    """Whatever has come, so that a slow pipe's lines are not held back."""
    status = os.fstat(source.fileno())
    done = 0
    with ExitStack() as stack:
        show = (
            stack.enter_context(progress("Sending", status.st_size)) if status.st_size > LONG_BYTES else None
        )
        while (chunk := source.read(CHUNK_BYTES)) != b"":
            if chunk is None:
                # Another program that shares the descriptor has made it non-blocking.
                select.select([source], [], [])
                continue
            yield chunk
            done += len(chunk)
            if show is not None:
                show(done)


def _count_partitions(admin: "Admin", producer: "Producer[Any, Any]", topic: str) -> int:
    """A missing topic is created if the broker does that for producers."""
    with suppress(UnknownTopicOrPartition):
        return len(admin.describe_topic(topic).partitions)
    producer._ask_for_topic(topic, CONNECT_SECONDS)
    deadline = time.monotonic() + CREATION_SECONDS
    while time.monotonic() < deadline:
        with suppress(UnknownTopicOrPartition):
            count = len(admin.describe_topic(topic).partitions)
            note(f"The broker has created the topic {topic!r}, with {counted(count, 'partition')}.")
            return count
        time.sleep(0.05)
    return len(find_topic(admin, topic).partitions)


def _send(
    producer: "Producer[Any, Any]", sender: "LineSender", lines: Iterator[list[bytes]], place: str
) -> str | None:
    """Closes the producer, and returns what went wrong."""
    from klamm.ops.lines import BadLine

    problems = []
    try:
        try:
            sender.send_all(lines)
        except (BadLine, BufferFull, OSError) as error:
            reason = str(error).removesuffix(".")
            problems.append(f"{place} {sender.lines_done + 1}: {reason}. Nothing from there on was sent.")
        with suppress(DeliveryFailed):
            producer.flush()
    finally:
        with suppress(DeliveryFailed):
            producer.close(INTERRUPTED_SECONDS)
    if producer._totals.first_error is not None:
        problems.insert(0, str(producer._totals.first_error))
    return " ".join(problems) or None


def _report(producer: "Producer[Any, Any]", as_json: bool) -> None:
    totals = producer._totals
    unanswered = totals.written if producer._settings.options["acks"] == 0 else 0
    acknowledged, maybe_written = totals.written - unanswered, totals.maybe_written + unanswered
    if as_json:
        print_json({"acknowledged": acknowledged, "failed": totals.failed, "maybe_written": maybe_written})
        return
    parts = [f"{counted(acknowledged, 'record')} acknowledged"]
    if unanswered:
        parts.append(f"{unanswered:,} sent with acks=0")
    if totals.failed:
        parts.append(f"{totals.failed:,} failed")
    if totals.maybe_written:
        parts.append(f"of which {totals.maybe_written:,} may have been written")
    note(", ".join(parts) + ".")
