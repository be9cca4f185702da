"""What the commands that move records share: delimiters, codecs, raw output, and the process's set-up."""

import atexit
import gc
import json
import os
import re
import select
import signal
import sys
from typing import Final, NoReturn

from click import Choice, option

from klamm.cli.status import WRONG_USAGE, fail
from klamm.cli.text import printable

compression_option = option(
    "--compression",
    type=Choice(["none", "gzip", "snappy", "lz4", "zstd"]),
    help="How to compress batches. Default: none",
)

# A client properties file may name those of the application that it was written for.
RAW_PRODUCER: Final = {"key_serializer": None, "value_serializer": None}
RAW_CONSUMER: Final = {"key_deserializer": None, "value_deserializer": None}

_ESCAPES: Final = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"0": b"\0", b"\\": b"\\"}


def unescape(text: str) -> bytes:
    r"""An argument's bytes, with \n, \r, \t, \0, \\ and \xNN read as in C."""
    return re.sub(
        rb"\\(?:([nrt0\\])|x([0-9a-fA-F]{2}))",
        lambda match: _ESCAPES[match[1]] if match[1] else bytes([int(match[2], 16)]),
        os.fsencode(text),
    )


def prints_to_terminal() -> bool:
    """Ends the command if standard output is closed: its descriptor could by now be a socket's."""
    if sys.__stdout__ is None:
        fail("Standard output is closed. To drop the output, send it to /dev/null.", WRONG_USAGE)
    return sys.stdout.isatty()


def as_text(data: bytes) -> str:
    return printable(data.decode(errors="backslashreplace"))


def printable_json(lines: bytes) -> bytes:
    """The same JSON Lines, with what would act on a terminal in JSON's own escapes."""
    return "".join(
        c if c == "\n" or c.isprintable() else json.dumps(c)[1:-1] for c in lines.decode()
    ).encode()


def write_out(data: bytes) -> None:
    """With no buffer in between: once this returns, the bytes have left the process."""
    descriptor, rest = sys.stdout.fileno(), memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            # Another program that shares the descriptor has made it non-blocking.
            select.select([], [descriptor], [])


def tune_for_bulk() -> None:
    """For a process that is about to make and drop millions of small objects, and thousands of batches."""
    # The collection at exit would look at every module, only to free memory that is about to go anyway.
    atexit.register(gc.freeze)
    gc.set_threshold(50_000)
    # Once it has seen a block this large freed, glibc keeps smaller ones, and their pages need no new faults.
    bytes(16 * 1024 * 1024)


def unwind_on_termination() -> None:
    """Have SIGTERM and SIGHUP run the command's cleaning up, as Ctrl-C does. `nohup` keeps its effect."""

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, leave)
