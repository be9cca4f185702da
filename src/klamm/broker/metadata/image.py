"""The cluster's metadata at one position of the metadata log.

An image never changes: `changes.apply` builds the next one and shares what it did not touch, so a reader
finds what differs by identity. These structs are stored by position. Only ever add fields, at the end.
"""

from typing import Final

from msgspec import Struct

from klamm.errors import UnknownTopicId, UnknownTopicOrPartition

NO_LEADER: Final = -1
OFFSETS_TOPIC: Final = "__consumer_offsets"
TRANSACTIONS_TOPIC: Final = "__transaction_state"
INTERNAL_TOPICS: Final = (OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state")
# The name under which settings for all brokers are kept, as in DescribeConfigs.
ALL_BROKERS: Final = ""
DEFAULT_ENTITY: Final = "<default>"
# Room for any legal name.
MAX_QUOTED_CHARACTERS: Final = 256


def quoted(name: str) -> str:
    """A topic's name from a client, for an error that a response may repeat for each of many partitions."""
    return repr(name[:MAX_QUOTED_CHARACTERS])[:MAX_QUOTED_CHARACTERS]


class Stored(Struct, frozen=True, array_like=True, omit_defaults=True):
    pass


class Endpoint(Stored, frozen=True):
    host: str
    port: int


class Registration(Stored, frozen=True):
    """One run of a broker."""

    node_id: int
    # The position of the entry that registered it.
    epoch: int
    directory_id: str
    # Where other brokers reach it.
    host: str
    port: int
    rack: str | None = None
    # A fenced broker is hidden from clients, leads nothing and is in no ISR.
    fenced: bool = False
    stopping: bool = False
    # Set while it is being struck from the replicas known to be complete, after it lost unsynced writes.
    lost_data: bool = False
    # Where clients reach it, by the name of the listener.
    endpoints: dict[str, Endpoint] = {}

    @property
    def is_active(self) -> bool:
        return not (self.fenced or self.stopping)

    def endpoint(self, listener: str) -> Endpoint | None:
        """A client is only ever sent to listeners of the name that it came in by."""
        return self.endpoints.get(listener) if self.endpoints else Endpoint(self.host, self.port)


class LogEnd(Stored, frozen=True, order=True):
    """How far a replica's log goes. The greater of two holds the later history."""

    epoch: int
    offset: int
    node_id: int


class PartitionState(Stored, frozen=True):
    # The first is the preferred leader.
    replicas: tuple[int, ...]
    isr: tuple[int, ...]
    leader: int
    # Rises with each change of leader, and whenever a replica is removed.
    leader_epoch: int = 0
    # Rises with each change of anything here.
    partition_epoch: int = 0
    # Eligible leader replicas: out of the ISR, but known to hold all that was committed (KIP-966).
    elr: tuple[int, ...] = ()
    # Those that were in the ISR or eligible when they lost unsynced writes, and what they still hold.
    last_known_elr: tuple[int, ...] = ()
    log_ends: tuple[LogEnd, ...] = ()
    # During a reassignment: the replicas before it, and those after. `replicas` is their union.
    original: tuple[int, ...] = ()
    target: tuple[int, ...] = ()


class Topic(Stored, frozen=True):
    name: str
    id: bytes
    partitions: tuple[PartitionState, ...]
    # Only what was set on the topic itself.
    config: dict[str, str] = {}

    @property
    def is_internal(self) -> bool:
        return self.name in INTERNAL_TOPICS

    def partition(self, index: int) -> PartitionState:
        if not 0 <= index < len(self.partitions):
            raise UnknownTopicOrPartition(f"Topic {self.name!r} has no partition {index}.")
        return self.partitions[index]


class Acl(Stored, frozen=True, order=True):
    """The numbers are those of Kafka's protocol."""

    resource_type: int
    resource_name: str
    pattern_type: int
    principal: str
    host: str
    operation: int
    permission_type: int


class ScramCredential(Stored, frozen=True):
    """What RFC 5802 has a server keep. It cannot be used to log in, but passwords can be tried on it."""

    salt: bytes
    stored_key: bytes
    server_key: bytes
    iterations: int

    def __repr__(self) -> str:
        return f"ScramCredential(iterations={self.iterations})"


class QuotaEntity(Stored, frozen=True, order=True):
    """Whom a quota is for. Each part is a name behind "=", DEFAULT_ENTITY, or empty if it is left out."""

    user: str = ""
    client_id: str = ""


class Quota(Stored, frozen=True):
    entity: QuotaEntity
    # By Kafka's names, such as "producer_byte_rate".
    values: dict[str, float]


class Image(Stored, frozen=True):
    position: int = 0
    cluster_id: str = ""
    brokers: dict[int, Registration] = {}
    topics: dict[str, Topic] = {}
    topic_names: dict[bytes, str] = {}
    # The latest deletions, by which a broker that was away tells deleted data from data it cannot explain.
    deleted_topic_ids: tuple[bytes, ...] = ()
    # Settings changed while running, under a node id as text or under ALL_BROKERS.
    broker_configs: dict[str, dict[str, str]] = {}
    next_producer_id: int = 0
    controller_id: int = -1
    controller_epoch: int = 0
    acls: tuple[Acl, ...] = ()
    # By user, and then by mechanism, such as "SCRAM-SHA-256".
    scram_credentials: dict[str, dict[str, ScramCredential]] = {}
    quotas: tuple[Quota, ...] = ()

    def topic(self, name: str) -> Topic:
        topic = self.topics.get(name)
        if topic is None:
            raise UnknownTopicOrPartition(f"There is no topic {quoted(name)}.")
        return topic

    def topic_by_id(self, topic_id: bytes) -> Topic:
        name = self.topic_names.get(topic_id)
        if name is None:
            raise UnknownTopicId("No topic has this id.")
        return self.topics[name]

    def has_partition(self, name: str, index: int) -> bool:
        return name in self.topics and 0 <= index < len(self.topics[name].partitions)

    def is_active(self, node_id: int) -> bool:
        """Whether a broker may be elected, join an ISR or be given new replicas."""
        broker = self.brokers.get(node_id)
        return broker is not None and broker.is_active
