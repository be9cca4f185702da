"""Reads the metadata log as it is written, so it knows the true image, and traces and counts what changes."""

from msgspec import msgpack

from klamm.broker.metadata import changes
from klamm.broker.metadata.image import NO_LEADER, Image
from klamm.broker.metadata.log import Proposal


class Observer:
    def __init__(self, trace, *, allows_unclean):
        self.image = Image()
        self._trace = trace
        self._allows_unclean = allows_unclean

    def take(self, entry):
        proposal = msgpack.decode(entry.data, type=Proposal)
        before, self.image = self.image, changes.apply(self.image, proposal.changes)
        for change in proposal.changes:
            self._trace.note(f"entry {entry.position}", self._describe(change, before))

    def _describe(self, change, before):
        match change:
            case changes.PartitionChanged(topic_id, index, state):
                topic = before.topic_by_id(topic_id)
                self._count(topic.partitions[index], state)
                fields = [name for name in state.__struct_fields__ if getattr(state, name) != ()]
                return f"{topic.name}-{index} " + " ".join(f"{f}={getattr(state, f)}" for f in fields)
            case changes.BrokerChanged(broker):
                flags = [name for name in ("fenced", "stopping", "lost_data") if getattr(broker, name)]
                return f"broker {broker.node_id} of epoch {broker.epoch} is {', '.join(flags) or 'active'}"
            case changes.TopicCreated(topic):
                return f"{topic.name} is created on {[state.replicas for state in topic.partitions]}"
            case changes.ControllerElected(_, epoch) if epoch > 1:
                self._trace.count("election of a controller")
        return repr(change)

    def _count(self, old, new):
        if new.leader not in (old.leader, NO_LEADER):
            if new.leader in old.isr:
                kind = "of the preferred replica" if old.leader in new.isr else "from the ISR"
            elif new.leader in old.elr:
                kind = "of an eligible replica"
            else:
                kind = "that may be unclean" if self._allows_unclean else "by log end"
            self._trace.count(f"election {kind}")
        if old.target and not new.target:
            self._trace.count("reassignment " + ("finished" if new.replicas == old.target else "cancelled"))
