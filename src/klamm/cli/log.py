"""`klamm log`: looks into the files of a log, Klamm's or Kafka's, and changes none."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Final

import click
from click import Group, IntRange, argument, option

from klamm.cli.arguments import json_option
from klamm.cli.output import note, print_json, progress, say
from klamm.cli.status import FAILURE, WRONG_USAGE, fail
from klamm.cli.streams import printable_json, prints_to_terminal
from klamm.ops.wording import counted

if TYPE_CHECKING:
    from klamm.ops.dumping import Item

# What a file is, by a suffix that others may follow, as in `.log.deleted`. `.cut` is part of a segment.
KINDS: Final = (".log", ".index", ".timeindex", ".txnindex", ".cut")
# Bounds memory and output for a disk that is damaged all over. The rest are counted.
MAX_FINDINGS: Final = 1000
REMEDIES: Final = {
    "damage": "For damage: copy the partition again from a sound replica, or have consumers seek past it.",
    "incomplete": "An incomplete last batch is what a crash leaves. The broker cuts it off when it starts.",
    "index": "For an index: stop the broker and delete the segment's index files. It builds new ones.",
}

app = Group("log", help="Look into a log's files, with no broker. They may be Klamm's or Kafka's.")


@app.command()
@argument(
    "path",
    type=click.Path(readable=False, path_type=Path),
    help="A partition's directory, a segment or an index.",
)
@option("--records", is_flag=True, help="Print the records too.")
@option(
    "--from",
    "start",
    metavar="OFFSET",
    type=IntRange(0),
    default=0,
    show_default=True,
    help="Leave out what is before.",
)
@option("--json", "as_json", is_flag=True, help="Print each line as JSON.")
def dump(path: Path, records: bool, start: int, as_json: bool) -> None:
    """Print a line for each batch, or for each entry of an index.

    \b
    Examples:
      klamm log dump klamm-data/orders-0 --records --from 1200
      klamm log dump klamm-data/orders-0/00000000000000000000.timeindex
    """
    from msgspec.json import encode

    is_terminal, is_damaged = prints_to_terminal(), False
    for item in _items(path, records, start):
        is_damaged |= item["type"] == "damage"
        if as_json:
            line = encode(item) + b"\n"
            sys.stdout.buffer.write(printable_json(line) if is_terminal else line)
            continue
        kind = item.pop("type")
        fields = (
            f"{name}={encode(value).decode()}" for name, value in item.items() if _is_shown(name, value)
        )
        say(" ".join(["  " + kind if kind in ("record", "marker") else kind, *fields]))
    if is_damaged:
        fail("Some bytes could not be read. See the lines about damage.")


def _is_shown(name: str, value: object) -> bool:
    """A batch's line leaves out what the batch does not have."""
    if name in ("producer_id", "producer_epoch", "base_sequence"):
        return value != -1
    return name == "value" or not (value is None or value is False or value == [])


def _items(path: Path, with_records: bool, start: int) -> "Iterator[Item]":
    from klamm.ops.dumping import dump_index, dump_segment
    from klamm.ops.segments import LAYOUTS, base_offset, files_named

    files = [path]
    if _is_directory(path):
        files = files_named(path, ".log")
        if not files:
            fail(
                f"{str(path)!r} has no segments. Give a partition's directory, or a file in it.", WRONG_USAGE
            )
        while len(files) > 1 and base_offset(files[1]) <= start:
            del files[0]
    for file in files:
        kind = _kind_of(file)
        yield {"type": "file", "path": _as_unicode(file)}
        yield from (
            dump_index(file, kind, start) if kind in LAYOUTS else dump_segment(file, with_records, start)
        )


@app.command()
@argument(
    "path",
    type=click.Path(readable=False, path_type=Path),
    help="A data directory, a partition's, or a segment.",
)
@json_option
def verify(path: Path, as_json: bool) -> None:
    """Check every batch, record and index entry, and fail if any is damaged.

    \b
    Examples:
      klamm log verify klamm-data
      klamm log verify /var/lib/kafka/orders-0 --json
    """
    from dataclasses import asdict

    from klamm.ops.segments import LAYOUTS, files_named, partition_directories
    from klamm.ops.verifying import Counts, Finding, verify_partition

    if _is_directory(path):
        directories, only = list(partition_directories(path)), None
        if not directories:
            fail(f"There are no segments in or below {str(path)!r}.", WRONG_USAGE)
        segments = [segment for directory in directories for segment in files_named(directory, ".log")]
    else:
        directories, only = [path.parent], path.with_suffix(".log") if _kind_of(path) in LAYOUTS else path
        segments = [only]
    counts, faults, kinds = Counts(), 0, set()
    findings: list[Finding] = []
    with progress("Verifying", sum(each.stat().st_size for each in segments if each.exists())) as show:
        for directory in directories:
            for finding in verify_partition(directory, counts, show, only):
                kinds.add(finding.kind)
                faults += finding.kind != "note"
                # Notes do not crowd out faults.
                if (len(findings) if finding.kind == "note" else faults - 1) < MAX_FINDINGS:
                    findings.append(finding)
    if as_json:
        listed = [finding._asdict() | {"file": _as_unicode(finding.file)} for finding in findings]
        print_json({"partitions": len(directories), **asdict(counts), "faults": faults, "findings": listed})
    else:
        for kind, file, position, message in findings:
            say(f"{kind}: {file}{'' if position is None else f', byte {position}'}: {message}")
        say(
            f"{counted(len(directories), 'partition')}, {counted(counts.segments, 'segment')}, "
            f"{counted(counts.records, 'record')}, {counted(counts.size_bytes, 'byte')}: "
            f"{counted(faults, 'fault') if faults else 'no faults'}."
        )
        sys.stdout.flush()
        for found in sorted(kinds & REMEDIES.keys()):
            note(REMEDIES[found])
    if faults:
        raise SystemExit(FAILURE)


def _is_directory(path: Path) -> bool:
    if not path.is_dir() and not path.is_file():
        fail(f"There is no file or directory {str(path)!r}.", WRONG_USAGE)
    return path.is_dir()


def _kind_of(file: Path) -> str:
    kinds = [suffix for suffix in file.suffixes if suffix in KINDS]
    if not kinds:
        fail(f"{str(file)!r} is no segment or index: it is none of {', '.join(KINDS)}.", WRONG_USAGE)
    return kinds[0]


def _as_unicode(path: Path) -> str:
    return bytes(path).decode(errors="backslashreplace")
