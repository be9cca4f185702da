"""The options and arguments that most commands take."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, TypeVar

import click
from click import BadParameter, argument, option

from klamm.cli.completion import group_names, topic_names
from klamm.cli.status import WRONG_USAGE, fail

FunctionT = TypeVar("FunctionT", bound=Callable[..., None])

SERVERS_VARIABLE: Final = "KLAMM_BOOTSTRAP_SERVERS"
# A shell completes it. The command says itself what is wrong with the file.
ANY_PATH: Final = click.Path(readable=False)
# What the protocol's fields hold.
INT16_MAX: Final = 2**15 - 1
INT32_MAX: Final = 2**31 - 1


def together(*options: Callable[[Any], Any]) -> Callable[[FunctionT], FunctionT]:
    """One decorator for several options, which --help lists in this order."""

    def decorate(function: FunctionT) -> FunctionT:
        for each in reversed(options):
            function = each(function)
        return function

    return decorate


# They pass `bootstrap` and `command_config`, from which a `Target` is made.
connection_options = together(
    option(
        "-b",
        "--bootstrap-server",
        "bootstrap",
        metavar="HOST:PORT",
        envvar=SERVERS_VARIABLE,
        show_envvar=True,
        help="Brokers to ask first, separated by commas. Default: 127.0.0.1:9092",
    ),
    option("--command-config", metavar="FILE", type=ANY_PATH, help="A Kafka client properties file."),
)
json_option = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes_option = option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = option("--dry-run", is_flag=True, help="Show what would change, and stop.")
topic_argument = argument("topic", shell_complete=topic_names)
group_argument = argument("group_id", metavar="GROUP", shell_complete=group_names)


def parse_seconds(text: str | float) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    raise BadParameter(f"{text!r} is not a number of seconds above 0.")


def parse_partitions(text: str) -> tuple[str, list[int] | None]:
    """TOPIC[:P,...]"""
    if not (match := re.fullmatch("([^:]+)(?::([0-9]{1,10}(?:,[0-9]{1,10})*))?", text)):
        fail(f"--topic takes a name, or one with partitions as in orders:0,1, and not {text!r}.", WRONG_USAGE)
    return match[1], [int(index) for index in match[2].split(",")] if match[2] else None


def at_most_one(given: dict[str, object]) -> None:
    """Of flags and their values, where None, () and False mean that the flag is absent."""
    flags = [flag for flag, value in given.items() if value not in (None, ()) and value is not False]
    if len(flags) > 1:
        fail(f"{flags[0]} and {flags[1]} do not go together. Pass one of them.", WRONG_USAGE)
