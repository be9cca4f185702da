"""The options of the commands that move replicas, apart from `moving` so that help is quick to load."""

from typing import Final

import click
from click import BadParameter, option

# Less than half of a gigabit link.
DEFAULT_THROTTLE: Final = 50_000_000
NO_THROTTLE: Final = -1


def _check_throttle(ctx: click.Context, param: click.Parameter, rate: int) -> int:
    if rate != NO_THROTTLE and not 0 < rate < 2**63:
        raise BadParameter(f"Give a number of bytes a second, or {NO_THROTTLE} for no limit.")
    return rate


throttle_option = option(
    "--throttle",
    metavar="BYTES",
    type=int,
    default=DEFAULT_THROTTLE,
    show_default=True,
    callback=_check_throttle,
    help=f"How much each broker may send, and receive, in a second. {NO_THROTTLE} is no limit.",
)
no_wait_option = option("--no-wait", is_flag=True, help="Start the moves, and leave them running.")
