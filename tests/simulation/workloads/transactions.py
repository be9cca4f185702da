"""Transactional producers of both protocols, read_committed consumers, and the books they must balance."""

import asyncio
from dataclasses import dataclass, field

from klamm import errors
from klamm.protocol.messages import (
    add_offsets_to_txn,
    add_partitions_to_txn,
    end_txn,
    init_producer_id,
    produce,
    txn_offset_commit,
)
from klamm.records.read import read_records
from tests.simulation import requests
from tests.simulation.scheduler import Violation
from tests.simulation.workloads.producers import RETRIABLE
from tests.support.batches import is_commit
from tests.support.wire import batch_of, batches_in, produce_request

TOPIC = "ledger"
PARTITIONS = 2
TRANSACTION_KEY = 1
TIMEOUT_MS = 4000
TRY_AGAIN = RETRIABLE | {
    error.code
    for error in (
        errors.ConcurrentTransactions,
        errors.CoordinatorLoadInProgress,
        errors.CoordinatorNotAvailable,
        errors.NotCoordinator,
    )
}
# After a timeout, or after a late copy of the producer's own InitProducerId.
FENCED = {
    error.code
    for error in (
        errors.ProducerFenced,
        errors.InvalidProducerEpoch,
        errors.InvalidTxnState,
        errors.TransactionAbortable,
    )
}


@dataclass
class Attempt:
    """One transaction. Each of its records holds its number, and its own place among them."""

    owner: str
    records: list = field(default_factory=list)
    has_offset: bool = False
    asked_to_commit: bool = False
    is_acknowledged: bool = False


class Books:
    def __init__(self, run):
        self.attempts = []
        self.topic_id = run.cluster.image.topics[TOPIC].id
        self._is_promised = not run.plan.is_reckless
        self._read = set()

    def __str__(self):
        return TOPIC

    def fail(self, rule, detail):
        if self._is_promised:
            raise Violation(rule, detail)

    def note_read(self, value):
        if not self.attempts[int(value.split()[0])].asked_to_commit:
            self.fail("aborted record read", value)
        self._read.add(value)

    async def check(self, client):
        if not self._is_promised:
            return
        visible = []
        for index in range(PARTITIONS):
            visible += await Reader(None, client, self, index).read_to_the_end()
        if len(visible) != len(set(visible)):
            self.fail("record duplicated", f"in {TOPIC}")
        if lost := self._read - set(visible):
            self.fail("read record lost", min(lost))
        last_offsets = dict.fromkeys((attempt.owner for attempt in self.attempts), -1)
        for number, attempt in enumerate(self.attempts):
            found = [value for value in attempt.records if value in visible]
            if found != attempt.records and (found or attempt.is_acknowledged):
                self.fail("partial transaction", f"number {number} has {found} of {attempt.records}")
            if found and attempt.has_offset:
                last_offsets[attempt.owner] = number
        for group, offset in last_offsets.items():
            if (stored := await _stable_offset(client, group)) != offset:
                self.fail("partial transaction", f"{group} has the offset {stored}, not {offset}")


async def begin(run, client):
    """Create the topic, and return the books with the workloads to start on them."""
    while TOPIC not in run.cluster.image.topics:
        assignments = [run.plan.replicas(client.random) for _ in range(PARTITIONS)]
        # Every record has a key of its own, so cleaning takes only what was aborted, and its markers.
        config = run.plan.topic_config | {
            "cleanup.policy": "compact" if run.plan.has_compaction else "delete"
        }
        await requests.create_topic(client, client.any_broker(), TOPIC, assignments, config)
    await _coordinator(client, "any", TRANSACTION_KEY)
    books = Books(run)
    producers = [(TransactionalProducer, books, name) for name in ("kip-890", "old protocol")]
    return books, [*producers, *((Reader, books, index) for index in range(PARTITIONS))]


async def _coordinator(client, key, key_type):
    while True:
        found = await requests.find_coordinator_of(client, client.any_broker(), key, key_type)
        if found is not None and not found.error_code:
            return found.node_id
        await client.back_off()


async def _stable_offset(client, group):
    for _ in range(200):
        answer = await requests.committed(
            client, await _coordinator(client, group, 0), group, TOPIC, 0, stable=True
        )
        if answer is not None and not answer[0]:
            return answer[1]
        await client.back_off()
    raise Violation("transaction hangs", f"the offset of {group} stays unstable")


class Reader:
    def __init__(self, run, client, books, index):
        self._run, self._client, self._books, self._index = run, client, books, index
        self._position = 0

    async def run(self):
        while self._run.is_busy:
            await self._fetch()
            await self._run.think(self._client.random)

    async def read_to_the_end(self):
        values, deadline = [], asyncio.get_running_loop().time() + 60
        while asyncio.get_running_loop().time() < deadline:
            more, high_watermark = await self._fetch()
            values += more
            if self._position == high_watermark:
                return values
        raise Violation("transaction hangs", f"{TOPIC}-{self._index} is stable only up to {self._position}")

    async def _fetch(self):
        client, topic_id = self._client, self._books.topic_id
        found = await client.leader_of(topic_id, self._index)
        options = {"isolation_level": 1, "max_wait_ms": 300, "min_bytes": 1}
        options["partition_max_bytes"] = client.random.choice([1, 500, 10**6])
        data = found and await requests.read(
            client, found[0], topic_id, self._index, self._position, **options
        )
        if data is None or data.error_code:
            await client.doubt_leader(topic_id, self._index)
            return [], None
        values = list(self._committed_in(data))
        for value in values:
            self._books.note_read(value)
        return values, data.high_watermark

    def _committed_in(self, data):
        """As every client does it: a producer's batches are dropped from a listed offset up to its abort."""
        listed = sorted((aborted.first_offset, aborted.producer_id) for aborted in data.aborted_transactions)
        aborting = set()
        for header, at in batches_in(data.records):
            while listed and listed[0][0] <= header.last_offset:
                aborting.add(listed.pop(0)[1])
            self._position = header.last_offset + 1
            if not header.is_control:
                if header.producer_id not in aborting:
                    yield from (record.value for record in read_records(data.records.data, at))
            elif not is_commit(data.records.data, at):
                aborting.discard(header.producer_id)


