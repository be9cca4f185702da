"""Limits the bytes a second that moving replicas take, so that clients keep their share (KIP-73)."""

from typing import Final

from klamm.broker.metadata.image import ALL_BROKERS, Image

UNLIMITED: Final = 2**63 - 1
# How much unused allowance is saved up.
BURST_SECONDS: Final = 1.0


class Throttle:
    """A token bucket that can go into debt, since a batch is sent whole however large it is."""

    def __init__(self, key: str) -> None:
        self._key = key
        self.rate = UNLIMITED
        self._allowance = 0.0
        self._filled_at = 0.0

    def configure(self, image: Image, node_id: int) -> None:
        settings = image.broker_configs.get(ALL_BROKERS, {}) | image.broker_configs.get(str(node_id), {})
        self.rate = max(1, int(settings.get(self._key, UNLIMITED)))

    def applies(self, throttled_replicas: tuple[str, ...], partition: int, node_id: int) -> bool:
        return self.rate != UNLIMITED and (
            "*" in throttled_replicas or f"{partition}:{node_id}" in throttled_replicas
        )

    def allowance(self, now: float) -> int:
        """The bytes that may go now. None may unless it is positive."""
        earned = (now - self._filled_at) * self.rate
        self._allowance = min(self._allowance + earned, self.rate * BURST_SECONDS)
        self._filled_at = now
        return int(self._allowance)

    def spend(self, size: int) -> None:
        self._allowance -= size

    def seconds_to_wait(self) -> float:
        """Never long, as the rate may be raised meanwhile."""
        return min(max(0.0, -self._allowance / self.rate), BURST_SECONDS)
