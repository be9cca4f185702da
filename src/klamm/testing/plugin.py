"""The pytest fixtures. Every pytest run loads this module, so it imports a broker only when one is used."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import pytest

from klamm import testing

if TYPE_CHECKING:
    from klamm.testing import Cluster

_CLUSTER_FIXTURES = ("klamm_broker", "klamm_cluster", "klamm_session_broker")


@pytest.fixture(scope="session")
def klamm_config() -> Mapping[str, object]:
    """Broker settings, by the keys of a server.properties. Override this fixture to give some."""
    return {}


@pytest.fixture
def klamm_broker(klamm_config: Mapping[str, object]) -> Iterator[Cluster]:
    """A fresh klamm.testing.Cluster of one broker."""
    with testing.Cluster(brokers=1, config=klamm_config) as cluster:
        yield cluster


@pytest.fixture
def klamm_cluster(klamm_config: Mapping[str, object]) -> Iterator[Cluster]:
    """A fresh klamm.testing.Cluster of three brokers."""
    with testing.Cluster(brokers=3, config=klamm_config) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def klamm_session_broker(klamm_config: Mapping[str, object]) -> Iterator[Cluster]:
    """One klamm.testing.Cluster of one broker for this pytest process. Faults end with their test."""
    with testing.Cluster(brokers=1, config=klamm_config) as cluster:
        yield cluster


@pytest.fixture
def klamm_topic(request: pytest.FixtureRequest, klamm_session_broker: Cluster) -> str:
    """The name of a new topic on klamm_session_broker."""
    words = re.sub(r"[^A-Za-z0-9]+", "-", request.node.name)
    name = f"{words[:60].strip('-')}-{os.urandom(4).hex()}"
    klamm_session_broker.create_topic(name)
    return name


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Here rather than in a fixture's teardown, so that the test fails, where it would pass with an error."""
    __tracebackhide__ = True
    yield
    if unfired := [fault for cluster in _clusters_of(item).values() for fault in cluster.unfired_faults()]:
        pytest.fail(
            f"No request met {', '.join(unfired)}, so the test did not test it. "
            "Check the API's name, or call clear_faults() if that is as meant.",
            pytrace=False,
        )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    """The clients in other fixtures should close in peace, and the next test start without faults."""
    for cluster in _clusters_of(item).values():
        from klamm.errors import KlammError

        # The test may have closed it.
        with suppress(KlammError):
            cluster.clear_faults()


def _clusters_of(item: pytest.Item) -> dict[str, Cluster]:
    arguments = getattr(item, "funcargs", None) or {}
    # A project may have fixtures of its own under these names.
    found = {name: arguments[name] for name in _CLUSTER_FIXTURES if name in arguments}
    return {name: value for name, value in found.items() if isinstance(value, testing.Cluster)}
