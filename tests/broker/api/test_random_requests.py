"""Well-typed nonsense, in every version of every API, neither stops a broker nor leaves it unable to start.

It runs in the simulator, where a long timeout costs nothing and a traceback is a failure.
"""

from random import Random

import pytest

from klamm.broker.api.routes import ROUTES
from klamm.broker.config.topic import TOPIC_SETTINGS
from klamm.broker.metadata.image import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from klamm.protocol.codec import MAX_STRING_BYTES
from klamm.protocol.layout import fields_of
from klamm.protocol.messages import alter_configs, list_groups, list_transactions
from klamm.protocol.payload import Span
from klamm.protocol.schema import Struct
from tests.simulation import requests
from tests.simulation.scene import GROUP, TOPIC, Scene
from tests.support.secured import STANDARD_AUTHORIZER
from tests.support.wire import batch_of

ROUNDS = 10
# Most fields are plausible, or no request would get past the first check.
NONSENSE = 0.08
WORDS = [
    "",
    " ",
    "\0",
    "../x",
    "é",
    "(",
    "x" * 249,
    "x" * MAX_STRING_BYTES,
    OFFSETS_TOPIC,
    TRANSACTIONS_TOPIC,
]
SETTINGS = ["0", "1", "-1", "100", "true", "compact", "zstd", "0.5", "NaN", str(2**31 - 1), str(2**63 - 1)]
# By a part of a field's name, of which the first that fits counts.
PLAUSIBLE = {
    "string": {
        "group_instance": [None, None, "static"],
        "instance": [None, None, "static"],
        "group": ["a", "a", "a", "b"],
        "transactional_id": ["a"],
        "member": ["", "m"],
        "protocol_type": ["consumer"],
        "protocol_name": ["u"],
        "assignor": [None, "range", "uniform"],
        "regex": [None, ".*"],
        "entity_type": ["user", "client-id"],
        "principal": ["User:a"],
        "value": SETTINGS,
        "": ["u", "u", "v"],
    },
    "int": {
        "session_timeout": [6000],
        "timeout": [100, 1000],
        "count": [3],
        "acks": [-1, 1],
        "resource_type": [2],
        "pattern_type": [3, 4],
        "permission_type": [2, 3],
        "mechanism": [1, 2],
        "config_operation": [0, 0, 1],
        "operation": [2, 3, 4],
        "iterations": [4096],
        "replica_id": [-1],
        "leader_epoch": [-1],
        "bytes": [1, 10_000],
        "replication_factor": [1],
        "num_partitions": [2],
        "generation": [-1, 1],
        "": [0, 0, 1],
    },
}
# What an answer says of these is used in later requests.
LEARNED = ("producer_id", "producer_epoch", "member_id", "member_epoch", "generation_id", "session_id")


class Inventor:
    def __init__(self, scene, seed):
        self._scene = scene
        self._random = Random(seed)
        self._learned = {}

    def struct(self, kind):
        return kind(*(self._field(kind, field) for field in fields_of(kind)))

    def learn(self, response):
        if isinstance(response, Struct) and not getattr(response, "error_code", 0):
            for name in LEARNED:
                if hasattr(response, name) and getattr(response, name) is not None:
                    self._learned[name] = getattr(response, name)

    def _field(self, kind, field):
        may_be_null = field.allows_none and field.wire.null_since == 0
        if may_be_null and self._random.random() < NONSENSE:
            return None
        if field.is_array:
            return [self._value(kind, field, False) for _ in range(self._random.choice([0, 1, 1, 1, 2, 3]))]
        return self._value(kind, field, may_be_null)

    def _value(self, kind, field, may_be_null):
        choice = self._random.choice
        if field.struct is not None:
            return self.struct(field.struct)
        if field.type_name == "bool":
            return self._random.random() < 0.4
        if field.type_name == "float64":
            return choice([1e6, 1e6, 0.5, 0.0, -1.0, float("inf"), float("nan")])
        if field.type_name == "uuid":
            return choice([bytes(16), b"?" * 16, *self._scene.image.topic_names])
        if field.type_name == "bytes":
            return choice([b"", bytes(10), bytes(14), bytes(32), self._random.randbytes(20)])
        if field.type_name == "records":
            return Span(self._batch())
        if field.name == "name" and "Config" in kind.__name__:
            return choice(list(TOPIC_SETTINGS))
        return self._scalar(field.name, field.type_name, may_be_null)

    def _scalar(self, name, type_name, may_be_null=False):
        choice = self._random.choice
        if self._random.random() < NONSENSE:
            if type_name == "string":
                return choice(WORDS)
            most = 2 ** (int(type_name.removeprefix("int")) - 1)
            return choice([-most, -3, -2, -1, 0, 1, 2, 100, most - 2, most - 1])
        known = next((value for part, value in self._learned.items() if part in name), None)
        if known is not None and self._random.random() < 0.85:
            return known
        plausible = PLAUSIBLE["string" if type_name == "string" else "int"]
        values = next(values for part, values in plausible.items() if part in name)
        return choice([value for value in values if may_be_null or value is not None])

    def _batch(self):
        choice = self._random.choice
        producer = {
            "producer_id": self._scalar("producer_id", "int64"),
            "producer_epoch": self._scalar("producer_epoch", "int16"),
            "base_sequence": self._scalar("sequence", "int32"),
            "transactional": choice([False, True]),
        }
        timestamp = choice([self._scene.clock.wall_ms(), self._scalar("time", "int64")])
        return batch_of(b"v", None, key=choice([b"k", None]), timestamp=timestamp, **choice([{}, producer]))


