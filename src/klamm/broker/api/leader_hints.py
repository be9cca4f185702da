"""What Produce and Fetch tell a client that came to the wrong broker."""

from typing import NamedTuple

from klamm.broker.api.context import Services
from klamm.errors import KafkaStorageError, NotLeaderOrFollower


class Hint(NamedTuple):
    node_id: int
    leader_epoch: int
    host: str
    port: int
    rack: str | None


def leader_hint(broker: Services, topic: str | bytes, index: int, listener: str) -> Hint | None:
    """The leader of the partition and its epoch, which save the client a lookup (KIP-951)."""
    image = broker.metadata.image
    known = image.topics.get(topic if isinstance(topic, str) else image.topic_names.get(topic, ""))
    if known is None or not 0 <= index < len(known.partitions):
        return None
    leader = image.brokers.get(broker.replicas.leader_for_clients(known, index))
    if leader is None or (at := leader.endpoint(listener)) is None:
        return None
    return Hint(leader.node_id, known.partitions[index].leader_epoch, at.host, at.port, leader.rack)


def storage_error_code(code: int, client_knows_storage_errors: bool) -> int:
    """Older clients give up on a code that they do not know, and retry this one."""
    is_unknown = code == KafkaStorageError.code and not client_knows_storage_errors
    return NotLeaderOrFollower.code if is_unknown else code
