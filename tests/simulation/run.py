"""One seed from start to end: load and faults, then healing, then the checks."""

import asyncio
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from klamm.protocol.messages import produce
from tests.simulation import checks, requests
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Faults
from tests.simulation.history import History
from tests.simulation.plan import draw
from tests.simulation.scheduler import Violation
from tests.simulation.workloads import keyed, klamm_group, transactions
from tests.simulation.workloads.administrator import SHORT_LIVED, TRIMMED, Administrator
from tests.simulation.workloads.consumer import Consumer
from tests.simulation.workloads.consumer_group import ConsumerMember, SharedCounters
from tests.simulation.workloads.groups import Counters, Member
from tests.simulation.workloads.klamm_producers import KlammProducer, KlammTransactions
from tests.simulation.workloads.producers import CarelessProducer, IdempotentProducer
from tests.support.wire import batch_of, produce_request, records_in

# After healing, in virtual time. It has to cover replica.socket.timeout.ms and replica.lag.time.max.ms.
PATIENCE_SECONDS = 120


class Outcome(NamedTuple):
    seed: int
    violation: Violation | None
    counts: Counter
    trace: list
    digest: str


def simulate(seed, **changes):
    """`changes` replace parts of the seed's plan."""
    plan = replace(draw(seed), **changes)
    if plan.has_compaction:
        plan = replace(plan, cluster=plan.cluster | {"settings": plan.settings_for_cleaning(seed)})
    cluster = Cluster(plan.size, seed=seed, **plan.cluster)
    cluster.trace.note("plan", plan)
    violation = None
    try:
        with cluster:
            Run(cluster, plan).play()
    except Violation as error:
        violation = error
    digest = cluster.trace.digest(cluster.scheduler.steps, cluster.network.checksum)
    return Outcome(seed, violation, cluster.trace.counts, cluster.trace.lines, digest)


