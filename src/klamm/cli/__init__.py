"""The `klamm` command. Commands parse arguments and print; each imports what it needs only when it runs."""

from typing import Annotated

import typer

from klamm import __version__
from klamm.cli.serve import serve
from klamm.cli.store import store

# Plain help and errors: rich would take longer to import than the broker takes to start.
app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(serve)
app.add_typer(store, name="store")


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
    app(prog_name="klamm")
