"""What the admin client returns. States are spelt as the broker spells them; what it does not say is None."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from klamm.client.types import TopicPartition


@dataclass(frozen=True, slots=True)
class BrokerDescription:
    """A broker, at the address that it advertises. A fenced one is registered, but down or out of touch."""

    node_id: int
    host: str
    port: int
    rack: str | None
    is_fenced: bool


@dataclass(frozen=True, slots=True)
class ClusterDescription:
    """`controller_id` is where admin requests go. With KRaft that is any broker, and varies."""

    cluster_id: str | None
    controller_id: int | None
    brokers: list[BrokerDescription]
    features: dict[str, int]


@dataclass(frozen=True, slots=True)
class PartitionDescription:
    """The first replica is the preferred leader. Eligible ones are out of the ISR, yet complete (KIP-966)."""

    topic_partition: TopicPartition
    leader: int | None
    leader_epoch: int | None
    replicas: list[int]
    isr: list[int]
    offline_replicas: list[int]
    eligible_leader_replicas: list[int] | None
    last_known_eligible_leader_replicas: list[int] | None


@dataclass(frozen=True, slots=True)
class TopicDescription:
    """`topic_id` is in the form that Kafka's tools print. `partitions` is in order."""

    name: str
    topic_id: str | None
    is_internal: bool
    partitions: list[PartitionDescription]


@dataclass(frozen=True, slots=True)
class ConfigEntry:
    """One setting. `source` is Kafka's name for where the value was set, such as DYNAMIC_TOPIC_CONFIG."""

    name: str
    value: str | None
    source: str
    is_read_only: bool
    is_sensitive: bool


@dataclass(frozen=True, slots=True)
class GroupListing:
    """`type` is "classic" or "consumer" (KIP-848), or one that only Kafka has, such as "share"."""

    group_id: str
    type: str
    state: str | None
    protocol_type: str


@dataclass(frozen=True, slots=True)
class MemberDescription:
    """Only members of a KIP-848 group have an epoch and a target assignment."""

    member_id: str
    group_instance_id: str | None
    client_id: str
    client_host: str
    assignment: list[TopicPartition]
    target_assignment: list[TopicPartition] | None = None
    member_epoch: int | None = None


@dataclass(frozen=True, slots=True)
class GroupDescription:
    """`protocol_type` is "consumer" for consumers, and empty for a group that only keeps offsets."""

    group_id: str
    type: Literal["classic", "consumer"]
    state: str
    protocol_type: str
    assignor: str | None
    coordinator: int
    members: list[MemberDescription]
    group_epoch: int | None = None


@dataclass(frozen=True, slots=True)
class ReplicaDescription:
    """A replica on disk. A future one is being copied from another directory of the same broker."""

    topic_partition: TopicPartition
    size_bytes: int
    offset_lag: int
    is_future: bool


@dataclass(frozen=True, slots=True)
class LogDirDescription:
    """A broker's data directory, and the size of its volume. An offline one has failed."""

    path: str
    is_offline: bool
    total_bytes: int | None
    usable_bytes: int | None
    replicas: list[ReplicaDescription]


@dataclass(frozen=True, slots=True)
class Reassignment:
    """A move that is under way. `replicas` includes those that are being added and removed."""

    replicas: list[int]
    adding_replicas: list[int]
    removing_replicas: list[int]


@dataclass(frozen=True, slots=True)
class ProducerDescription:
    """What one partition remembers of a producer."""

    producer_id: int
    producer_epoch: int
    last_sequence: int | None
    last_timestamp: int | None
    coordinator_epoch: int | None
    transaction_start_offset: int | None


@dataclass(frozen=True, slots=True)
class TransactionListing:
    """A transactional id, whether or not it has a transaction open."""

    transactional_id: str
    producer_id: int
    state: str
    coordinator: int


@dataclass(frozen=True, slots=True)
class TransactionDescription:
    """A transactional id and its latest transaction."""

    transactional_id: str
    producer_id: int
    producer_epoch: int
    state: str
    timeout_ms: int
    start_timestamp: int | None
    coordinator: int
    partitions: list[TopicPartition]


ResourceType: TypeAlias = Literal["topic", "group", "cluster", "transactional_id", "delegation_token", "user"]
Operation: TypeAlias = Literal[
    "all",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe",
    "cluster_action",
    "describe_configs",
    "alter_configs",
    "idempotent_write",
    "create_tokens",
    "describe_tokens",
    "two_phase_commit",
]


@dataclass(frozen=True, slots=True, order=True)
class Acl:
    """One rule. The principal is "User:NAME" or "User:*". The literal name "*" stands for every resource of
    its type, and the cluster's is "kafka-cluster"."""

    principal: str
    operation: Operation
    resource_type: ResourceType
    resource_name: str
    pattern_type: Literal["literal", "prefixed"] = "literal"
    permission: Literal["allow", "deny"] = "allow"
    host: str = "*"

    def __str__(self) -> str:
        star = "*" if self.pattern_type == "prefixed" else ""
        return (
            f"{self.permission} {self.principal} to {self.operation} "
            f"{self.resource_type} {self.resource_name}{star} from {self.host}"
        )


@dataclass(frozen=True, slots=True)
class UserListing:
    """A SCRAM user. `iterations` has an entry for each mechanism by which the user can log in."""

    name: str
    iterations: dict[str, int]


@dataclass(frozen=True, slots=True)
class Quota:
    """The limits of a user, a client id, both together, or an address. "<default>" stands for all others."""

    user: str | None
    client_id: str | None
    ip: str | None
    limits: dict[str, float]
