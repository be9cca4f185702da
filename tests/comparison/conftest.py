"""Sends the same requests to Klamm and to Apache Kafka, and compares the answers."""

import msgspec
import pytest

from klamm.protocol.payload import Span
from tests.support.wire import Wire

CLOSED = "the connection was closed"
# Our words are our own, and ids are random.
ALWAYS_IGNORED = ("error_message", "batch_index_error_message", "topic_id")


def plain(value, ignore=()):
    """A response as dicts and lists, without the named fields, which pytest shows a good diff of."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value).items()
        return {
            name: plain(field, ignore) for name, field in fields if name not in (*ALWAYS_IGNORED, *ignore)
        }
    if isinstance(value, dict):
        return {key: plain(item, ignore) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, ignore) for item in value]
    return value.to_bytes() if isinstance(value, Span) else value


class Both:
    def __init__(self, klamm, kafka):
        self.klamm = klamm
        self.kafka = kafka

    def agree(self, scenario, *, ignore=()):
        """Run `scenario(wire)` on each broker, check that the results are equal, and return Klamm's."""
        ours, theirs = (self._outcome(scenario, wire) for wire in (self.klamm, self.kafka))
        assert plain(ours, ignore) == plain(theirs, ignore)
        return ours

    def same(self, api, version, request, *, ignore=()):
        return self.agree(lambda wire: wire.call(api, version, request), ignore=ignore)

    def create_topic(self, name, partitions=1, config=None):
        """Returns the topic's id on each broker, by its wire."""
        return {wire: wire.create_topic(name, partitions, config) for wire in (self.klamm, self.kafka)}

    @staticmethod
    def _outcome(scenario, wire):
        try:
            return scenario(wire)
        except ConnectionError:
            return CLOSED


@pytest.fixture
def both(broker, kafka):
    with Wire(broker.address) as ours, Wire(kafka.address) as theirs:
        yield Both(ours, theirs)
