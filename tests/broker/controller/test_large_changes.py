"""A failover that does not fit one entry of the metadata log takes several, and stops no broker."""

import pytest

from klamm.broker.metadata import log, membership


@pytest.fixture
def crowded(scene, monkeypatch):
    """An entry has room for a few partitions only, as if each had very many replicas."""
    scene.create(*[[1, 2, 3]] * 30, name="wide")
    for module in (log, membership):
        monkeypatch.setattr(module, "MAX_ENTRY_BYTES", 400)
    return scene


def states(scene):
    return scene.image.topics["wide"].partitions


def test_elections_and_isr_changes_are_split_by_their_size(crowded):
    crowded[1].crash()
    crowded.wait_until(lambda: all(state.leader == 2 for state in states(crowded)))
    crowded.restart(1)
    crowded.settle()
    crowded.wait_until(lambda: all(state.leader == 1 for state in states(crowded)), 400)
