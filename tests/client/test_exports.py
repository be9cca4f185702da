"""The package's lazy exports."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import klamm


@pytest.mark.parametrize("name", klamm.__all__)
def test_every_public_name_can_be_imported(name):
    assert getattr(klamm, name) is not None
    assert name in dir(klamm)


def test_type_checkers_see_the_same_names_as_the_interpreter():
    imports = [
        n for n in ast.walk(ast.parse(Path(klamm.__file__).read_text())) if isinstance(n, ast.ImportFrom)
    ]
    typed = {alias.name for node in imports if node.module.startswith("klamm") for alias in node.names}
    assert typed == set(klamm._HOMES) == set(klamm.__all__) - {"__version__"}


def test_importing_the_package_loads_nothing_else_of_it():
    code = "import sys, klamm; print([name for name in sys.modules if name.startswith('klamm.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
