"""One partition on a simulated cluster, which a test drives a step at a time."""

from contextlib import contextmanager

from klamm.errors import KafkaError
from klamm.records.header import read_header
from tests.simulation import requests
from tests.simulation.cluster import Cluster


class Stage:
    def __init__(self, cluster, config):
        self.cluster = cluster
        self.client = cluster.new_client()
        created = self.ask(requests.create_topic, 1, "t", [list(cluster.machines)], config)
        assert created.error_code == 0
        cluster.run(1)

    @property
    def state(self):
        return self.cluster.image.topics["t"].partitions[0]

    @property
    def leader(self):
        return self.cluster[self.state.leader].replicas.leaders["t", 0]

    def log_of(self, node):
        return self.cluster[node].replicas.partitions["t", 0].log

    def start(self, request, *args, **options):
        return self.client.start(request(self.client, *args, **options))

    def ask(self, request, *args, **options):
        return self.cluster.finish(self.start(request, *args, **options))

    def fetch(self, offset, **options):
        return self.ask(requests.read, self.state.leader, "t", 0, offset, **options)

    def on_leader(self, work):
        """Call `work(leader, now_ms)` in the leader's process, as a coordinator there would."""

        async def call():
            try:
                return work(self.leader, self.cluster.clock.wall_ms()), None
            except KafkaError as error:
                return None, error

        result, error = self.cluster.finish(self.cluster[self.state.leader].process.create_task(call()))
        if error is not None:
            raise error
        return result

    def append(self, data):
        return self.on_leader(
            lambda leader, now: leader.append(read_header(data), data, 0, all_replicas=False, now_ms=now)
        )

    def end(self, producer, *, commit, epoch=0, bumps_epoch=False):
        return self.on_leader(
            lambda leader, now: leader.append_marker(
                producer, epoch, 0, commit=commit, bumps_epoch=bumps_epoch, now_ms=now
            )
        )


@contextmanager
def staged(size, config=None, **settings):
    with Cluster(size, settings=settings) as cluster:
        cluster.start()
        yield Stage(cluster, config or {})
