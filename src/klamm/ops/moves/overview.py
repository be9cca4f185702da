"""What each broker is and holds."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from klamm.client.admin.admin import Admin
from klamm.errors import KlammError
from klamm.ops.moves.cordons import is_cordoned
from klamm.ops.moves.layout import Layout, replica_sizes


@dataclass(frozen=True, slots=True)
class BrokerSummary:
    """What only the broker itself could say is None if it does not."""

    node_id: int
    host: str | None
    port: int | None
    rack: str | None
    is_up: bool
    is_drained: bool | None
    replicas: int
    leaders: int
    preferred_leaders: int
    size_bytes: int | None


def summarise_brokers(admin: Admin, layout: Layout) -> list[BrokerSummary]:
    states = layout.partitions.values()
    replicas = Counter(node for state in states for node in state.replicas)
    leaders = Counter(state.leader for state in states)
    preferred = Counter(state.replicas[0] for state in states)
    sizes = replica_sizes(admin, layout.up)
    drained = {}
    for node in sizes:
        with suppress(KlammError):
            drained[node] = is_cordoned(admin, node)
    return [
        BrokerSummary(
            node,
            host=broker.host if (broker := layout.brokers.get(node)) else None,
            port=broker.port if broker else None,
            rack=broker.rack if broker else None,
            is_up=node in layout.up,
            is_drained=drained.get(node),
            replicas=replicas[node],
            leaders=leaders[node],
            preferred_leaders=preferred[node],
            size_bytes=sum(sizes[node].values()) if node in sizes else None,
        )
        for node in layout.nodes
    ]


def count_partitions(layout: Layout) -> dict[str, int]:
    states = layout.partitions
    return {
        "topics": len(layout.topics),
        "partitions": len(states),
        "offline_partitions": sum(state.leader is None for state in states.values()),
        # A replica that is still being copied was never meant to be in sync yet.
        "under_replicated_partitions": sum(len(s.isr) < len(layout.origin(p)) for p, s in states.items()),
        "moving_partitions": len(layout.moves),
    }