def send_nonsense(scene, seed):
    random, inventor, client = Random(seed), Inventor(scene, seed), scene.new_client()
    exchanges = [(route.api, version) for route in ROUTES.values() for version in route.api.versions]

    async def send():
        for _ in range(ROUNDS):
            for key_type in (0, 1):
                await requests.find_coordinator_of(client, 1, "a", key_type)
            for api, version in random.sample(exchanges, len(exchanges)):
                if "u" not in scene.image.topics:
                    await requests.create_topic(client, 1, "u", [list(scene.machines)] * 2, {})
                request = inventor.struct(api.request)
                inventor.learn(await client.call(client.any_broker(), api, version, request, timeout=0.3))

    scene.finish(client.start(send()), 3600)


# The ACLs that the requests happen to create then shut the client out of some topics.
GUARDED = {"authorizer_class_name": STANDARD_AUTHORIZER, "allow_everyone_if_no_acl_found": True}


@pytest.mark.parametrize(
    ("seed", "size", "settings"), [(1, 1, {}), (2, 1, {}), (3, 1, GUARDED), (4, 2, {}), (5, 2, GUARDED)]
)
def test_no_request_stops_a_broker_or_leaves_it_unfit(seed, size, settings):
    with Scene(size, log_retention_check_interval_ms=5000, log_cleaner_backoff_ms=5000, **settings) as scene:
        scene.start()
        send_nonsense(scene, seed)
        scene.run(60)
        for machine in scene.machines.values():
            machine.crash()
        scene.restart(*scene.machines)

        scene.create(list(scene.machines))
        scene.write(b"sound")
        assert scene.values() == [b"sound"]
        scene.ask(requests.find_coordinator_of, 1, GROUP)
        scene.run(5)
        for node in scene.machines:
            assert scene.call(node, list_groups.API, 5, list_groups.ListGroupsRequest()).error_code == 0
            listing = list_transactions.ListTransactionsRequest()
            assert scene.call(node, list_transactions.API, 1, listing).error_code == 0


@pytest.mark.parametrize("policy", ["delete", "compact"])
def test_no_value_that_a_topic_setting_accepts_stops_a_broker(policy):
    with Scene(2, log_retention_check_interval_ms=1000, log_cleaner_backoff_ms=1000) as scene:
        scene.start()
        scene.create([1, 2], cleanup_policy=policy, segment_ms=1)
        accepted = 0
        for name in TOPIC_SETTINGS:
            for value in SETTINGS:
                if scene.ask(requests.set_config, 1, TOPIC, {name: value}).error_code == 0:
                    accepted += 1
                    scene.try_write(b"v", None, key=b"k", timeout_ms=1000)
                    scene.run(1)
            config = {"cleanup.policy": policy, "segment.ms": "1", "max.compaction.lag.ms": "1000"}
            resource = alter_configs.AlterConfigsResource(
                2, TOPIC, [alter_configs.AlterableConfig(*pair) for pair in config.items()]
            )
            scene.call(1, alter_configs.API, 2, alter_configs.AlterConfigsRequest([resource]))
        assert accepted > len(TOPIC_SETTINGS)
        scene.write(b"sound", key=b"k")
        scene.settle()
