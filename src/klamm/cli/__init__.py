"""The `klamm` command. Commands parse arguments and print; each imports what it needs only when it runs."""

from importlib import import_module
from typing import Annotated, Any, Final

import typer
from typer.core import TyperGroup

from klamm import __version__
from klamm.cli.status import reported

# Each is a module of this package, whose `app` is loaded only when it is asked for.
COMMANDS: Final = (
    "serve",
    "produce",
    "consume",
    "topic",
    "group",
    "cluster",
    "reassign",
    "transaction",
    "user",
    "acl",
    "quota",
    "log",
    "store",
    "doctor",
    "bench",
)


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        command = typer.main.get_command(import_module(f"{__name__}.{cmd_name}").app)
        command.name = cmd_name
        return command


# Plain help and errors: rich would take longer to import than the broker takes to start.
app = typer.Typer(cls=_Commands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"klamm {__version__}")
        raise typer.Exit


@app.callback()
def _klamm(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Kafka in Python."""


def main() -> None:
    with reported():
        app(prog_name="klamm")
