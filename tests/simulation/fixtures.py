"""Fixtures for the suites that script a simulated cluster. Their conftest.py imports these."""

from contextlib import ExitStack

import pytest

from tests.simulation.scene import Scene


@pytest.fixture
def new_scene():
    """`new_scene(size, **settings)` starts a cluster. Its trace is shown if the test fails."""
    with ExitStack() as stack:

        def start(*arguments, **options):
            scene = stack.enter_context(Scene(*arguments, **options))
            stack.callback(lambda: print(*scene.trace.lines, sep="\n"))
            scene.start()
            return scene

        yield start


@pytest.fixture
def scene(new_scene):
    """Three brokers, and a topic on all of them that broker 1 leads and that needs two in sync."""
    scene = new_scene()
    scene.create([1, 2, 3])
    return scene
