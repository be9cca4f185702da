"""How a command ends: its exit status, and one line that says why."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, NoReturn

from klamm.cli.text import printable

FAILURE: Final = 1
WRONG_USAGE: Final = 2


def fail(reason: object, status: int = FAILURE) -> NoReturn:
    print(f"klamm: {printable(str(reason))}", file=sys.stderr)
    raise SystemExit(status)


@contextmanager
def reported() -> Iterator[None]:
    """Commands let Klamm's errors rise to here."""
    from klamm.errors import ConfigError, KlammError

    try:
        yield
    except ConfigError as error:
        fail(error, WRONG_USAGE)
    except KlammError as error:
        fail(error)
