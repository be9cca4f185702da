"""The `klamm` command. Commands parse arguments and print; each imports what it needs only when it runs."""

import os
from functools import partial
from importlib import import_module
from typing import Any, Final

import click

from klamm import __version__
from klamm.cli import completion
from klamm.cli.status import reported
from klamm.cli.text import printable

# Each is a module of this package, loaded only when it is asked for. A group in it is named `app`.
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


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"{__name__}.{cmd_name}")
        command: click.Command = getattr(module, "app", None) or getattr(module, cmd_name)
        for each in (command, *getattr(command, "commands", {}).values()):
            # Without one, a list of commands cuts each summary at the edge of the screen.
            each.short_help = (each.help or "").partition("\n\n")[0]
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            # Click suggests only among the commands that are loaded.
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        # Click would end with status 1 on Ctrl-C or a closed pipe.
        with reported():
            return super().invoke(ctx)


def _set_up_completion(ctx: click.Context, param: click.Parameter, named: str | None) -> None:
    if named is None or ctx.resilient_parsing:
        return
    shell = named or os.path.basename(os.environ.get("SHELL", ""))
    if shell not in completion.SHELLS:
        raise click.BadParameter(f"Name your shell: one of {', '.join(completion.SHELLS)}.")
    if param.name == "show_completion":
        print(completion.script(ctx.command, shell))
    elif shell == "powershell":
        raise click.BadParameter("Add what `klamm --show-completion powershell` prints to your $PROFILE.")
    else:
        print(f"Saved {printable(completion.install(ctx.command, shell))}. It works in each new {shell}.")
    ctx.exit()


_completion_option = partial(
    click.option,
    metavar="[SHELL]",
    is_flag=False,
    flag_value="",
    expose_value=False,
    callback=_set_up_completion,
)


@click.group(cls=_Commands)
@click.version_option(__version__, message="klamm %(version)s", help="Print the version.")
@_completion_option("--install-completion", help="Set up completion for a shell. Default: $SHELL")
@_completion_option("--show-completion", help="Print the script that it would install.")
def app() -> None:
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
    if os.environ.get(completion.VARIABLE) == "bash_complete":
        completion.rejoin_bash_words(os.environ)
    with reported():
        app(prog_name="klamm")
