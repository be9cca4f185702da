"""Every check can fail: each of these bugs is caught, by the rule that it breaks."""

import pytest

from tests.simulation import planted
from tests.simulation.plan import draw
from tests.simulation.run import simulate

# Any change to the broker changes what a seed does, so no test relies on a particular one.
SEEDS = range(300)
BRIEF = {"seconds": 6, "fault_interval": 0.4, "think_seconds": 0.15, "partitions": 1}
PREFERRED = "request for preferred leaders"
SPLITS = ["isolated broker", "crash"]
# A bug, the rule that catches it, and the faults and chores that bring it out.
BUGS = [
    (planted.truncation_to_the_high_watermark, "acknowledged record lost", ["crash of all brokers"], []),
    (planted.truncation_to_the_high_watermark, "trusted replica incomplete", ["crash"], [PREFERRED]),
    (planted.acknowledgement_before_replication, "acknowledged record lost", SPLITS, [PREFERRED]),
    (
        planted.acknowledgement_before_the_sync,
        "acknowledged record lost",
        ["slow disk", "power cut of all brokers"],
        [],
    ),
    (planted.reading_before_replication, "read record lost", SPLITS, []),
    (
        planted.trust_in_a_broker_that_lost_data,
        "trusted replica incomplete",
        ["crash of all brokers", "wiped disk"],
        [],
    ),
    (planted.no_comparison_of_epochs, "replicas differ", SPLITS, []),
    (planted.no_memory_of_producers, "record duplicated", ["reset connections", "pause"], []),
    (planted.no_memory_of_batches, "producer refused", ["reset connections", "pause"], []),
    (planted.no_check_of_sequences, "records reordered", ["full disk"], []),
    (
        planted.latest_offset_from_a_new_leader_at_once,
        "high watermark fell",
        ["graceful restart", "cut link"],
        [PREFERRED],
    ),
    (planted.coordinator_that_does_not_load, "committed offset went back", ["graceful restart"], []),
    (planted.producer_ids_from_one_block, "producer id reused", ["crash"], []),
    (planted.followers_that_never_rejoin, "no progress", ["graceful restart"], []),
    (planted.copies_that_stay, "copy not deleted", ["pause"], ["reassignment"]),
    (planted.broker_that_gives_up, "broker died", ["pause"], []),
    (planted.request_that_fails, "traceback", ["pause"], []),
]
TRANSACTION_BUGS = [
    (planted.aborted_transactions_that_are_not_listed, "aborted record read", ["pause"], []),
    (planted.markers_that_skip_a_partition, "transaction hangs", ["pause"], []),
    (planted.commits_that_abort_one_partition, "partial transaction", ["pause"], []),
]
COMPACTION_BUGS = [
    (planted.stale_replicas_that_just_go_on, "deleted key revived", ["isolated broker", "crash"], []),
    (planted.cleaning_that_drops_every_record, "last value lost", ["pause"], []),
]
CLIENT_BUGS = [(planted.auto_commit_of_unfinished_records, "record skipped", ["pause"], [])]
CONSUMER_GROUP_BUGS = [(planted.assignment_before_revocation, "partition owned twice", ["pause"], [])]
PRODUCER_BUGS = [(planted.lost_answers_taken_for_refusals, "refused record written", SPLITS, [])]
BUGS += PRODUCER_BUGS + TRANSACTION_BUGS + COMPACTION_BUGS + CONSUMER_GROUP_BUGS + CLIENT_BUGS


@pytest.mark.uncompiled_only
@pytest.mark.parametrize(
    ("plant", "rule", "faults", "chores"), BUGS, ids=[f"{b[0].__name__}: {b[1]}" for b in BUGS]
)
def test_a_planted_bug_is_caught(monkeypatch, plant, rule, faults, chores):
    changes = BRIEF | {
        "faults": faults,
        "chores": chores,
        "has_transactions": plant in [bug[0] for bug in TRANSACTION_BUGS],
        "has_compaction": plant in [bug[0] for bug in COMPACTION_BUGS],
        "has_consumer_group": plant in [bug[0] for bug in CONSUMER_GROUP_BUGS],
        "has_klamm_group": plant in [bug[0] for bug in CLIENT_BUGS],
        "has_klamm_producers": plant in [bug[0] for bug in PRODUCER_BUGS],
        "looks_inside": rule == "trusted replica incomplete",
    }

    if changes["has_consumer_group"]:
        # A lone partition never has to move.
        changes["partitions"] = 3

    def broken_rule(seed):
        violation = simulate(seed, **changes).violation
        return violation and violation.rule

    seeds = (seed for seed in SEEDS if not draw(seed).is_reckless)
    with monkeypatch.context() as planting:
        plant(planting)
        caught_by = next((seed for seed in seeds if broken_rule(seed) == rule), None)
    assert caught_by is not None
    assert broken_rule(caught_by) is None
