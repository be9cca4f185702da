"""A group's lag as a whole, when that of a partition is not known."""

import pytest

from klamm import TopicPartition
from klamm.ops.extents import Extent
from klamm.ops.lag import GroupLag, PartitionLag

EXTENT = Extent(start=0, stable_end=10, end=10)
CAUGHT_UP = PartitionLag(TopicPartition("orders", 0), None, 10, EXTENT, seconds=0)
BEHIND = PartitionLag(TopicPartition("orders", 1), None, 4, EXTENT, seconds=30)
NEVER_COMMITTED = PartitionLag(TopicPartition("orders", 2), None, None, EXTENT)
OFFLINE = PartitionLag(TopicPartition("orders", 3), None, 4, None)


@pytest.mark.parametrize(
    ("partitions", "records", "seconds"),
    [
        ([CAUGHT_UP, BEHIND, NEVER_COMMITTED], 6, 30),
        ([CAUGHT_UP, OFFLINE], None, None),
        ([BEHIND, OFFLINE], None, 30),
    ],
)
def test_a_partition_that_is_offline_does_not_pass_for_caught_up(partitions, records, seconds):
    lag = GroupLag(None, partitions, measured_at=0)
    assert (lag.records, lag.seconds) == (records, seconds)
