"""A transactional producer that does one request at a time, and only reports its error code."""

from klamm import errors
from klamm.protocol.messages import (
    add_offsets_to_txn,
    add_partitions_to_txn,
    describe_transactions,
    end_txn,
    find_coordinator,
    init_producer_id,
    produce,
)
from tests.support.batches import is_commit
from tests.support.waiting import wait_until
from tests.support.wire import batch_of, batches_in, produce_request

NOT_READY = (
    errors.CoordinatorLoadInProgress.code,
    errors.CoordinatorNotAvailable.code,
    errors.NotCoordinator.code,
)


class RawProducer:
    """With `bumps`, it follows KIP-890: it enrols nothing, and has a new epoch for each transaction."""

    def __init__(self, wire, transactional_id, *, bumps=False):
        self.wire, self.transactional_id, self.bumps = wire, transactional_id, bumps
        self.id = self.epoch = -1
        self.sequences = {}

    def start(self, timeout_ms=60_000):
        """Take over the transactional id, however long that takes."""

        def initialize():
            self.wire.call(
                find_coordinator.API, 3, find_coordinator.FindCoordinatorRequest(self.transactional_id, 1)
            )
            code = self.initialize(timeout_ms=timeout_ms)
            assert code in (0, errors.ConcurrentTransactions.code, *NOT_READY)
            return code == 0

        wait_until(initialize, "a producer id")
        return self

    def initialize(self, *, claim=False, timeout_ms=60_000, version=5):
        held = (self.id, self.epoch) if claim else (-1, -1)
        request = init_producer_id.InitProducerIdRequest(self.transactional_id, timeout_ms, *held)
        return self._adopt(self.wire.call(init_producer_id.API, version, request))

    def enrol(self, topic, *partitions, version=3):
        topics = [add_partitions_to_txn.AddPartitionsToTxnTopic(topic, list(partitions or [0]))]
        request = add_partitions_to_txn.AddPartitionsToTxnRequest(
            [], self.transactional_id, self.id, self.epoch, topics
        )
        (result,) = self.wire.call(add_partitions_to_txn.API, version, request).results_by_topic_v3_and_below
        codes = [
            code
            for _, code in sorted(
                (p.partition_index, p.partition_error_code) for p in result.results_by_partition
            )
        ]
        return codes if partitions else codes[0]

    def enrol_group(self, group_id, *, version=3):
        request = add_offsets_to_txn.AddOffsetsToTxnRequest(
            self.transactional_id, self.id, self.epoch, group_id
        )
        return self.wire.call(add_offsets_to_txn.API, version, request).error_code

    def produce_request(self, topic, value=b"v", partition=0):
        sequence = self.sequences.get((topic, partition), 0)
        identity = {"producer_id": self.id, "producer_epoch": self.epoch, "base_sequence": sequence}
        request = produce_request(topic, batch_of(value, key=b"k", transactional=True, **identity), partition)
        request.transactional_id = self.transactional_id
        return request

    def send(self, topic, value=b"v", partition=0, *, version=None):
        """Only the Produce request."""
        request = self.produce_request(topic, value, partition)
        response = self.wire.call(produce.API, version or (12 if self.bumps else 11), request)
        code = response.responses[0].partition_responses[0].error_code
        self.sequences[topic, partition] = self.sequences.get((topic, partition), 0) + (code == 0)
        return code

    def write(self, topic, value=b"v", partition=0):
        """Enrol and send, as a client would."""
        if not self.bumps:
            assert self.enrol(topic, partition) == [0]
        assert self.send(topic, value, partition) == 0
        return self

    def end(self, commit, *, version=None):
        request = end_txn.EndTxnRequest(self.transactional_id, self.id, self.epoch, commit)
        version = (5 if self.bumps else 4) if version is None else version
        response = self.wire.call(end_txn.API, version, request)
        return self._adopt(response) if version >= 5 else response.error_code

    def finish(self, commit):
        """End the transaction, and wait for its markers."""
        assert self.end(commit) == 0
        self.wait_for("CompleteCommit" if commit else "CompleteAbort")
        return self

    def describe(self):
        request = describe_transactions.DescribeTransactionsRequest([self.transactional_id])
        return self.wire.call(describe_transactions.API, 0, request).transaction_states[0]

    def wait_for(self, state):
        wait_until(lambda: self.describe().transaction_state == state, f"the state {state}")

    def _adopt(self, response):
        if response.error_code == 0:
            self.id, self.epoch, self.sequences = response.producer_id, response.producer_epoch, {}
        return response.error_code


def history(wire, topic, partition=0):
    """What each batch in a partition is, with its producer epoch."""
    span = wire.fetch(topic, 0, partition).records

    def kind(header, at):
        return "records" if not header.is_control else "commit" if is_commit(span.data, at) else "abort"

    return [(kind(header, at), header.producer_epoch) for header, at in batches_in(span)]
