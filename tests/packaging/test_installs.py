"""Each way to install gives a `klamm serve` that works outside the checkout. It takes the network."""

import os
import shutil
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.programs import require_program, run
from tests.support.server import KlammServer
from tests.support.topics import numbered_records, produce, read_topic

pytestmark = pytest.mark.timeout(600)

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of what the package is built from, and a working directory outside it."""
    copy = tmp_path / "checkout"
    shutil.copytree(
        REPOSITORY / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
    )
    for name in ".gitignore", "LICENSE", "README.md", "pyproject.toml", "setup.py":
        shutil.copy(REPOSITORY / name, copy)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for variable in "PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT":
        monkeypatch.setenv(variable, (REPOSITORY / "constraints.txt").as_uri())
    # Optimising takes most of a build, and the other suites run on an optimised one.
    monkeypatch.setenv("MYPYC_OPT_LEVEL", "0")
    return copy


@pytest.fixture
def compiler():
    require_program("cc")


def install(requirement):
    """Install into a new environment that holds nothing else, and return its `klamm`."""
    environment = Path("environment").resolve()
    venv.create(environment, symlinks=True)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        environment,
        "install",
        "--no-compile",
        requirement,
        timeout=500,
    )
    return environment / "bin" / "klamm"


def serve_a_record(klamm):
    """Return the broker's log."""
    records = numbered_records(1)
    with KlammServer(Path("data").resolve(), program=[klamm]) as broker:
        produce(broker, "orders", records, {"compression.type": "zstd"})
        assert read_topic(broker, "orders") == records
        return broker.log


def is_compiled(klamm):
    question = "from klamm.protocol.codec import COMPILED; print(COMPILED)"
    return run(klamm.with_name("python"), "-c", question).stdout == "True\n"


def compile_only_the_codec(checkout):
    """All the modules take a minute, which one test spends."""
    setup = checkout / "setup.py"
    definitions, call = setup.read_text().split("\nsetup(")
    fewer = 'COMPILED_MODULES = {"klamm._compiled": {"protocol": "codec"}}'
    setup.write_text(f"{definitions}\n{fewer}\nsetup({call}")


def append(path, text):
    path.write_text(path.read_text() + text)


def test_a_wheel_built_from_the_source_archive_is_compiled_and_typed(checkout, compiler):
    run(sys.executable, "-m", "build", "--outdir", "dist", checkout, timeout=500)
    shutil.rmtree(checkout)
    [wheel] = Path("dist").glob("*.whl")

    klamm = install(wheel)

    assert is_compiled(klamm)
    assert "uncompiled" not in serve_a_record(klamm)
    with zipfile.ZipFile(wheel) as archive:
        assert "klamm/py.typed" in archive.namelist()
        [entry_points] = [name for name in archive.namelist() if name.endswith("/entry_points.txt")]
        assert b"[pytest11]\nklamm = klamm.testing.plugin" in archive.read(entry_points)
        assert {name.split("/")[0] for name in archive.namelist() if ".dist-info/" not in name} == {"klamm"}


def test_an_install_from_git_is_compiled_despite_a_type_error_in_an_uncompiled_module(checkout, compiler):
    compile_only_the_codec(checkout)
    append(checkout / "src/klamm/errors/__init__.py", '\n_MISTYPED: int = "text"\n')
    git = require_program("git"), "-C", checkout
    run(*git, "init")
    run(*git, "add", ".")
    run(
        *git,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "commit",
        "--no-gpg-sign",
        "-m",
        "Test",
    )

    klamm = install(f"git+{checkout.as_uri()}")
    shutil.rmtree(checkout)

    assert is_compiled(klamm)
    assert "uncompiled" not in serve_a_record(klamm)


def test_without_a_c_compiler_the_install_works_and_the_broker_says_so(checkout, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")

    klamm = install(checkout)

    assert not is_compiled(klamm)
    assert "uncompiled" in serve_a_record(klamm)


def test_with_a_working_compiler_a_compile_error_fails_the_build(checkout, compiler):
    compile_only_the_codec(checkout)
    # Python.h does not use this name, so the compiler is found to work; mypyc's own headers do.
    environment = {**os.environ, "CFLAGS": "-DCPyTagged=@ -Wfatal-errors"}

    build = run(
        sys.executable, "-m", "build", "--wheel", "--no-isolation", checkout, env=environment, check=False
    )

    assert build.returncode != 0
    assert "CPyTagged" in build.stdout + build.stderr
    assert not list(checkout.glob("dist/*.whl"))
