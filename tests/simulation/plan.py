"""What a seed stands for: the shape of the cluster, its settings, and which faults it meets how often."""

from dataclasses import dataclass
from random import Random

from tests.simulation.faults import FAULTS
from tests.simulation.workloads.administrator import CHORES


@dataclass(frozen=True)
class Plan:
    size: int
    min_isr: int
    fsync: bool
    # Any disk may be lost, and unclean elections may be on. Records may go, but the cluster must mend itself.
    is_reckless: bool
    seconds: float
    partitions: int
    think_seconds: float
    large_records: float
    faults: list
    fault_interval: float
    # The chance that a change of metadata brings a fault with it, while brokers still disagree about it.
    ambush_chance: float
    chores: list
    chore_interval: float
    topic_config: dict
    retention: dict
    # The keyword arguments of Cluster.
    cluster: dict
    has_transactions: bool
    # Adds a keyed topic, and has it, the transactions' topic and the internal ones cleaned all the time.
    has_compaction: bool
    has_consumer_group: bool
    has_klamm_group: bool
    has_klamm_producers: bool
    # Without this, only what clients see can fail a run before it has come to rest.
    looks_inside: bool = True

    def replicas(self, random):
        """Never fewer than the minimum ISR, which would lower that minimum, and the promise with it."""
        factor = random.choice([3, 3, random.randint(1, 4)])
        return random.sample(range(1, self.size + 1), min(self.size, max(self.min_isr, factor)))

    def settings_for_cleaning(self, seed):
        """The broker's settings, with a cleaner that gets through many rounds in a short run."""
        choice, settings = Random(f"cleaning {seed}").choice, self.cluster["settings"]
        lags = {
            "log.cleaner.max.compaction.lag.ms": choice(["200", "1000"]),
            "log.cleaner.delete.retention.ms": choice(["200", "200", "2000"]),
        }
        return settings | {
            "static": settings["static"] | lags,
            "log_cleaner_backoff_ms": choice([200, 500]),
            "log_cleaner_dedupe_buffer_size": choice([3000, 1 << 20]),
        }


def draw(seed):
    random = Random(f"plan {seed}")
    choice = random.choice
    size = choice([1, 2, 3, 3, 3, 3, 3, 4, 4, 4, 5])
    min_isr = min(size, choice([1, 2, 2, 2, 2, 3]))
    fsync = random.random() < 0.4
    session_ms = choice([1000, 1500, 3000])
    large_records = choice([0, 0, 0, 0.02])
    is_reckless = random.random() < 0.15
    allows_unclean = is_reckless and random.random() < 0.6
    settings = {
        "fsync": fsync,
        "static": {
            "min.insync.replicas": str(min_isr),
            "unclean.leader.election.enable": str(allows_unclean).lower(),
        },
        "broker_session_timeout_ms": session_ms,
        "broker_heartbeat_interval_ms": session_ms // 4,
        "replica_lag_time_max_ms": choice([1000, 2000, 5000, 30_000]),
        "replica_fetch_max_bytes": choice([300, 4000, 1 << 20]),
        "replica_fetch_response_max_bytes": choice([2000, 10 << 20]),
        "replica_socket_timeout_ms": choice([2000, 30_000]),
        "replica_high_watermark_checkpoint_interval_ms": choice([500, 5000]),
        "leader_imbalance_check_interval_seconds": choice([2, 300]),
        "log_retention_check_interval_ms": 1000,
        "offsets_topic_num_partitions": choice([1, 2]),
        "offsets_topic_replication_factor": min(size, 3),
        "transaction_state_log_num_partitions": 2,
        "transaction_state_log_replication_factor": min(size, 3),
        "offsets_commit_timeout_ms": 2000,
        "group_min_session_timeout_ms": 1000,
        "group_consumer_session_timeout_ms": 2000,
        "group_consumer_heartbeat_interval_ms": 500,
        "group_consumer_assignment_interval_ms": 200,
    }
    return Plan(
        size=size,
        min_isr=min_isr,
        fsync=fsync,
        is_reckless=is_reckless,
        seconds=choice([10, 20, 30]),
        partitions=choice([1, 1, 2, 3]),
        think_seconds=choice([0.15, 0.4, 1.0]),
        large_records=large_records,
        # A few kinds at a time meet each other more often than all kinds at once would.
        faults=random.sample(list(FAULTS), choice([2, 4, 6, len(FAULTS)])),
        fault_interval=choice([0.4, 1.0, 2.5]),
        ambush_chance=choice([0, 0.1, 0.3]),
        chores=random.sample(list(CHORES), choice([0, 2, 4, len(CHORES)])),
        chore_interval=choice([0.3, 1.5]),
        topic_config={
            "internal.segment.bytes": 200_000 if large_records else choice([2000, 10_000, 1 << 20]),
            "index.interval.bytes": choice([100, 4096]),
        },
        retention=choice([{}, {}, {"retention.ms": 3000}, {"retention.bytes": 4000}]),
        cluster={
            "settings": settings,
            "network": {
                "latency": choice([0.0001, 0.001, 0.01]),
                "buffer_bytes": choice([1000, 1 << 16]),
                "fragmentation": choice([0, 0, 0.2]),
            },
            "store_latency": choice([0.0005, 0.005, 0.02]),
            "disk_latency": choice([0.0002, 0.002, 0.02]),
            "snapshot_every": choice([2, 7, 1000]),
        },
        has_transactions=random.random() < 0.6,
        has_compaction=random.random() < 0.5,
        has_consumer_group=random.random() < 0.4,
        has_klamm_group=Random(f"group {seed}").random() < 0.4,
        has_klamm_producers=Random(f"producers {seed}").random() < 0.4,
    )
