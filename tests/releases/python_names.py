"""The lines of `surface.txt` for `klamm`, `klamm.errors` and `klamm.testing`."""

import ast
import dis
import inspect
import runpy
import sys
from pathlib import Path
from typing import get_args

import klamm
from klamm.testing import plugin

PROTOCOLS = {
    *("__enter__", "__exit__", "__aenter__", "__aexit__"),
    *("__iter__", "__next__", "__aiter__", "__anext__", "__await__", "__call__"),
}


def python_lines():
    # pytest adds names that begin with "@" to the modules of a plugin's package.
    errors = [name for name in dir(klamm.errors) if name[0].isalpha()]
    for module, names in [
        (klamm, klamm.__all__),
        (klamm.errors, errors),
        (klamm.testing, klamm.testing.__all__),
    ]:
        for name in names:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if not inspect.isclass(value):
                yield from _member(path, value)
            elif issubclass(value, Exception):
                yield from _error(path, value)
            else:
                yield from _class(path, _uncompiled(value))
    yield from (f"fixture {name}" for name in vars(plugin) if name.startswith("klamm_"))


def _uncompiled(cls):
    """Compiling hides a class's signatures, so it is built again from the source beside it."""
    if sys.modules[cls.__module__].__file__.endswith(".py"):
        return cls
    source = Path(klamm.__file__).parents[1].joinpath(*cls.__module__.split(".")).with_suffix(".py")
    return runpy.run_path(str(source), run_name=f"{cls.__module__}_source")[cls.__name__]


def _error(path, cls):
    """What catches it, and what it carries. Only Klamm raises these, so their arguments are left out."""
    bases = sorted(base.__name__ for base in cls.__mro__[1:-3] if not base.__name__.startswith("_"))
    yield f"{path}: {' '.join(bases)}".removesuffix(": ")
    yield from (f"{path}.{name} = {vars(cls)[name]!r}" for name in ("code", "name") if name in vars(cls))
    members = {*vars(cls), *_assigned_by_constructors(cls)} - {"code", "name"}
    yield from (f"{path}.{name}" for name in members if not name.startswith("_"))


def _class(path, cls):
    # Only a producer makes a Delivery.
    yield from [path] if cls.__name__ == "Delivery" else _member(path, cls)
    if issubclass(cls, tuple):
        # A program unpacks these, so they cannot grow either.
        yield f"{path} unpacks to {', '.join(cls._fields)}"
    members = {name for base in _own_bases(cls) for name in vars(base)} | _assigned_by_constructors(cls)
    for name in members:
        if not name.startswith("_") or name in PROTOCOLS:
            yield from _member(f"{path}.{name}", getattr(cls, name, None))
    if options := inspect.signature(cls).parameters.get("options"):
        [declared] = get_args(options.annotation)
        yield f"{path} options: {' '.join(sorted(declared.__annotations__))}"


def _own_bases(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("klamm")]


def _assigned_by_constructors(cls):
    constructors = [vars(base)["__init__"] for base in _own_bases(cls) if "__init__" in vars(base)]
    steps = [step for each in constructors for step in dis.get_instructions(each)]
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}


def _member(path, value):
    if not callable(value) or path.rpartition(".")[2] in PROTOCOLS - {"__call__"}:
        yield path
        return
    parameters = [
        each.replace(annotation=each.empty, default=_literal(each.default))
        for each in inspect.signature(value).parameters.values()
        if each.name != "self"
    ]
    awaited = " awaited" if inspect.iscoroutinefunction(value) else ""
    yield f"{path}{awaited}{inspect.Signature(parameters)}"


def _literal(default):
    if default is not inspect.Parameter.empty:
        try:
            ast.literal_eval(repr(default))
        except (SyntaxError, ValueError):
            return ...
    return default
