"""How a command ends: its exit status, and one line that says why."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, NoReturn

from klamm.cli.text import printable

FAILURE: Final = 1
WRONG_USAGE: Final = 2
# Only `klamm doctor` ends so.
FINDING: Final = 3
# What a shell reports of a program that these signals ended.
INTERRUPTED: Final = 128 + signal.SIGINT
PIPE_CLOSED: Final = 128 + signal.SIGPIPE


def fail(reason: object, status: int = FAILURE) -> NoReturn:
    print(f"klamm: {printable(str(reason))}", file=sys.stderr)
    raise SystemExit(status)


@contextmanager
def reported() -> Iterator[None]:
    """Commands let Klamm's errors, a closed pipe and Ctrl-C rise to here."""
    from klamm.errors import ConfigError, KlammError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _flushed():
            yield
    except ConfigError as error:
        fail(error, WRONG_USAGE)
    except KlammError as error:
        fail(error)
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
    except UnicodeEncodeError as error:
        fail(f"{error.object!r} is not UTF-8, which Kafka's names must be.", WRONG_USAGE)
    except BrokenPipeError:
        raise SystemExit(PIPE_CLOSED) from None
    except OSError as error:
        fail(error)


@contextmanager
def _flushed() -> Iterator[None]:
    """Left to the interpreter's exit, a write that fails would be reported as an ignored exception."""
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise
