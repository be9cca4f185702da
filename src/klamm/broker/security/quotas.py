"""Meters the bytes that clients produce and fetch, and says how long each must wait (KIP-13, KIP-55).

A meter is a bucket that fills at the quota's rate. A request is never refused: it takes what it needs, and
its connection then waits until the debt is paid.
"""

from collections import OrderedDict
from typing import Final

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.image import DEFAULT_ENTITY, Image

# Clients choose their ids, so there could be any number. The meter that was used longest ago goes.
MAX_METERS: Final = 100_000
# What a fetch may run into debt by. Consumers that share a meter wait for each other's debts, and librdkafka
# gives up on a connection that has not been read for a minute.
FETCH_CREDIT_SECONDS: Final = 0.25


class Meter:
    __slots__ = ("_balance", "_burst_seconds", "_updated_at", "rate")

    def __init__(self, rate: float, burst_seconds: float, now: float) -> None:
        self.rate = rate
        self._burst_seconds = burst_seconds
        self._balance = self.burst_bytes
        self._updated_at = now

    @property
    def burst_bytes(self) -> float:
        return self.rate * self._burst_seconds

    def fetch_bytes(self, now: float) -> int:
        """The most for one fetch, which is given its first batch regardless."""
        self.spend(0, now)
        return int(max(self._balance, self.rate * FETCH_CREDIT_SECONDS, 1))

    def spend(self, count: int, now: float) -> float:
        """Returns the seconds until the meter is out of debt."""
        earned = (now - self._updated_at) * self.rate
        self._balance = min(self._balance + earned, self.burst_bytes) - count
        self._updated_at = now
        return max(0.0, -self._balance / self.rate)


class Quotas:
    def __init__(self, config: BrokerConfig) -> None:
        self.are_set = False
        # Kafka averages over its windows, of which the newest is only partly over.
        self._burst_seconds = max(config.quota_window_num - 1, 1) * config.quota_window_size_seconds
        self._rates: dict[tuple[str, str, str], float] = {}
        self._meters: OrderedDict[int, Meter] = OrderedDict()

    def follow(self, before: Image, after: Image) -> None:
        if after.quotas is not before.quotas:
            self._rates = {
                (kind, quota.entity.user, quota.entity.client_id): rate
                for quota in after.quotas
                for kind, rate in quota.values.items()
            }
            self.are_set = bool(self._rates)

    def meter(self, kind: str, user: str, client_id: str, now: float) -> Meter | None:
        """That of the most specific quota. All who differ only in what it leaves out share the meter."""
        for user_part in (f"={user}", DEFAULT_ENTITY, ""):
            for client_part in (f"={client_id}", DEFAULT_ENTITY, ""):
                rate = self._rates.get((kind, user_part, client_part))
                if rate is not None:
                    # A hash, as a client id may be 32 KiB long.
                    key = hash((kind, user_part and f"={user}", client_part and f"={client_id}"))
                    return self._shared(key, rate, now)
        return None

    def _shared(self, key: int, rate: float, now: float) -> Meter:
        meter = self._meters.get(key)
        if meter is None:
            if len(self._meters) >= MAX_METERS:
                self._meters.popitem(last=False)
            meter = self._meters[key] = Meter(rate, self._burst_seconds, now)
        self._meters.move_to_end(key)
        meter.rate = rate
        return meter
