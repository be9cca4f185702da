import math

import pytest

from klamm import TopicPartition
from klamm.ops.extents import Extent
from klamm.ops.lag import PartitionLag
from klamm.ops.pace import Commits, Share, catch_up_seconds
from klamm.ops.wording import duration


@pytest.mark.parametrize("phase", [0, 0.5, 1.75, 3, 4.75])
def test_a_rate_does_not_depend_on_when_the_commits_fall(phase):
    commits = Commits(0, 0)
    for now in (quarter / 4 for quarter in range(1, 49)):
        commits.see(now, int((now + phase) // 5) * 500)
    assert commits.rate(12) == 100


def test_a_single_commit_is_spread_over_the_watch_and_a_rewind_is_no_progress():
    forward, back = Commits(0, 100), Commits(0, 100)
    forward.see(1, 220)
    back.see(1, 0)
    assert (forward.rate(12), back.rate(12)) == (10, 0)


def share(records, seconds, consumed, produced):
    lag = PartitionLag(TopicPartition("orders", 0), None, 0, Extent(0, records, records), 0, seconds)
    return Share(None, [lag], consumed, produced)


def test_a_group_has_caught_up_when_its_slowest_member_has():
    keeping_up, quick, slow = share(5, 1, 99, 100), share(1000, 60, 200, 100), share(1000, 60, 110, 100)
    assert catch_up_seconds([keeping_up, quick, slow], behind_after=10) == 100
    assert catch_up_seconds([quick, share(1, 60, 0, 0)], behind_after=10) == math.inf
    assert catch_up_seconds([share(0, 0, 0, 0)], behind_after=10) == 0


def test_a_duration_has_two_units_at_most():
    assert [duration(s) for s in (0.4, 59.6, 61, 3605, 3725, 90_061)] == [
        "0s",
        "1m",
        "1m1s",
        "1h",
        "1h2m",
        "1d1h",
    ]
