"""Offsets, their expiry and the replay of the log."""

import pytest

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.groups.classic import State
from klamm.broker.groups.ledger import Commit, Ledger
from klamm.broker.groups.offsets import Committer
from klamm.broker.groups.records import decode_record
from klamm.broker.metadata.changes import TopicCreated, TopicDeleted, apply
from klamm.broker.metadata.image import Image
from klamm.errors import (
    CoordinatorNotAvailable,
    GroupSubscribedToTopic,
    MessageTooLarge,
    NonEmptyGroup,
    OffsetMetadataTooLarge,
)
from tests.broker.groups.scenario import Scenario, SetClock, new_topic

DAY_MS = 24 * 3600 * 1000
ORDERS, REFUNDS = new_topic("orders"), new_topic("refunds", 5000)


class Books:
    """A ledger with one group, "g", that keeps offsets for seven days."""

    def __init__(self):
        self.clock = SetClock()
        self.image = apply(Image(), [TopicCreated(ORDERS), TopicCreated(REFUNDS)])
        self.log = []
        self.failure = None
        self.ledger = self.replayed([])

    def replayed(self, records=None):
        ledger = Ledger(BrokerConfig(), self.clock, lambda: self.image, self._write)
        for key, value in self.log if records is None else records:
            ledger.apply(*decode_record(key, value), 0)
        return ledger

    def members(self, **options):
        return Scenario(
            self.ledger.ensure("g"), lambda record, now: self.ledger.store_group("g", record, now)
        ).settle("ann", **options)

    def commit(self, *commits, member="", generation=-1):
        return self.ledger.commit("g", Committer(member, None, generation), commits, 0)

    def after_days(self, days):
        self.clock.now_ms += days * DAY_MS
        self.ledger.expire("g", 0)
        assert offsets(self.replayed()) == offsets(self.ledger)
        return offsets(self.ledger)

    def _write(self, records, producer=None):
        if self.failure:
            raise self.failure
        if sum(len(key) + len(value or b"") for key, value in records) > 50_000:
            raise MessageTooLarge
        self.log += records


def offsets(ledger):
    return {where: value.offset for where, value in ledger.fetch("g", None).items()}


@pytest.fixture
def books():
    return Books()


def test_metadata_and_leader_epoch_read_back_unchanged(books):
    books.commit(Commit(ORDERS, 1, 42, leader_epoch=7, metadata="größe \0 ✓"))
    for ledger in (books.ledger, books.replayed()):
        [(where, value)] = ledger.fetch("g", [("orders", 0), ("orders", 1)]).items()
        assert (where, value.offset, value.leader_epoch, value.metadata) == (
            ("orders", 1),
            42,
            7,
            "größe \0 ✓",
        )


def test_too_much_metadata_fails_only_its_own_partition(books):
    verdicts = books.commit(
        Commit(ORDERS, 0, 1, metadata="x" * 4097), Commit(ORDERS, 1, 2, metadata="x" * 4096)
    )
    assert [type(verdict) for verdict in verdicts] == [OffsetMetadataTooLarge, type(None)]
    assert offsets(books.ledger) == {("orders", 1): 2}


def test_a_partition_that_a_commit_repeats_is_written_once(books):
    books.commit(*[Commit(ORDERS, 0, offset) for offset in range(5000)])
    assert (len(books.log), offsets(books.ledger)) == (1, {("orders", 0): 4999})


def test_a_write_that_fails_changes_nothing(books):
    books.commit(Commit(ORDERS, 0, 1))
    books.failure = CoordinatorNotAvailable()
    for change in (
        lambda: books.commit(Commit(ORDERS, 0, 2)),
        lambda: books.ledger.delete_offsets("g", [("orders", 0)], 0),
        lambda: books.ledger.delete_group("g", 0),
        lambda: books.ledger.commit("other", Committer(), [Commit(ORDERS, 0, 2)], 0),
    ):
        with pytest.raises(CoordinatorNotAvailable):
            change()
    assert (list(books.ledger.groups), offsets(books.ledger)) == (["g"], {("orders", 0): 1})


def test_offsets_committed_from_outside_expire_one_by_one_and_the_group_with_the_last(books):
    books.commit(Commit(ORDERS, 0, 1))
    books.after_days(1)
    books.commit(Commit(ORDERS, 1, 2))
    assert len(books.after_days(5)) == 2
    assert books.after_days(1) == {("orders", 1): 2}
    assert books.after_days(1) == {}
    assert books.ledger.groups == books.replayed().groups == {}


def test_a_stable_group_loses_only_the_offsets_of_topics_that_it_does_not_subscribe_to(books):
    books.members()
    books.commit(Commit(ORDERS, 0, 1), Commit(REFUNDS, 0, 2), member="ann", generation=1)
    assert books.after_days(100) == {("orders", 0): 1}


