"""Bounds the memory that a set of connections holds together, in half-read requests and unsent answers.

Waiting for room would let peers that never finish hold it for ever. So when it runs out, the connection that
has held its share the longest without getting a request through is closed.
"""

from typing import Final, Protocol

from klamm.errors import ProtocolError

# Closing a connection for less than this would free no more than the connection itself takes.
FREE_BYTES: Final = 4096


class Holder(Protocol):
    def close(self, error: Exception | None = None) -> None:
        """Must give back its share."""


class Budget:
    def __init__(self, max_bytes: int) -> None:
        self.used_bytes = 0
        self._max_bytes = max_bytes
        # The one that has been stuck the longest comes first.
        self._shares: dict[Holder, int] = {}

    def hold(self, holder: Holder, count: int, *, has_advanced: bool) -> None:
        """Set a holder's share. That may close any holder, this one too."""
        self.used_bytes -= self._shares.get(holder, 0)
        if has_advanced or not count:
            self._shares.pop(holder, None)
        if not count:
            return
        self._shares[holder] = count
        self.used_bytes += count
        if count > self._max_bytes:
            # Closing the others would not make room for it.
            holder.close(
                ProtocolError(
                    f"Its requests and responses alone take {count:,} bytes, more than the "
                    f"{self._max_bytes:,} of queued.max.request.bytes."
                )
            )
        while self.used_bytes > self._max_bytes:
            oldest, share = next(iter(self._shares.items()))
            oldest.close(
                ProtocolError(
                    f"Requests and responses fill the {self._max_bytes:,} bytes of queued.max.request.bytes, "
                    f"and this connection has held {share:,} of them the longest."
                )
            )