class Run:
    """What the workloads share."""

    def __init__(self, cluster, plan):
        self.cluster = cluster
        self.plan = plan
        self.is_busy = True
        self.histories = []
        self.reused_names = set()
        self._producer_ids = set()
        self._workloads = []

    def play(self):
        cluster, client = self.cluster, self.cluster.new_client()
        cluster.start()
        for name, partitions in (("kept", self.plan.partitions), (TRIMMED, 1), (SHORT_LIVED, 1)):
            cluster.finish(client.start(self.add_topic(client, name, partitions)))
        cluster.finish(client.start(requests.find_coordinator_of(client, 1, "group")))
        counters = Counters(self, "group", "kept", self.plan.partitions)
        self._start(Member, counters)
        self._start(Member, counters)
        self._start(Administrator)
        books, workloads = None, []
        if self.plan.has_transactions:
            books, workloads = cluster.finish(client.start(transactions.begin(self, client)))
        tables = []
        if self.plan.has_compaction:
            tables.append(cluster.finish(client.start(keyed.begin(self, client))))
            workloads += [(workload, *tables) for workload in keyed.WORKLOADS]
        shared = SharedCounters(self, "consumers", "kept", self.plan.partitions)
        if self.plan.has_consumer_group:
            workloads += [(ConsumerMember, shared)] * 3
        if self.plan.has_klamm_group:
            workloads += [(klamm_group.KlammMember, klamm_group.Progress(self, "kept"))] * 2
        if self.plan.has_klamm_producers:
            # It names topics, so it would write to the successor of a deleted one.
            lasting = [each for each in self.histories if each.topic != SHORT_LIVED]
            workloads += [(KlammProducer, each) for each in lasting if each.index == 0]
            if books is not None:
                workloads += [(KlammTransactions, books, name) for name in ("ours", "ours, old protocol")]
        for workload in workloads:
            self._start(*workload)

        faults = Faults(cluster, self.plan)
        faults.start()
        if self.plan.looks_inside:
            cluster.store.on_append.append(
                lambda _: checks.trusted_replicas_are_complete(cluster, self.histories + tables)
            )
        cluster.run(self.plan.seconds)
        faults.heal()
        cluster.run(1)
        self.is_busy = False
        self._wait_for(
            lambda: next((f"{name} is stuck" for name, t in self._workloads if not t.done()), None)
        )
        self._wait_for(lambda: checks.unsettled(cluster))

        # A broker that lost power never said goodbye, so old connections are of no use.
        client = cluster.new_client()
        for history in self.histories:
            if not history.is_deleted:
                cluster.finish(client.start(self._check_partition(client, history)))
        cluster.finish(client.start(counters.check(client)))
        if self.plan.has_consumer_group:
            cluster.finish(client.start(shared.check(client)))
        if books is not None:
            cluster.finish(client.start(books.check(client)), PATIENCE_SECONDS * 2)
        cluster.run(1)
        self._wait_for(lambda: checks.unsettled(cluster))
        for table in tables:
            table.check_replicas(cluster)
        for check in checks.AT_REST:
            check(cluster)
        if not self.plan.is_reckless:
            checks.nothing_committed_was_truncated(cluster)
        cluster.trace.counts["records acknowledged"] = sum(len(h.acknowledged) for h in self.histories)
        cluster.trace.counts["offsets committed"] = sum(number + 1 for number in counters.acknowledged)

    async def add_topic(self, client, name, partitions):
        """Create it, and start its producers and consumers."""
        retention = self.plan.retention if name == TRIMMED else {}
        while name not in self.cluster.image.topics:
            assignments = [self.plan.replicas(client.random) for _ in range(partitions)]
            config = self.plan.topic_config | retention
            await requests.create_topic(client, client.any_broker(), name, assignments, config)
            await client.back_off()
        for index in range(partitions):
            history = History(
                name,
                self.cluster.image.topics[name].id,
                index,
                has_retention=bool(retention),
                is_promised=not self.plan.is_reckless,
            )
            self.histories.append(history)
            extra = client.random.choice([[], [CarelessProducer], [CarelessProducer], [IdempotentProducer]])
            for workload in (IdempotentProducer, Consumer, *extra):
                self._start(workload, history)

    async def think(self, random):
        await asyncio.sleep(random.expovariate(1 / self.plan.think_seconds))

    def note_producer_id(self, producer_id):
        if producer_id in self._producer_ids:
            raise Violation("producer id reused", producer_id)
        self._producer_ids.add(producer_id)

    def _start(self, workload, *arguments):
        client = self.cluster.new_client(self.cluster.random.choice(["client-1", "client-2"]))
        task = client.start(workload(self, client, *arguments).run())
        self._workloads.append((" of ".join([workload.__name__, *map(str, arguments)]), task))

    def _wait_for(self, obstacle):
        deadline = self.cluster.now + PATIENCE_SECONDS
        while (reason := obstacle()) is not None:
            if self.cluster.now > deadline:
                raise Violation("no progress", f"{reason} ({checks.unsettled(self.cluster)})")
            self.cluster.run(0.25)

    async def _check_partition(self, client, history):
        """Read it all as a new consumer would, and then show that it takes another write."""
        while (log := await self._read_all(client, history)) is None:
            await client.doubt_leader(history.topic_id, history.index)
        history.check_against(*log)
        batch = batch_of(b"- 0 last", timestamp=client.clock.wall_ms())
        while True:
            leader, _ = await client.leader_of(history.topic_id, history.index)
            request = produce_request(history.topic_id, batch, history.index)
            response = await client.call(leader, produce.API, 13, request)
            if response is not None and not response.responses[0].partition_responses[0].error_code:
                return
            await client.doubt_leader(history.topic_id, history.index)

    async def _read_all(self, client, history):
        leader, _ = await client.leader_of(history.topic_id, history.index)
        first = await requests.list_offset(client, leader, history.topic, history.index, requests.EARLIEST)
        last = await requests.list_offset(client, leader, history.topic, history.index, requests.LATEST)
        if first is None or last is None or first.error_code or last.error_code:
            return None
        log = {}
        while (offset := max(log, default=first.offset - 1) + 1) < last.offset:
            data = await requests.read(client, leader, history.topic_id, history.index, offset)
            if data is None or data.error_code:
                return None
            log |= {
                record.offset: record.value for record in records_in(data.records) if record.offset >= offset
            }
        return log, first.offset
