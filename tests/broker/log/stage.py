"""A scene whose script also plays the coordinators, and writes to the leader of "t" directly."""

from contextlib import contextmanager

from klamm.errors import KafkaError
from klamm.records.header import read_header
from tests.simulation.scene import TOPIC, Scene


class Stage(Scene):
    @property
    def leader(self):
        return self[self.state().leader].replicas.leaders[TOPIC, 0]

    def on_leader(self, work):
        """Call `work(leader, now_ms)` in the leader's process."""

        async def call():
            try:
                return work(self.leader, self.clock.wall_ms()), None
            except KafkaError as error:
                return None, error

        result, error = self.finish(self[self.state().leader].process.create_task(call()))
        if error is not None:
            raise error
        return result

    def append(self, data):
        return self.on_leader(
            lambda leader, now: leader.append(read_header(data), data, 0, all_replicas=False, now_ms=now)
        )

    def end(self, producer, *, commit):
        return self.on_leader(
            lambda leader, now: leader.append_marker(
                producer, 0, 0, commit=commit, bumps_epoch=False, now_ms=now
            )
        )


@contextmanager
def staged(size, config=None, **settings):
    with Stage(size, **settings) as stage:
        stage.start()
        stage.create(list(stage.machines), **config or {})
        yield stage
