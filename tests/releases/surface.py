"""The public surface as lines of text, and which changes to them a program would survive.

`surface.txt` lists what has been promised. A line `NAME(PARAMETERS)` may gain optional parameters, a line
`NAME: WORD WORD` may gain words, and any other stays as it is. After adding something public, run

    python -m tests.releases.surface

which brings the listing up to date, unless that would break a promise.
"""

import ast
import re
import sys
import tempfile
from pathlib import Path

from tests.releases.declared_names import command_lines, config_lines
from tests.releases.python_names import python_lines
from tests.releases.served_names import served_lines

LISTING = Path(__file__).with_name("surface.txt")


def listed_lines():
    return LISTING.read_text().splitlines()


def present_lines(directory):
    return sorted({*python_lines(), *command_lines(), *config_lines(), *served_lines(directory)})


def breaches(promised, present):
    """A description of each promised line that the present ones do not honour."""
    by_name = {_name(line): line for line in present}
    found = []
    for line in promised:
        now = by_name.get(_name(line))
        if now is None or not honours(now, line):
            found.append(f"promised: {line}\n     now: {now or 'gone'}")
    return found


def honours(now, promised):
    name = _name(promised)
    now, promised = now.removeprefix(name), promised.removeprefix(name)
    if now.startswith("(") and promised.startswith("("):
        return _takes_every_call(_parameters(now), _parameters(promised))
    return set(promised.split()) <= set(now.split())


def _name(line):
    return re.split(r"\(|: ", line)[0]


def _parameters(signature):
    return ast.parse(f"def f{signature}: pass").body[0].args


def _takes_every_call(now, promised):
    before, after = _defaults(promised), _defaults(now)
    places = [each.arg for each in promised.posonlyargs + promised.args]
    return (
        [each.arg for each in now.posonlyargs + now.args][: len(places)] == places
        and len(now.posonlyargs) <= len(promised.posonlyargs)
        and all(name in after and default in (None, after[name]) for name, default in before.items())
        and all(name in before for name, default in after.items() if default is None)
        and (now.vararg or not promised.vararg)
        and (now.kwarg or not promised.kwarg)
    )


def _defaults(parameters):
    """The text of each parameter's default, or None if it is required."""
    positional = parameters.posonlyargs + parameters.args
    defaults = [None] * (len(positional) - len(parameters.defaults)) + parameters.defaults
    pairs = zip(positional + parameters.kwonlyargs, defaults + parameters.kw_defaults, strict=True)
    return {each.arg: default and ast.unparse(default) for each, default in pairs}


def main():
    with tempfile.TemporaryDirectory() as directory:
        present = present_lines(Path(directory))
    if broken := breaches(listed_lines(), present):
        sys.exit("\n".join(broken))
    LISTING.write_text("".join(f"{line}\n" for line in present))


if __name__ == "__main__":
    main()
