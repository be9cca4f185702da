"""A real cluster inside a test, with faults and a clock that the test controls."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from klamm.testing.cluster import Cluster

__all__ = ["Cluster"]

if not TYPE_CHECKING:

    def __getattr__(name):
        # Every pytest run imports this package for its plugin, and most have no use for a broker.
        if name != "Cluster":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from klamm.testing.cluster import Cluster

        return Cluster
