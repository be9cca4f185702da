"""The options and arguments that most commands take."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Final, TypeVar

import click
from click import BadParameter, argument, option

from klamm.cli.completion import group_names, topic_names

FunctionT = TypeVar("FunctionT", bound=Callable[..., None])

# A shell completes it. The command says itself what is wrong with the file.
ANY_PATH: Final = click.Path(readable=False)
# What the protocol's fields hold.
INT16_MAX: Final = 2**15 - 1
INT32_MAX: Final = 2**31 - 1

_bootstrap_option = option(
    "-b",
    "--bootstrap-server",
    "bootstrap",
    metavar="HOST:PORT",
    envvar="KLAMM_BOOTSTRAP_SERVERS",
    show_envvar=True,
    help="Brokers to ask first, separated by commas. Default: 127.0.0.1:9092",
)
_command_config_option = option(
    "--command-config", metavar="FILE", type=ANY_PATH, help="A Kafka client properties file."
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


def connection_options(function: FunctionT) -> FunctionT:
    """Passes `bootstrap` and `command_config`, from which a `Target` is made."""
    return _bootstrap_option(_command_config_option(function))