@pytest.mark.parametrize("options", [{"protocol_type": "connect"}, {"protocols": {"range": b"unreadable"}}])
def test_nothing_expires_while_members_might_read_anything(books, options):
    books.members(**options)
    books.commit(Commit(REFUNDS, 0, 2), member="ann", generation=1)
    assert books.after_days(100) == {("refunds", 0): 2}


def test_nothing_expires_during_a_rebalance(books):
    group = books.members()
    books.commit(Commit(ORDERS, 0, 1), Commit(REFUNDS, 0, 2), member="ann", generation=1)
    group.arrive("bob")
    assert len(books.after_days(100)) == 2
    group.rejoin("ann")
    assert len(books.after_days(100)) == 2


@pytest.mark.parametrize("restart", [False, True])
def test_retention_counts_from_when_the_group_became_empty(books, restart):
    group = books.members()
    books.commit(Commit(ORDERS, 0, 1), member="ann", generation=1)
    books.after_days(100)
    group.leave("ann")
    books.after_days(3)
    if restart:
        books.ledger = books.replayed()
    assert books.after_days(3) == {("orders", 0): 1}
    assert books.after_days(1) == {}


def test_an_offset_that_is_reset_in_a_long_empty_group_gets_its_full_retention(books):
    books.members().leave("ann")
    books.clock.now_ms += 6 * DAY_MS
    books.commit(Commit(ORDERS, 0, 1))
    assert books.after_days(6) == {("orders", 0): 1}


def test_a_commit_may_bring_its_own_retention(books):
    books.commit(Commit(ORDERS, 0, 1, retention_ms=DAY_MS), Commit(ORDERS, 1, 2, retention_ms=2**63 - 1))
    books.ledger = books.replayed()
    assert books.after_days(1) == books.after_days(1000) == {("orders", 1): 2}


def test_an_empty_group_is_kept_while_somebody_is_about_to_join(books):
    group = books.members()
    group.leave("ann")
    group.arrive("bob", can_retry_with_id=True)
    books.after_days(100)
    assert books.ledger.groups["g"] is group.group


@pytest.mark.parametrize("recreate", [False, True])
@pytest.mark.parametrize("while_leading", [False, True])
def test_deleting_a_topic_deletes_its_offsets(books, recreate, while_leading):
    books.commit(Commit(ORDERS, 0, 1), Commit(REFUNDS, 0, 2))
    changes = [TopicDeleted("orders"), TopicCreated(new_topic("orders", incarnation=1))]
    books.image = apply(books.image, changes if recreate else changes[:1])
    ledger = books.ledger if while_leading else books.replayed()
    assert ledger.fetch("g", [("orders", 0)]) == {}
    assert offsets(ledger) == {("refunds", 0): 2}
    ledger.drop_deleted_topics("g", 0)
    assert [decode_record(*record)[0].topic for record in books.log if record[1] is None] == ["orders"]


def test_only_the_offsets_of_topics_that_no_member_reads_can_be_deleted(books):
    books.members()
    books.commit(Commit(ORDERS, 0, 1), Commit(REFUNDS, 0, 2), member="ann", generation=1)
    verdicts = books.ledger.delete_offsets("g", [("orders", 0), ("refunds", 0), ("refunds", 1)], 0)
    assert [verdict and type(verdict) for verdict in verdicts] == [GroupSubscribedToTopic, None, None]
    assert offsets(books.replayed()) == {("orders", 0): 1}
    with pytest.raises(NonEmptyGroup):
        books.ledger.delete_group("g", 0)


def test_a_group_with_more_offsets_than_fit_a_batch_can_be_deleted(books):
    for partition in range(5000):
        books.commit(Commit(REFUNDS, partition, 1))
    books.ledger.delete_group("g", 0)
    replayed = books.replayed()
    assert (replayed.groups, offsets(replayed)) == ({}, {})


def test_replay_ends_the_same_whichever_outdated_records_compaction_has_removed(books):
    books.commit(Commit(ORDERS, 0, 1), Commit(ORDERS, 1, 1))
    books.members().leave("ann")
    books.ledger.delete_group("g", 0)
    books.commit(Commit(ORDERS, 0, 2))
    books.members()
    last = {key: at for at, (key, _) in enumerate(books.log)}
    outdated = [at for at in range(len(books.log)) if at not in last.values()]
    assert len(outdated) == 6
    for choice in range(2 ** len(outdated)):
        removed = [at for bit, at in enumerate(outdated) if choice >> bit & 1]
        ledger = books.replayed([record for at, record in enumerate(books.log) if at not in removed])
        group = ledger.groups["g"]
        assert (group.state, group.leader, offsets(ledger)) == (State.STABLE, "ann", {("orders", 0): 2})


def test_a_record_of_an_unknown_type_is_passed_over():
    assert decode_record(b"\0\x63whatever", b"\0\0") is None
