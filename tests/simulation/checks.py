"""What must hold inside the cluster, where clients cannot see: always, or once it has come to rest."""

from klamm.broker.config.topic import DAY_MS
from klamm.broker.log.directory import parse_partition
from klamm.protocol.payload import Span
from tests.broker.log.compacting import committed_records, table_of
from tests.simulation.scheduler import Violation
from tests.support.wire import batches_in


def trusted_replicas_are_complete(cluster, histories):
    """Any of these may be elected next. Waiting until one is would find the same bug far less often."""
    for history in histories:
        if history.is_promised and not history.is_deleted:
            state = cluster.image.topics[history.topic].partitions[history.index]
            for machine in (cluster[node] for node in state.isr + state.elr):
                # One that is not ready may have yet to say that it lost data.
                copy = machine.is_ready and machine.replicas.partitions.get((history.topic, history.index))
                if (
                    copy
                    and copy.topic_id == history.topic_id
                    and copy.log.end_offset < history.committed_below
                ):
                    detail = f"ends at {copy.log.end_offset}, but {history.committed_below} are committed"
                    raise Violation("trusted replica incomplete", f"{history} on {machine.name} {detail}")


def unsettled(cluster):
    """Why the cluster is not at rest yet, or None."""
    image = cluster.image
    for node, machine in cluster.machines.items():
        if not (machine.is_ready and image.is_active(node) and machine.image.position == image.position):
            return f"{machine.name} is not serving with the latest metadata"
    for topic in image.topics.values():
        for index, state in enumerate(topic.partitions):
            if state.target or len(state.isr) < len(state.replicas):
                return f"{topic.name}-{index} is {state}"
            copies = [cluster[node].replicas.partitions.get((topic.name, index)) for node in state.replicas]
            ends = [copy and (copy.high_watermark, copy.log.end_offset) for copy in copies]
            if None in ends or len({offset for pair in ends for offset in pair}) > 1:
                return f"the copies of {topic.name}-{index} have the watermarks and ends {ends}"
    return None


def stored_batches(machine, topic, index):
    """The bytes of each batch that a broker holds of a partition, by base offset, straight from its disk."""
    directory, batches = f"{machine.config.data_dir}/{topic}-{index}", {}
    for name in machine.disk.list_directory(directory):
        if name.endswith(".log"):
            file = machine.disk.open(f"{directory}/{name}")
            data = file.read(0, file.size())
            batches |= {
                header.base_offset: data[at : at + header.size] for header, at in batches_in(Span(data))
            }
    return batches


def replicas_are_identical(cluster):
    for topic in cluster.image.topics.values():
        for index, state in enumerate(topic.partitions):
            machines = [cluster[node] for node in state.replicas]
            logs = [machine.replicas.partitions[topic.name, index].log for machine in machines]
            if "compact" in logs[0].config.cleanup_policy and logs[0].config.max_compaction_lag_ms < DAY_MS:
                _tables_are_identical(logs)
                continue
            # Each replica applies retention by itself.
            start = max(log.start_offset for log in logs)
            first, *others = [
                {
                    offset: batch
                    for offset, batch in stored_batches(m, topic.name, index).items()
                    if offset >= start
                }
                for m in machines
            ]
            for other in others:
                if differing := [key for key in sorted(first | other) if first.get(key) != other.get(key)]:
                    raise Violation("replicas differ", f"{topic.name}-{index} at offset {differing[0]}")


def _tables_are_identical(logs):
    """Each replica cleans by itself, so their bytes differ, but not what a consumer makes of them."""
    first, *others = [
        table_of(committed_records(log)) | {"is stable": log.stable_offset(log.end_offset) == log.end_offset}
        for log in logs
    ]
    for other in others:
        if differing := [key for key in first | other if first.get(key) != other.get(key)]:
            raise Violation("replicas differ", f"{logs[0].path} about {differing[0]!r}")


def removed_copies_are_deleted(cluster):
    for node, machine in cluster.machines.items():
        assigned = [
            (topic.name, index)
            for topic in cluster.image.topics.values()
            for index, state in enumerate(topic.partitions)
            if node in state.replicas
        ]
        for name in machine.disk.list_directory(machine.config.data_dir):
            if name.endswith("-delete") or parse_partition(name) not in (None, *assigned):
                raise Violation("copy not deleted", f"{machine.name} still has {name}")


def nothing_committed_was_truncated(cluster):
    for line in cluster.trace.lines:
        if "loses committed records" in line:
            raise Violation("committed records truncated", line.strip())


AT_REST = [replicas_are_identical, removed_copies_are_deleted]
