"""One consumer in a group, as the scenarios see it."""

from tests.support.waiting import wait_until

# A member learns of a rebalance at its next heartbeat, so this sets the pace of the tests.
HEARTBEAT_MS = 100
SESSION_MS = 45_000  # Longer than any test waits: no scenario may pass thanks to an expiry.
POLL_MS = 20


class Member:
    """A subclass has `poll`, `commit` and `close`, and reports to the attributes here."""

    def __init__(self):
        self.partitions = frozenset()
        self.revoked = []  # Every partition that was ever taken away.
        self.records = []

    def on_assigned(self, partitions):
        self.partitions |= set(partitions)

    def on_revoked(self, partitions):
        self.partitions -= set(partitions)
        self.revoked += partitions


def poll_until(members, condition, what):
    """Keep all members polling, as a rebalance needs, until the condition holds."""

    def step():
        for member in members:
            member.poll()
        return condition()

    wait_until(step, what, interval=0)


def poll_until_balanced(members, partitions):
    def balanced():
        owned = sorted(partition for member in members for partition in member.partitions)
        shares = {len(member.partitions) for member in members}
        return owned == list(range(partitions)) and len(shares) == 1

    poll_until(members, balanced, f"{len(members)} members to share {partitions} partitions")


def numbers(topic_partitions):
    return [each.partition for each in topic_partitions]
