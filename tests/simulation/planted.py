"""Bugs to plant in the broker, each to show that a check can fail. Each takes pytest's `monkeypatch`."""

from contextlib import suppress

from klamm.broker.api import fetch as api_fetch
from klamm.broker.groups.consumer.state import GroupState
from klamm.broker.log.cleaner import verdicts
from klamm.broker.log.manager import LogManager
from klamm.broker.log.producers import Producers
from klamm.broker.metadata import elections, producer_ids
from klamm.broker.replication.coordinator_log import CoordinatorLog
from klamm.broker.replication.follower import Follower
from klamm.broker.replication.isr import Isr
from klamm.broker.replication.leader import Leader
from klamm.broker.replication.partition import Partition
from klamm.broker.replication.replicas import Replicas
from klamm.broker.transactions.markers import Markers
from klamm.client.consumer.assignment import Assignment
from klamm.client.producer import outbox
from klamm.errors import DeliveryFailed, KlammError, OutOfOrderSequenceNumber
from klamm.protocol.messages.fetch import AbortedTransaction


def truncation_to_the_high_watermark(monkeypatch):
    """What Kafka did before KIP-101, whenever a replica began to follow."""
    begin = Follower.__init__

    def truncate_first(self, partition):
        begin(self, partition)
        partition.log.truncate_to(partition.high_watermark)

    monkeypatch.setattr(Follower, "__init__", truncate_first)


def acknowledgement_before_replication(monkeypatch):
    monkeypatch.setattr(Leader, "is_done", lambda self, offset, all_replicas: True)


def acknowledgement_before_the_sync(monkeypatch):
    monkeypatch.setattr(Partition, "written_offset", property(lambda self: self.log.end_offset))


def reading_before_replication(monkeypatch):
    monkeypatch.setattr(Isr, "replicated_offset", lambda self, written_offset, *_: written_offset)


def trust_in_a_broker_that_lost_data(monkeypatch):
    monkeypatch.setattr(elections, "_lost_data", lambda image, node_id: False)


def no_comparison_of_epochs(monkeypatch):
    """A follower's tail stays, and the leader's records go on top of it."""
    ask = Follower.request

    def without_epoch(self, max_bytes):
        request = ask(self, max_bytes)
        request.last_fetched_epoch = -1
        return request

    monkeypatch.setattr(Follower, "request", without_epoch)


def no_memory_of_producers(monkeypatch):
    monkeypatch.setattr(Producers, "check", lambda *_, **__: None)


def no_memory_of_batches(monkeypatch):
    check = Producers.check

    def refuse_retries(*arguments, **options):
        if check(*arguments, **options) is not None:
            raise OutOfOrderSequenceNumber

    monkeypatch.setattr(Producers, "check", refuse_retries)


def no_check_of_sequences(monkeypatch):
    check = Producers.check

    def allow_gaps(*arguments, **options):
        with suppress(OutOfOrderSequenceNumber):
            return check(*arguments, **options)

    monkeypatch.setattr(Producers, "check", allow_gaps)


def latest_offset_from_a_new_leader_at_once(monkeypatch):
    monkeypatch.setattr(Leader, "check_high_watermark", lambda self: None)


def coordinator_that_does_not_load(monkeypatch):
    async def replay_nothing(self, *_, **__):
        pass

    monkeypatch.setattr(CoordinatorLog, "replay", replay_nothing)


def producer_ids_from_one_block(monkeypatch):
    monkeypatch.setattr(
        producer_ids, "ProducerIdsClaimed", lambda _, real=producer_ids.ProducerIdsClaimed: real(0)
    )


def followers_that_never_rejoin(monkeypatch):
    monkeypatch.setattr(Leader, "review_isr", lambda self: None)


def copies_that_stay(monkeypatch):
    monkeypatch.setattr(LogManager, "delete", lambda self, topic, partition: None)


def broker_that_gives_up(monkeypatch):
    async def give_up(self, broker_epoch):
        raise KlammError("Planted.")

    monkeypatch.setattr(Replicas, "start", give_up)


def request_that_fails(monkeypatch):
    monkeypatch.setattr(Leader, "check_high_watermark", lambda self: 1 / 0)


def aborted_transactions_that_are_not_listed(monkeypatch):
    monkeypatch.setattr(api_fetch, "AbortedTransaction", lambda *_: AbortedTransaction(-1, 0))


def markers_that_skip_a_partition(monkeypatch):
    deliver = Markers.deliver

    def skipping(self, marker, partitions):
        return deliver(self, marker, [partition for partition in partitions if partition != ("ledger", 1)])

    monkeypatch.setattr(Markers, "deliver", skipping)


def commits_that_abort_one_partition(monkeypatch):
    append = Leader.append_marker

    def halfway(self, *arguments, commit, **options):
        return append(self, *arguments, commit=commit and self.partition.index == 0, **options)

    monkeypatch.setattr(Leader, "append_marker", halfway)


def stale_replicas_that_just_go_on(monkeypatch):
    """What Kafka does."""
    monkeypatch.setattr(Follower, "_can_go_on", lambda self, snapshot: True)


def cleaning_that_drops_every_record(monkeypatch):
    async def drop(self, header, data, at):
        return verdicts.DROPPED

    monkeypatch.setattr(verdicts.Verdicts, "_sift", drop)


def assignment_before_revocation(monkeypatch):
    monkeypatch.setattr(GroupState, "is_held_by_another", lambda *_: False)


def auto_commit_of_unfinished_records(monkeypatch):
    monkeypatch.setattr(Assignment, "take_back", lambda self: self._reader.finish())


def lost_answers_taken_for_refusals(monkeypatch):
    monkeypatch.setattr(outbox, "delivery_failed", lambda slot, cause, _: DeliveryFailed("", cause, False))
