"""Compiles the hot modules with mypyc. Everything else about the package is in pyproject.toml."""

import os
import sys
import tempfile
from distutils.ccompiler import new_compiler
from distutils.sysconfig import customize_compiler, get_python_inc
from pathlib import Path

from setuptools import setup
from setuptools.errors import CompileError

# Only what a profile names: each entry makes every install slower.
COMPILED_MODULES = [
    "src/klamm/client/consumer/feed.py",
    "src/klamm/client/consumer/iterators.py",
    "src/klamm/client/consumer/reader.py",
    "src/klamm/client/consumer/record.py",
    "src/klamm/client/producer/accumulator.py",
    "src/klamm/client/producer/batch.py",
    "src/klamm/client/producer/encoding.py",
    "src/klamm/client/producer/hashes.py",
    "src/klamm/protocol/codec.py",
    "src/klamm/protocol/frames.py",
    "src/klamm/protocol/payload.py",
    "src/klamm/records/allowance.py",
    "src/klamm/records/build.py",
    "src/klamm/records/compact.py",
    "src/klamm/records/header.py",
    "src/klamm/records/read.py",
    "src/klamm/records/validate.py",
]


def can_compile_extensions():
    """Ask beforehand, so that a missing compiler is forgiven and an error in our own code is not."""
    compiler = new_compiler()
    customize_compiler(compiler)
    with tempfile.TemporaryDirectory() as directory:
        probe = Path(directory, "probe.c")
        probe.write_text("#include <Python.h>\n")
        try:
            compiler.compile([str(probe)], output_dir=directory, include_dirs=[get_python_inc()])
        except CompileError:
            return False
    return True


def extensions():
    # Metadata and source archives need no C, and an editable install would leave
    # extension modules in src/, where they hide every later edit.
    if "bdist_wheel" not in sys.argv:
        return []
    if not can_compile_extensions():
        print("Found no C compiler with Python's headers: Klamm will run uncompiled.", file=sys.stderr)
        return []

    from mypyc.build import mypycify

    # Strict checking of the whole package is for `make lint`. Here only the compiled modules count.
    mypy_options = ["--config-file=", "--follow-imports=silent"]
    return mypycify(
        [*mypy_options, *COMPILED_MODULES],
        opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
        group_name="klamm._compiled",
    )


setup(ext_modules=extensions())
