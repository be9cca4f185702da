"""The pytest fixtures. Every pytest run loads this module, so it imports a broker only when one is used."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import pytest

from klamm import testing

if TYPE_CHECKING:
    from klamm.testing import Cluster

# The clusters that the fixtures have open.
_OPEN = pytest.StashKey[list["Cluster"]]()


@pytest.fixture(scope="session")
def klamm_config() -> Mapping[str, object]:
    """Broker settings, by the keys of a server.properties. Override this fixture to give some."""
    return {}


@pytest.fixture
def klamm_broker(pytestconfig: pytest.Config, klamm_config: Mapping[str, object]) -> Iterator[Cluster]:
    """A fresh klamm.testing.Cluster of one broker."""
    yield from _run_cluster(pytestconfig, 1, klamm_config)


@pytest.fixture
def klamm_cluster(pytestconfig: pytest.Config, klamm_config: Mapping[str, object]) -> Iterator[Cluster]:
    """A fresh klamm.testing.Cluster of three brokers."""
    yield from _run_cluster(pytestconfig, 3, klamm_config)


@pytest.fixture(scope="session")
def klamm_session_broker(
    pytestconfig: pytest.Config, klamm_config: Mapping[str, object]
) -> Iterator[Cluster]:
    """One klamm.testing.Cluster of one broker for this pytest process. Faults end with their test."""
    yield from _run_cluster(pytestconfig, 1, klamm_config)


@pytest.fixture
def klamm_topic(request: pytest.FixtureRequest, klamm_session_broker: Cluster) -> str:
    """The name of a new topic on klamm_session_broker."""
    words = re.sub(r"[^A-Za-z0-9]+", "-", request.node.name)
    name = f"{words[:60].strip('-')}-{os.urandom(4).hex()}"
    klamm_session_broker.create_topic(name)
    return name


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Runs after a test that passed. From a fixture's teardown it would count as passed, with an error."""
    __tracebackhide__ = True
    if unfired := [
        fault for cluster in item.config.stash.get(_OPEN, []) for fault in cluster.unfired_faults()
    ]:
        pytest.fail(
            f"No request met {', '.join(unfired)}, so the test did not test it. "
            "Check the API's name, or call clear_faults() if that is as meant.",
            pytrace=False,
        )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    """The clients in other fixtures should close in peace, and the next test start without faults."""
    for cluster in item.config.stash.get(_OPEN, []):
        from klamm.errors import KlammError

        # The test may have closed it.
        with suppress(KlammError):
            cluster.clear_faults()


def _run_cluster(
    pytestconfig: pytest.Config, brokers: int, config: Mapping[str, object]
) -> Iterator[Cluster]:
    clusters = pytestconfig.stash.setdefault(_OPEN, [])
    with testing.Cluster(brokers, config=config) as cluster:
        clusters.append(cluster)
        yield cluster
        clusters.remove(cluster)
