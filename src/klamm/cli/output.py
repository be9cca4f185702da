"""Prints results, and asks before a change. Every value passes through `printable`."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Final

from klamm.cli.status import WRONG_USAGE, fail
from klamm.cli.text import printable

DRY_RUN: Final = "This was a dry run. Nothing was changed."


def say(line: str = "") -> None:
    print(printable(line))


def note(line: str) -> None:
    """For the person at the terminal, and not for a pipe."""
    print(printable(line), file=sys.stderr)


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Never wraps or cuts, so that a row stays one line for grep and awk."""
    _print_columns([[title.upper() for title in header], *rows])


def print_records(columns: Mapping[str, str], records: Iterable[Mapping[str, object]]) -> None:
    """A table of what `--json` would print. `columns` gives the key for each title."""
    print_table(list(columns), ([record[key] for key in columns.values()] for record in records))


def print_fields(fields: Mapping[str, object]) -> None:
    """One thing's properties, a line each."""
    _print_columns([(name.upper(), value) for name, value in fields.items()])


def _print_columns(rows: Iterable[Sequence[object]]) -> None:
    from rich.cells import cell_len

    lines = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return "-" if value is None or value == "" else printable(str(value))


def confirm(question: str, yes: bool) -> None:
    """Returns only if the user agrees."""
    if yes:
        return
    # What the question is about must be seen first, also through a pager or `tee`.
    sys.stdout.flush()
    if not sys.stdin.isatty():
        fail(f"{question} There is no terminal to ask on, so nothing was changed. Pass --yes.", WRONG_USAGE)
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        fail("Nothing was changed.")


def agreed(show: Callable[[], None], question: str, *, yes: bool, dry_run: bool, as_json: bool) -> bool:
    """Shows a change, and returns whether to make it. `--json` keeps standard output for `report`."""
    if not as_json:
        show()
    elif not (yes or dry_run):
        with redirect_stdout(sys.stderr):
            show()
    if not dry_run:
        confirm(question, yes)
    return not dry_run


def report(as_json: bool, result: Mapping[str, object], done: str, is_applied: bool = True) -> None:
    """The outcome of a change."""
    if as_json:
        print_json({**result, "applied": is_applied})
    else:
        say(done if is_applied else DRY_RUN)


def warn_of(gaps: Iterable[str]) -> None:
    for gap in gaps:
        note(f"klamm: could not get {gap}")


@contextmanager
def progress(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes how much is done. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    # What is printed so far can be read meanwhile.
    sys.stdout.flush()
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(escape(printable(title)), total=total)
        yield lambda done: bars.update(task, completed=done)
