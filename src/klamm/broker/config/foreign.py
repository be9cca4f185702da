"""The keys of a Kafka broker that Klamm does not have: most are harmless, and some must not be ignored.

Knowing them all is what tells a key that means nothing here from a misspelt one.
"""

from collections.abc import Mapping
from typing import Final

from klamm.broker.config.values import split
from klamm.errors import InvalidConfig

_SECURITY_PREFIXES: Final = ("ssl.", "sasl.", "zookeeper.ssl.")
# Kafka hands keys with these beginnings to its plug-ins.
_OPEN_PREFIXES: Final = (*_SECURITY_PREFIXES, "config.providers.", "rlmm.config.", "rsm.config.")

# What Klamm would need in order to honour each key, and the value that asks for nothing.
_UNSAFE_TO_IGNORE: Final = {
    "alter.config.policy.class.name": ("policy plug-ins", ""),
    "client.quota.callback.class": ("quota plug-ins", ""),
    "config.providers": ("config providers", ""),
    "create.topic.policy.class.name": ("policy plug-ins", ""),
    "delegation.token.secret.key": ("delegation tokens", ""),
    "principal.builder.class": ("principal plug-ins", ""),
    "remote.log.storage.system.enable": ("tiered storage", "false"),
}

_KAFKA_4 = """
    add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms
    alter.config.policy.class.name alter.log.dirs.replication.quota.window.num
    alter.log.dirs.replication.quota.window.size.seconds background.threads client.quota.callback.class
    config.providers controlled.shutdown.enable controller.performance.always.log.threshold.ms
    controller.performance.sample.period.ms controller.quorum.append.linger.ms
    controller.quorum.auto.join.enable controller.quorum.bootstrap.servers
    controller.quorum.election.backoff.max.ms controller.quorum.election.timeout.ms
    controller.quorum.fetch.max.bytes controller.quorum.fetch.snapshot.max.bytes
    controller.quorum.fetch.timeout.ms controller.quorum.request.timeout.ms controller.quorum.retry.backoff.ms
    controller.quorum.voters controller.quota.window.num controller.quota.window.size.seconds
    controller.socket.timeout.ms create.topic.policy.class.name delegation.token.expiry.check.interval.ms
    delegation.token.expiry.time.ms delegation.token.max.lifetime.ms delegation.token.secret.key
    delete.records.purgatory.purge.interval.requests early.start.listeners
    errors.deadletterqueue.auto.create.topics.enable errors.deadletterqueue.topic.name.prefix
    fetch.purgatory.purge.interval.requests follower.fetch.last.tiered.offset.enable
    group.consumer.assignor.offload.enable group.consumer.max.assignment.interval.ms
    group.consumer.max.heartbeat.interval.ms group.consumer.max.session.timeout.ms
    group.consumer.min.assignment.interval.ms group.consumer.min.heartbeat.interval.ms
    group.consumer.min.session.timeout.ms group.consumer.regex.refresh.interval.ms
    group.coordinator.append.linger.ms group.coordinator.background.threads
    group.coordinator.cached.buffer.max.bytes group.coordinator.rebalance.protocols group.coordinator.threads
    group.share.assignment.interval.ms group.share.assignor.offload.enable group.share.assignors
    group.share.delivery.count.limit group.share.dlq.manager.class.name group.share.heartbeat.interval.ms
    group.share.initialize.retry.interval.ms group.share.max.assignment.interval.ms
    group.share.max.delivery.count.limit group.share.max.heartbeat.interval.ms
    group.share.max.partition.max.record.locks group.share.max.record.lock.duration.ms
    group.share.max.session.timeout.ms group.share.max.share.sessions group.share.max.size
    group.share.min.assignment.interval.ms group.share.min.delivery.count.limit
    group.share.min.heartbeat.interval.ms group.share.min.partition.max.record.locks
    group.share.min.record.lock.duration.ms group.share.min.session.timeout.ms
    group.share.partition.max.record.locks group.share.persister.class.name
    group.share.record.lock.duration.ms group.share.session.timeout.ms group.streams.acceptable.recovery.lag
    group.streams.assignment.interval.ms group.streams.assignor.offload.enable group.streams.assignors
    group.streams.heartbeat.interval.ms group.streams.initial.rebalance.delay.ms
    group.streams.max.assignment.interval.ms group.streams.max.heartbeat.interval.ms
    group.streams.max.session.timeout.ms group.streams.max.size group.streams.max.standby.replicas
    group.streams.max.warmup.replicas group.streams.min.assignment.interval.ms
    group.streams.min.heartbeat.interval.ms group.streams.min.session.timeout.ms
    group.streams.min.task.offset.interval.ms group.streams.num.standby.replicas
    group.streams.num.warmup.replicas group.streams.rack.aware.assignment.tags
    group.streams.session.timeout.ms group.streams.task.offset.interval.ms
    group.streams.topology.description.plugin.class initial.broker.registration.timeout.ms
    internal.metadata.delete.delay.millis internal.metadata.log.segment.bytes
    internal.metadata.max.batch.size.in.bytes kafka.metrics.polling.interval.secs kafka.metrics.reporters
    log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size log.cleaner.threads
    log.dir.failure.timeout.ms log.flush.start.offset.checkpoint.interval.ms log.initial.task.delay.ms
    max.connection.creation.rate metadata.log.dir metadata.log.max.record.bytes.between.snapshots
    metadata.log.max.snapshot.interval.ms metadata.log.segment.bytes metadata.log.segment.ms
    metadata.max.idle.interval.ms metadata.max.retention.bytes metadata.max.retention.ms metric.reporters
    metrics.num.samples metrics.recording.level metrics.sample.window.ms num.io.threads num.network.threads
    num.recovery.threads.per.data.dir num.replica.alter.log.dirs.threads num.replica.fetchers
    offsets.load.buffer.size offsets.topic.compression.codec principal.builder.class process.roles
    producer.id.expiration.check.interval.ms producer.purgatory.purge.interval.requests queued.max.requests
    remote.fetch.max.wait.ms remote.list.offsets.request.timeout.ms
    remote.log.index.file.cache.total.size.bytes remote.log.index.file.cache.ttl.ms
    remote.log.manager.copier.thread.pool.size remote.log.manager.copy.max.bytes.per.second
    remote.log.manager.copy.quota.window.num remote.log.manager.copy.quota.window.size.seconds
    remote.log.manager.expiration.thread.pool.size remote.log.manager.fetch.max.bytes.per.second
    remote.log.manager.fetch.quota.window.num remote.log.manager.fetch.quota.window.size.seconds
    remote.log.manager.follower.thread.pool.size remote.log.manager.task.interval.ms
    remote.log.manager.task.retry.backoff.max.ms remote.log.manager.task.retry.backoff.ms
    remote.log.manager.task.retry.jitter remote.log.manager.thread.pool.size
    remote.log.metadata.custom.metadata.max.bytes remote.log.metadata.manager.class.name
    remote.log.metadata.manager.class.path remote.log.metadata.manager.impl.prefix
    remote.log.metadata.manager.listener.name remote.log.reader.max.pending.tasks remote.log.reader.threads
    remote.log.storage.manager.class.name remote.log.storage.manager.class.path
    remote.log.storage.manager.impl.prefix remote.log.storage.system.enable replica.fetch.min.bytes
    replica.selector.class replica.socket.receive.buffer.bytes replication.quota.window.num
    replication.quota.window.size.seconds request.timeout.ms security.providers server.max.startup.time.ms
    share.coordinator.append.linger.ms share.coordinator.cached.buffer.max.bytes
    share.coordinator.cold.partition.snapshot.interval.ms share.coordinator.load.buffer.size
    share.coordinator.snapshot.update.records.per.snapshot share.coordinator.state.topic.compression.codec
    share.coordinator.state.topic.min.isr share.coordinator.state.topic.num.partitions
    share.coordinator.state.topic.prune.interval.ms share.coordinator.state.topic.replication.factor
    share.coordinator.state.topic.segment.bytes share.coordinator.threads share.coordinator.write.timeout.ms
    share.fetch.purgatory.purge.interval.requests socket.connection.setup.timeout.max.ms
    socket.connection.setup.timeout.ms socket.listen.backlog.size socket.receive.buffer.bytes
    socket.send.buffer.bytes telemetry.max.bytes transaction.abort.timed.out.transaction.cleanup.interval.ms
    transaction.partition.verification.enable transaction.state.log.load.buffer.size
    transaction.two.phase.commit.enable unclean.leader.election.interval.ms unstable.api.versions.enable
    unstable.feature.versions.enable
"""
# Gone from Kafka 4, but still found in many files.
_KAFKA_3 = """
    broker.id.generation.enable controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms
    inter.broker.protocol.version log.message.downconversion.enable log.message.format.version
    offsets.commit.required.acks reserved.broker.max.id leader.imbalance.per.broker.percentage
    zookeeper.clientCnxnSocket zookeeper.clientcnxnsocket
    zookeeper.connection.timeout.ms zookeeper.max.in.flight.requests zookeeper.session.timeout.ms
"""
KAFKA_KEYS: Final = (*_KAFKA_4.split(), *_KAFKA_3.split(), *_UNSAFE_TO_IGNORE)


def is_kafka_key(key: str) -> bool:
    return key in KAFKA_KEYS or key.startswith(_OPEN_PREFIXES)


def check_safe_to_ignore(key: str, text: str) -> None:
    """Raises InvalidConfig, which never quotes the value: it may be a password."""
    if key in _UNSAFE_TO_IGNORE or key.startswith(_SECURITY_PREFIXES):
        lacking, harmless = _UNSAFE_TO_IGNORE.get(key, ("such security setting", ""))
        if text.lower() not in ("", harmless):
            raise InvalidConfig(f"Klamm has no {lacking}, and will not ignore {key!r}. Remove that key.")
    elif key == "process.roles" and "broker" not in split(text):
        raise InvalidConfig("process.roles lacks broker. Every Klamm node is one: use a broker's settings.")


def check_may_run_alone(given: Mapping[str, str]) -> None:
    """Brokers that were meant for one cluster must not each begin their own."""
    for key in ("controller.quorum.voters", "controller.quorum.bootstrap.servers"):
        if len(split(given.get(key, ""))) > 1:
            raise InvalidConfig(
                f"{key} describes a cluster of several nodes, but this broker would run alone. "
                "Name the cluster's etcd or ZooKeeper in --store, or remove that key."
            )
