"""The lines of `surface.txt` for commands, their flags and config keys."""

import click

from klamm.broker.config.foreign import KAFKA_KEYS
from klamm.broker.config.loading import HONOURED_KEYS
from klamm.broker.config.topic import TOPIC_SETTINGS
from klamm.cli import app


def command_lines(path="command klamm", command=app):
    """A command's first line has what it insists on, which later ones may not add to."""
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    options = [each for each in command.params if isinstance(each, click.Option)]
    required = [each.opts[-1] if each in options else "ARGUMENT" for each in command.params if each.required]
    yield " ".join([path, *sorted(required, reverse=True)])
    if taken := [f"{n}{'...' * (each.nargs < 0)}" for n, each in enumerate(arguments, 1)]:
        yield f"{path} arguments: {' '.join(taken)}"
    if flags := [flag for each in options for flag in _flags(each)]:
        yield f"{path} flags: {' '.join(sorted(flags))}"
    for each in options:
        if isinstance(each.type, click.Choice):
            yield f"{path} choices of {each.opts[-1]}: {' '.join(sorted(each.type.choices))}"
        if each.envvar:
            yield f"variable {each.envvar}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(f"{path} {name}", command.get_command(context, name))


def _flags(option):
    """One that takes a value ends in =, and is there again with ... if it may be repeated."""
    for name in option.opts + option.secondary_opts:
        yield name if option.is_flag else f"{name}="
        if option.multiple:
            yield f"{name}=..."


def config_lines():
    yield from (f"topic key {key}" for key in TOPIC_SETTINGS)
    # A key that is only ignored must not come to be taken for a misspelt one.
    yield from (f"broker key {key}: known" for key in KAFKA_KEYS if key not in HONOURED_KEYS)
    yield from (f"broker key {key}: honoured known" for key in HONOURED_KEYS)
