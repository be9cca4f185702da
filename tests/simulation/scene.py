"""A simulated cluster for scripted tests: one step after another, with no faults but the script's.

Unless told otherwise, each step concerns partition 0 of the topic "t", and goes to its leader.
"""

from klamm.broker.groups.coordinator import partition_for
from klamm.broker.metadata.image import OFFSETS_TOPIC
from klamm.protocol.messages import metadata, produce
from tests.simulation import checks, requests
from tests.simulation.cluster import Cluster
from tests.support.wire import batch_of, produce_request, records_in

TOPIC = "t"
GROUP = "group"
SESSION_SECONDS = 3
MAX_LAG_SECONDS = 10


class Scene(Cluster):
    def __init__(self, size=3, *, snapshot_every=1000, **settings):
        defaults = {
            "broker_session_timeout_ms": SESSION_SECONDS * 1000,
            "replica_lag_time_max_ms": MAX_LAG_SECONDS * 1000,
            "offsets_topic_num_partitions": 1,
            "offsets_topic_replication_factor": min(size, 3),
            "transaction_state_log_num_partitions": 1,
            "transaction_state_log_replication_factor": min(size, 3),
        }
        super().__init__(size, settings=defaults | settings, snapshot_every=snapshot_every)

    # Looking

    def state(self, topic=TOPIC, index=0):
        return self.image.topics[topic].partitions[index]

    def copy(self, node, topic=TOPIC):
        return self[node].replicas.partitions[topic, 0]

    def has_copy(self, node):
        return self[node].disk.exists(f"/data/{TOPIC}-0")

    def coordinator(self):
        return self.state(OFFSETS_TOPIC, partition_for(GROUP, 1)).leader

    # Waiting

    def settle(self):
        """Wait until every replica is in sync, and check that all hold the same."""
        self.wait_until(lambda: checks.unsettled(self) is None)
        checks.replicas_are_identical(self)

    def wait_for_leader(self, node):
        self.wait_until(lambda: self.state().leader == node)
        self.wait_until(lambda: self[node].is_ready and (TOPIC, 0) in self[node].replicas.leaders)

    def wait_for_isr(self, *nodes):
        self.wait_until(lambda: sorted(self.state().isr) == sorted(nodes))
        self.run(0.1)

    def restart(self, *nodes):
        for node in nodes:
            self[node].start()
        self.wait_until(lambda: all(self[node].is_ready for node in nodes))

    # Faults

    def cut(self, node, *others):
        for other in others:
            self.network.cut(self[node].name, self[other].name)
            self.network.cut(self[other].name, self[node].name)

    def mend(self, node, *others):
        for other in others:
            self.network.mend(self[node].name, self[other].name)
            self.network.mend(self[other].name, self[node].name)

    # Requests, each on a connection of its own

    def begin(self, request, *arguments, **options):
        """Start one of `requests`, and return its task."""
        client = self.new_client()
        return client.start(request(client, *arguments, **options))

    def ask(self, request, *arguments, **options):
        return self.finish(self.begin(request, *arguments, **options))

    def call(self, node, api, version, request):
        return self.ask(lambda client: client.call(node, api, version, request))

    def create(self, *assignments, name=TOPIC, **config):
        settings = {key.replace("_", "."): value for key, value in config.items()}
        node = next(node for node, machine in self.machines.items() if machine.is_ready)
        assert self.ask(requests.create_topic, node, name, assignments, settings).error_code == 0
        self.run(0.5)

    def reassign(self, replicas, *, via=None):
        return self.ask(requests.reassign, via or self.state().leader, TOPIC, 0, replicas).error_code

    def begin_write(self, *values, node=None, index=0, acks=-1, timeout_ms=60_000, **producer):
        batch = batch_of(*values, timestamp=self.clock.wall_ms(), **producer)
        request = produce_request(TOPIC, batch, index, acks=acks, timeout_ms=timeout_ms)

        async def write(client):
            response = await client.call(node or self.state().leader, produce.API, 12, request, timeout=90)
            return response and response.responses[0].partition_responses[0]

        return self.begin(write)

    def try_write(self, *values, **options):
        return self.finish(self.begin_write(*values, **options))

    def write(self, *values, **options):
        result = self.try_write(*values, **options)
        assert result.error_code == 0, result.error_message
        return result.base_offset

    def fetch(self, offset, *, node=None, topic=TOPIC, **options):
        return self.ask(requests.read, node or self.state().leader, topic, 0, offset, **options)

    def latest(self, *, node=None, **options):
        return self.ask(
            requests.list_offset, node or self.state().leader, TOPIC, 0, requests.LATEST, **options
        )

    def values(self, offset=0):
        """All that a consumer can read."""
        values = []
        while True:
            data = self.fetch(offset + len(values))
            assert data.error_code == 0
            more = [
                record.value for record in records_in(data.records) if record.offset >= offset + len(values)
            ]
            if not more:
                return values
            values += more

    def describe(self, node):
        return self.call(node, metadata.API, 12, metadata.MetadataRequest(None, False))
