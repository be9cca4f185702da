"""Every setting that a Kafka 4 topic has: its values, its default and the broker keys it inherits from."""

from typing import Annotated, Final

from msgspec import Struct

from klamm.broker.config.settings import NO_EFFECT, Inherits, declared_by
from klamm.broker.config.values import BOOLEAN, INT32_MAX, INT64_MAX, RATIO, int32, int64, list_of, one_of
from klamm.errors import InvalidConfig

MINUTE_MS: Final = 60_000
HOUR_MS: Final = 60 * MINUTE_MS
DAY_MS: Final = 24 * HOUR_MS
MIB: Final = 1 << 20
# The longest array that a JVM can make.
LARGEST_MESSAGE: Final = INT32_MAX - 8

_POLICIES = list_of("compact, delete, both or empty", r"(compact|delete)(,compact|,delete)?")
_REPLICAS = list_of("* or a list of PARTITION:BROKER", r"\*|([0-9]+:[0-9]+)?(,([0-9]+:[0-9]+)?)*")
_CODECS = one_of("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd")


class TopicConfig(Struct, frozen=True, kw_only=True):
    """The settings in force for one topic. The constructor does not validate."""

    segment_bytes: Annotated[int, int32(MIB), Inherits("log.segment.bytes")] = 1024 * MIB
    # Lets tests go below the least segment.bytes. Once resolved, segment_bytes holds its value.
    internal_segment_bytes: Annotated[int | None, int32(1)] = None
    segment_ms: Annotated[int, int64(1), Inherits("log.roll.ms"), Inherits("log.roll.hours", HOUR_MS)] = (
        7 * DAY_MS
    )
    segment_jitter_ms: Annotated[
        int, int64(0), Inherits("log.roll.jitter.ms"), Inherits("log.roll.jitter.hours", HOUR_MS)
    ] = 0
    segment_index_bytes: Annotated[int, int32(4), Inherits("log.index.size.max.bytes")] = 10 * MIB
    index_interval_bytes: Annotated[int, int32(0), Inherits("log.index.interval.bytes")] = 4096
    flush_messages: Annotated[int, int64(1), Inherits("log.flush.interval.messages")] = INT64_MAX
    flush_ms: Annotated[
        int, int64(0), Inherits("log.flush.interval.ms"), Inherits("log.flush.scheduler.interval.ms")
    ] = INT64_MAX

    cleanup_policy: Annotated[tuple[str, ...], _POLICIES, Inherits("log.cleanup.policy")] = ("delete",)
    # For both kinds of retention, a negative value means no limit.
    retention_bytes: Annotated[int, int64(), Inherits("log.retention.bytes")] = -1
    retention_ms: Annotated[
        int,
        int64(-1),
        Inherits("log.retention.ms"),
        Inherits("log.retention.minutes", MINUTE_MS),
        Inherits("log.retention.hours", HOUR_MS),
    ] = 7 * DAY_MS

    max_message_bytes: Annotated[int, int32(0), Inherits("message.max.bytes")] = MIB + 12
    max_decompressed_message_bytes: Annotated[
        int, int32(1, LARGEST_MESSAGE), Inherits("max.decompressed.message.bytes")
    ] = LARGEST_MESSAGE
    message_timestamp_type: Annotated[
        str, one_of("CreateTime", "LogAppendTime"), Inherits("log.message.timestamp.type")
    ] = "CreateTime"
    message_timestamp_before_max_ms: Annotated[
        int, int64(0), Inherits("log.message.timestamp.before.max.ms")
    ] = INT64_MAX
    message_timestamp_after_max_ms: Annotated[
        int, int64(0), Inherits("log.message.timestamp.after.max.ms")
    ] = HOUR_MS
    compression_type: Annotated[str, _CODECS, Inherits("compression.type")] = "producer"
    compression_gzip_level: Annotated[int, int32(-1, 9, but=0), Inherits("compression.gzip.level")] = -1
    compression_lz4_level: Annotated[int, int32(1, 17), Inherits("compression.lz4.level")] = 9
    compression_zstd_level: Annotated[int, int32(-131072, 22), Inherits("compression.zstd.level")] = 3

    min_insync_replicas: Annotated[int, int32(1), Inherits("min.insync.replicas")] = 1
    unclean_leader_election_enable: Annotated[bool, BOOLEAN, Inherits("unclean.leader.election.enable")] = (
        False
    )
    leader_replication_throttled_replicas: Annotated[tuple[str, ...], _REPLICAS] = ()
    follower_replication_throttled_replicas: Annotated[tuple[str, ...], _REPLICAS] = ()

    delete_retention_ms: Annotated[int, int64(0), Inherits("log.cleaner.delete.retention.ms")] = DAY_MS
    min_compaction_lag_ms: Annotated[int, int64(0), Inherits("log.cleaner.min.compaction.lag.ms")] = 0
    max_compaction_lag_ms: Annotated[int, int64(1), Inherits("log.cleaner.max.compaction.lag.ms")] = INT64_MAX
    min_cleanable_dirty_ratio: Annotated[float, RATIO, Inherits("log.cleaner.min.cleanable.ratio")] = 0.5
    file_delete_delay_ms: Annotated[int, int64(0), Inherits("log.segment.delete.delay.ms"), NO_EFFECT] = 60000
    preallocate: Annotated[bool, BOOLEAN, Inherits("log.preallocate"), NO_EFFECT] = False
    errors_deadletterqueue_group_enable: Annotated[bool, BOOLEAN, NO_EFFECT] = False

    remote_storage_enable: Annotated[bool, BOOLEAN] = False
    local_retention_ms: Annotated[int, int64(-2), Inherits("log.local.retention.ms"), NO_EFFECT] = -2
    local_retention_bytes: Annotated[int, int64(-2), Inherits("log.local.retention.bytes"), NO_EFFECT] = -2
    remote_copy_lag_ms: Annotated[int, int64(-1), Inherits("log.remote.copy.lag.ms"), NO_EFFECT] = 0
    remote_copy_lag_bytes: Annotated[int, int64(-1), Inherits("log.remote.copy.lag.bytes"), NO_EFFECT] = -1
    remote_log_copy_disable: Annotated[bool, BOOLEAN, NO_EFFECT] = False
    remote_log_delete_on_disable: Annotated[bool, BOOLEAN, NO_EFFECT] = False

    def check(self) -> None:
        """Raise InvalidConfig for values that are each in range, but cannot be honoured."""
        if self.min_compaction_lag_ms > self.max_compaction_lag_ms:
            raise InvalidConfig("min.compaction.lag.ms must not exceed max.compaction.lag.ms.")
        if self.remote_storage_enable:
            raise InvalidConfig("Klamm has no tiered storage, so remote.storage.enable must be false.")


TOPIC_SETTINGS: Final = declared_by(TopicConfig)
