"""The options of the commands that move replicas, apart from `moving` so that help is quick to load."""

from typing import Annotated, Final, TypeAlias

from typer import BadParameter, Option

# Less than half of a gigabit link.
DEFAULT_THROTTLE: Final = 50_000_000
NO_THROTTLE: Final = -1


def _check_throttle(rate: int) -> int:
    if rate != NO_THROTTLE and not 0 < rate < 2**63:
        raise BadParameter(f"Give a number of bytes a second, or {NO_THROTTLE} for no limit.")
    return rate


Throttle: TypeAlias = Annotated[
    int,
    Option(
        metavar="BYTES",
        callback=_check_throttle,
        help=f"How much each broker may send, and receive, in a second. {NO_THROTTLE} is no limit.",
    ),
]
NoWait: TypeAlias = Annotated[bool, Option("--no-wait", help="Start the moves, and leave them running.")]
