"""What commands have in common: how they are declared, and the options that most of them take."""

import math
from contextlib import suppress
from typing import Annotated, Final, TypeAlias

from typer import Argument, BadParameter, Option, Typer

from klamm.cli.completion import group_names, topic_names

# What the protocol's fields hold.
INT16_MAX: Final = 2**15 - 1
INT32_MAX: Final = 2**31 - 1

Bootstrap: TypeAlias = Annotated[
    str | None,
    Option(
        "-b",
        "--bootstrap-server",
        envvar="KLAMM_BOOTSTRAP_SERVERS",
        metavar="HOST:PORT",
        help="Brokers to ask first, separated by commas. Default: 127.0.0.1:9092",
    ),
]
CommandConfig: TypeAlias = Annotated[
    str | None, Option("--command-config", metavar="FILE", help="A Kafka client properties file.")
]
AsJson: TypeAlias = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Yes: TypeAlias = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
DryRun: TypeAlias = Annotated[bool, Option("--dry-run", help="Show what would change, and stop.")]
# To be completed, these need the command's other parameters to be named `bootstrap` and `command_config`.
TopicName: TypeAlias = Annotated[str, Argument(metavar="TOPIC", autocompletion=topic_names)]
GroupName: TypeAlias = Annotated[str, Argument(metavar="GROUP", autocompletion=group_names)]


def parse_seconds(text: str | float) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    raise BadParameter(f"{text!r} is not a number of seconds above 0.")


def new_app(help: str | None = None) -> Typer:
    """With `help` it is a group of commands, and without it the one command that is added to it."""
    app = Typer(help=help, no_args_is_help=help is not None, add_completion=False, rich_markup_mode=None)
    if help is not None:
        # Without a callback, a group of one command would be taken for that command.
        app.callback()(lambda: None)
    return app
