"""The `klamm` command. Commands parse arguments and print; each imports what it needs only when it runs."""

import os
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
        for each in (command, *getattr(command, "commands", {}).values()):
            # Without one, a list of commands cuts each summary at the edge of the screen.
            each.short_help = (each.help or "").partition("\n\n")[0]
        return command

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        # Typer would suggest only among the commands that are loaded.
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            for nearest in get_close_matches(args[0], COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest!r}?")
        return super().resolve_command(ctx, args)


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
    """Kafka in Python. Each command has --help, and those with -b work on any Kafka.

    \b
    Examples:
      klamm serve
      klamm topic create orders --partitions 3
      echo paid | klamm produce orders
      klamm consume orders --from earliest
      klamm doctor -b kafka-1:9092
    """


def main() -> None:
    if os.environ.get("_KLAMM_COMPLETE") == "complete_bash":
        from klamm.cli.completion import rejoin_bash_words

        rejoin_bash_words(os.environ)
    with reported():
        app(prog_name="klamm")
