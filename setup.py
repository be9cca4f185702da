"""Compiles the hot modules with mypyc. Everything else about the package is in pyproject.toml."""

import os
import sys
import tempfile
from distutils.ccompiler import new_compiler
from distutils.sysconfig import customize_compiler, get_python_inc
from pathlib import Path

from setuptools import setup
from setuptools.errors import CompileError

# Only what a profile names: each entry makes every install slower. The groups are built side by side.
COMPILED_MODULES = {
    "klamm._compiled": {
        "client/consumer": "feed iterators reader record",
        "client/producer": "accumulator batch encoding hashes",
        "net": "connection partial_frame",
        "protocol": "codec frames payload",
        "records": "allowance build compact header read validate",
    },
    "klamm.broker._compiled": {
        "broker/api": "dispatch fetch produce screened_session throttling",
        "broker/log": "contents epochs index log producers reading replicated rolling segment transactions",
        "broker/replication": "fetch fetch_sessions isr leader lease partition",
    },
}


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
    groups = {
        name: [f"src/klamm/{package}/{module}.py" for package in group for module in group[package].split()]
        for name, group in COMPILED_MODULES.items()
    }
    return mypycify(
        [*mypy_options, *(path for paths in groups.values() for path in paths)],
        separate=[(paths, name) for name, paths in groups.items()],
        opt_level=os.environ.get("MYPYC_OPT_LEVEL", "3"),
        debug_level="0",
    )


setup(ext_modules=extensions(), options={"build_ext": {"parallel": os.cpu_count()}})
