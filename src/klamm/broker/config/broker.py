"""Every setting of a broker: its own, declared here, and the defaults that it gives to topics."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any, Final, Self

from msgspec import Struct
from msgspec.structs import replace

from klamm.broker.config.listener import ListenerConfig
from klamm.broker.config.settings import NO_EFFECT, Setting, declared_by
from klamm.broker.config.store_access import OPEN_ACCESS, StoreAccess
from klamm.broker.config.store_url import StoreUrl
from klamm.broker.config.topic import DAY_MS, MIB, MINUTE_MS, TOPIC_SETTINGS
from klamm.broker.config.values import (
    BOOLEAN,
    INT32_MAX,
    INT64_MAX,
    RATE,
    TEXT,
    ConfigType,
    int16,
    int32,
    int64,
    list_of,
    matching,
    one_of,
)
from klamm.net.address import Address
from klamm.net.sasl import Credentials

ASSIGNORS: Final = list_of("uniform, range or both", r"(uniform|range)(,(uniform|range))?")
MIGRATION_POLICY: Final = one_of("bidirectional", "upgrade", "downgrade", "disabled", any_case=True)
_OVERRIDE: Final = r"([0-9.]+|\[[0-9a-f:]+\]|[0-9a-f]*:[0-9a-f:]+):[0-9]{1,9}"
PER_ADDRESS: Final = list_of(
    "entries like 10.0.0.1:100, by IP address", f"{_OVERRIDE}(,{_OVERRIDE})*"
)._replace(type=ConfigType.STRING)
AUTHORIZER: Final = one_of(
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer", ""
)
SUPER_USERS: Final = matching("principals like User:ann, separated by semicolons", r"(\s*\w+:[^;]+(;|$))*")


class BrokerConfig(Struct, frozen=True, kw_only=True):
    """What a broker is started with. The constructor does not validate; `loading.load` does."""

    data_dir: str = "klamm-data"
    listeners: tuple[ListenerConfig, ...] = (ListenerConfig("PLAINTEXT", Address("127.0.0.1", 9092)),)
    # By this name a broker finds the others. It logs in to them if that listener uses SASL.
    inter_broker_listener: str = "PLAINTEXT"
    inter_broker_login: Credentials | None = None
    fsync: bool = False
    # None stands for the embedded store.
    store: StoreUrl | None = None
    store_access: StoreAccess = OPEN_ACCESS
    # How many brokers `--brokers` runs on one embedded store, if this is one of them.
    brokers: int | None = None
    # Where /metrics and the health checks are served.
    metrics: Address | None = None
    # The keys that were set, as text. Defaults for topics, such as log.retention.hours, are only here.
    static: dict[str, str] = {}

    node_id: Annotated[int, int32(0)] = 1
    broker_rack: Annotated[str | None, TEXT] = None

    socket_request_max_bytes: Annotated[int, int32(1)] = 100 * MIB
    produce_max_decompressed_bytes: Annotated[int, int32(1)] = 100 * MIB
    # A negative value keeps idle connections for ever.
    connections_max_idle_ms: Annotated[int, int64()] = 10 * MINUTE_MS
    connections_max_authentication_ms: Annotated[int, int32(1)] = 10_000
    connection_failed_authentication_delay_ms: Annotated[int, int32(0)] = 100
    max_connections: Annotated[int, int32(0)] = INT32_MAX
    max_connections_per_ip: Annotated[int, int32(0)] = INT32_MAX
    max_connections_per_ip_overrides: Annotated[tuple[str, ...], PER_ADDRESS] = ()
    # For requests and responses together. As in Kafka, -1 is no limit.
    queued_max_request_bytes: Annotated[int, int64(-1)] = 512 * MIB
    quota_window_num: Annotated[int, int32(1)] = 11
    quota_window_size_seconds: Annotated[int, int32(1)] = 1
    fetch_max_bytes: Annotated[int, int32(1024)] = 55 * MIB
    max_incremental_fetch_session_cache_slots: Annotated[int, int32(0)] = 1000
    max_request_partition_size_limit: Annotated[int, int32(1)] = 2000

    # Empty for no authorizer: then everybody may do everything.
    authorizer_class_name: Annotated[str, AUTHORIZER] = ""
    # Principals, separated by semicolons.
    super_users: Annotated[str, SUPER_USERS] = ""
    allow_everyone_if_no_acl_found: Annotated[bool, BOOLEAN] = False

    log_retention_check_interval_ms: Annotated[int, int64(1)] = 5 * MINUTE_MS
    log_flush_offset_checkpoint_interval_ms: Annotated[int, int32(1)] = MINUTE_MS
    producer_id_expiration_ms: Annotated[int, int32(1)] = DAY_MS

    log_cleaner_enable: Annotated[bool, BOOLEAN] = True
    log_cleaner_backoff_ms: Annotated[int, int64(0)] = 15_000
    log_cleaner_dedupe_buffer_size: Annotated[int, int64(1)] = 128 * MIB
    log_cleaner_io_max_bytes_per_second: Annotated[float, RATE] = sys.float_info.max

    # A third of Kafka's. It is how long a dead leader's partitions wait for another.
    broker_session_timeout_ms: Annotated[int, int32(100)] = 3000
    broker_heartbeat_interval_ms: Annotated[int, int32(1)] = 500
    auto_leader_rebalance_enable: Annotated[bool, BOOLEAN] = True
    leader_imbalance_check_interval_seconds: Annotated[int, int64(1)] = 300

    replica_lag_time_max_ms: Annotated[int, int64(1)] = 30_000
    replica_fetch_max_bytes: Annotated[int, int32(0)] = MIB
    replica_fetch_response_max_bytes: Annotated[int, int32(0)] = 10 * MIB
    replica_fetch_wait_max_ms: Annotated[int, int32(1)] = 500
    replica_fetch_backoff_ms: Annotated[int, int32(1)] = 1000
    replica_socket_timeout_ms: Annotated[int, int32(1)] = 30_000
    replica_high_watermark_checkpoint_interval_ms: Annotated[int, int64(1)] = 5000

    max_partitions: Annotated[int, int32(1)] = 100_000
    num_partitions: Annotated[int, int32(1)] = 1
    default_replication_factor: Annotated[int, int32(1)] = 1
    auto_create_topics_enable: Annotated[bool, BOOLEAN] = True
    delete_topic_enable: Annotated[bool, BOOLEAN] = True

    group_min_session_timeout_ms: Annotated[int, int32()] = 6000
    group_max_session_timeout_ms: Annotated[int, int32()] = 30 * MINUTE_MS
    group_initial_rebalance_delay_ms: Annotated[int, int32(0)] = 0
    group_max_size: Annotated[int, int32(1)] = INT32_MAX
    group_consumer_session_timeout_ms: Annotated[int, int32(1)] = 45_000
    group_consumer_heartbeat_interval_ms: Annotated[int, int32(1)] = 5000
    group_consumer_assignment_interval_ms: Annotated[int, int32(0)] = 1000
    group_consumer_max_size: Annotated[int, int32(1)] = INT32_MAX
    group_consumer_assignors: Annotated[tuple[str, ...], ASSIGNORS] = ("uniform", "range")
    group_consumer_migration_policy: Annotated[str, MIGRATION_POLICY] = "bidirectional"
    offset_metadata_max_bytes: Annotated[int, int32()] = 4096
    offsets_retention_minutes: Annotated[int, int32(1)] = 7 * 24 * 60
    offsets_retention_check_interval_ms: Annotated[int, int64(1)] = 10 * MINUTE_MS
    offsets_commit_timeout_ms: Annotated[int, int32(1)] = 5000
    offsets_topic_num_partitions: Annotated[int, int32(1)] = 50
    offsets_topic_replication_factor: Annotated[int, int16(1)] = 1
    offsets_topic_segment_bytes: Annotated[int, int32(MIB)] = 100 * MIB

    transaction_max_timeout_ms: Annotated[int, int32(1)] = 15 * MINUTE_MS
    transactional_id_expiration_ms: Annotated[int, int32(1)] = 7 * DAY_MS
    transaction_remove_expired_transaction_cleanup_interval_ms: Annotated[int, int32(1)] = 60 * MINUTE_MS
    transaction_state_log_num_partitions: Annotated[int, int32(1)] = 50
    transaction_state_log_replication_factor: Annotated[int, int16(1)] = 1
    transaction_state_log_min_isr: Annotated[int | None, int32(1)] = None
    transaction_state_log_segment_bytes: Annotated[int, int32(MIB)] = 100 * MIB

    @property
    def listen(self) -> Address:
        """That of the first listener, which is the one that flags move and the ready line names."""
        return self.listeners[0].address

    def listening_on(self, address: Address) -> Self:
        first, *others = self.listeners
        return replace(self, listeners=(replace(first, address=address), *others))


def _inherited_by(topic_setting: Setting) -> list[Setting]:
    """The broker keys behind a topic setting. Only the last of several has a default, as in Kafka."""
    settings = []
    for synonym in topic_setting.inherits:
        kind, default = topic_setting.kind, topic_setting.default
        if synonym.scale > 1:
            assert isinstance(default, int)
            lowest = next(number for number in (-1, 0, 1) if kind.read(str(number)) is not None)
            kind, default = int32(lowest), default // synonym.scale
        if topic_setting.name == "retention.ms":
            # Kafka refuses 0 too. It is easily taken for "no limit", and would empty every topic.
            kind = int32(-1, but=0) if synonym.scale > 1 else int64(-1, but=0)
        if synonym is not topic_setting.inherits[-1]:
            default = None
        settings.append(Setting(synonym.name, kind, default, caveat=topic_setting.caveat))
    return settings


OWN_SETTINGS: Final = declared_by(BrokerConfig)
TOPIC_DEFAULTS: Final = {s.name: s for topic in TOPIC_SETTINGS.values() for s in _inherited_by(topic)}
# Bytes a second. As in Kafka, they are only set on a running broker.
THROTTLES: Final = {
    setting.name: setting
    for setting in (
        Setting("leader.replication.throttled.rate", int64(0), INT64_MAX),
        Setting("follower.replication.throttled.rate", int64(0), INT64_MAX),
        Setting("replica.alter.log.dirs.io.max.bytes.per.second", int64(0), INT64_MAX, caveat=NO_EFFECT),
    )
}
# A broker whose one directory is cordoned gets no new replicas (KIP-1066).
CORDON: Final = Setting("cordoned.log.dirs", list_of("* or the data directory", r"[^,]+"), ())
# These are only ever in the metadata log, and not in a broker's own config.
RUNNING_ONLY: Final = THROTTLES | {CORDON.name: CORDON}
BROKER_SETTINGS: Final = OWN_SETTINGS | TOPIC_DEFAULTS | RUNNING_ONLY
# Those that may be changed while the broker runs.
DYNAMIC_KEYS: Final = (*(s.inherits[0].name for s in TOPIC_SETTINGS.values() if s.inherits), *RUNNING_ONLY)

_WEAKEST_FIRST: Final = [(s.attribute, *key) for s in TOPIC_SETTINGS.values() for key in reversed(s.inherits)]


def as_topic_values(properties: Mapping[str, str]) -> dict[str, Any]:
    """The attributes of TopicConfig that these broker keys set."""
    values = {}
    for attribute, name, scale in _WEAKEST_FIRST:
        if name in properties:
            value = TOPIC_DEFAULTS[name].parse(properties[name])
            # No limit is -1 in any unit.
            values[attribute] = value * scale if scale > 1 and isinstance(value, int) and value > 0 else value
    return values