class _Fenced(Exception):
    pass


class TransactionalProducer:
    def __init__(self, run, client, books, name):
        self._run, self._client, self._books, self._name = run, client, books, name
        self._bumps = name == "kip-890"
        self._identity = None
        self._has_doubts = False

    async def run(self):
        while self._run.is_busy:
            try:
                if self._identity is None:
                    await self._initialize()
                await self._transact()
            except _Fenced:
                self._run.cluster.trace.count("producer fenced")
                self._identity = None
            await self._run.think(self._client.random)

    async def _transact(self):
        random, attempt = self._client.random, Attempt(self._name)
        number = len(self._books.attempts)
        self._books.attempts.append(attempt)
        self._has_doubts = False
        for place in range(random.randint(1, 4)):
            attempt.records.append(b"%d %d" % (number, place))
            await self._write(random.randrange(PARTITIONS), attempt.records[-1])
        if random.random() < 0.5:
            attempt.has_offset = True
            await self._commit_offset(number)

        ending = random.choices(["commit", "abort", "restart", "timeout"], [12, 5, 2, 1])[0]
        if ending == "restart":
            self._identity = None
            return
        if ending == "timeout":
            await asyncio.sleep(TIMEOUT_MS / 1000 * random.uniform(0.9, 1.3))
        attempt.asked_to_commit = ending != "abort"
        request = end_txn.EndTxnRequest(self._name, *self._identity, attempt.asked_to_commit)
        response = await self._ask_coordinator(end_txn.API, 5 if self._bumps else 3, request)
        attempt.is_acknowledged = attempt.asked_to_commit
        self._run.cluster.trace.count(f"transaction {'committed' if attempt.is_acknowledged else 'aborted'}")
        if self._bumps:
            self._adopt(response)
        elif self._has_doubts:
            # Under the old protocol, a request that went unanswered could still land in the next transaction.
            self._identity = None

    async def _initialize(self):
        request = init_producer_id.InitProducerIdRequest(self._name, TIMEOUT_MS)
        self._adopt(await self._ask_coordinator(init_producer_id.API, 4, request))

    def _adopt(self, response):
        self._identity, self._sequences = (response.producer_id, response.producer_epoch), [0] * PARTITIONS

    async def _write(self, index, value):
        client, topic_id = self._client, self._books.topic_id
        if not self._bumps:
            topics = [add_partitions_to_txn.AddPartitionsToTxnTopic(TOPIC, [index])]
            request = add_partitions_to_txn.AddPartitionsToTxnRequest([], self._name, *self._identity, topics)
            await self._ask_coordinator(
                add_partitions_to_txn.API,
                3,
                request,
                lambda answer: (
                    answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
                ),
            )
        identity = dict(zip(("producer_id", "producer_epoch"), self._identity, strict=True))
        batch = batch_of(
            value,
            key=value,
            timestamp=client.clock.wall_ms(),
            transactional=True,
            base_sequence=self._sequences[index],
            **identity,
        )
        request = produce_request(TOPIC, batch, index, timeout_ms=2000)
        request.transactional_id = self._name

        while True:
            found = await client.leader_of(topic_id, index)
            response = found and await client.call(found[0], produce.API, 12 if self._bumps else 9, request)
            if self._is_done(response and response.responses[0].partition_responses[0].error_code):
                self._sequences[index] += 1
                return
            await client.doubt_leader(topic_id, index)

    async def _commit_offset(self, offset):
        if not self._bumps:
            request = add_offsets_to_txn.AddOffsetsToTxnRequest(self._name, *self._identity, self._name)
            await self._ask_coordinator(add_offsets_to_txn.API, 3, request)
        partitions = [txn_offset_commit.TxnOffsetCommitRequestPartition(0, offset)]
        topics = [txn_offset_commit.TxnOffsetCommitRequestTopic(TOPIC, partitions=partitions)]
        request = txn_offset_commit.TxnOffsetCommitRequest(
            self._name, self._name, *self._identity, topics=topics
        )
        await self._ask_coordinator(
            txn_offset_commit.API,
            5 if self._bumps else 3,
            request,
            lambda answer: answer.topics[0].partitions[0].error_code,
            key_type=0,
        )

    async def _ask_coordinator(
        self, api, version, request, code_of=lambda a: a.error_code, key_type=TRANSACTION_KEY
    ):
        while True:
            node = await _coordinator(self._client, self._name, key_type)
            response = await self._client.call(node, api, version, request)
            if self._is_done(response and code_of(response)):
                return response
            await self._client.back_off()

    def _is_done(self, code):
        self._has_doubts = self._has_doubts or code is None
        if code is None or code in TRY_AGAIN:
            return False
        if code and code not in FENCED:
            self._books.fail("producer refused", f"{self._name} got the code {code}")
        if code:
            raise _Fenced
        return True
