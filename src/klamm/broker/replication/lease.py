"""How a broker knows that it has not been replaced as leader.

While its session in the store lasts, nobody fences it. Without one it goes by its followers: the next
leader would be an in-sync or eligible replica, so as long as all of those still fetch from it, there is none.
A store outage therefore stops no traffic, and a broker that alone is cut off does not linger.
"""

from math import inf

from klamm.broker.replication.isr import Isr


class Lease:
    def __init__(self, timeout: float) -> None:
        self.session_expires_at = 0.0
        # When each follower's latest fetch came.
        self.heard_from: dict[int, float] = {}
        self._timeout = timeout

    def covers(self, isr: Isr, now: float) -> bool:
        return now <= self.session_expires_at or all(
            follower.is_fetching and now - self.heard_from.get(node, -inf) <= self._timeout
            for node, follower in isr.possible_successors()
        )
