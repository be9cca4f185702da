"""Whether a broker that has started is registered and caught up, so that the next may be restarted."""

from klamm.broker.metadata.image import NO_LEADER, Image


class Readiness:
    def __init__(self, node_id: int) -> None:
        self._node_id = node_id
        self._has_caught_up = False

    def obstacle(self, image: Image, *, is_cut_off: bool) -> str | None:
        if is_cut_off or not image.is_active(self._node_id):
            self._has_caught_up = False
            return "Cut off from the cluster." if is_cut_off else "Fenced or stopping."
        # Falling behind later is no reason to take a broker out of service: it may lead other partitions.
        if not self._has_caught_up and (behind := self._count_behind(image)):
            return f"Catching up. Replicas not in sync: {behind}."
        self._has_caught_up = True
        return None

    def _count_behind(self, image: Image) -> int:
        # A partition without a leader may be waiting for a broker that is started only once this is ready.
        return sum(
            self._node_id in (state.original or state.replicas) and self._node_id not in state.isr
            for topic in image.topics.values()
            for state in topic.partitions
            if state.leader != NO_LEADER
        )
