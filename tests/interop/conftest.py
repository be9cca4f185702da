"""`client` is each client library in turn, pointed at the shared broker."""

import asyncio

import pytest

from tests.interop.clients.aio import AiokafkaClient
from tests.interop.clients.confluent import ConfluentClient
from tests.interop.clients.java import JavaClient, java_process
from tests.interop.clients.kafka_python import KafkaPythonClient


@pytest.fixture
def confluent(broker):
    return ConfluentClient(broker)


@pytest.fixture
def kafka_python(broker):
    return KafkaPythonClient(broker)


@pytest.fixture
def aiokafka(broker):
    with asyncio.Runner() as runner:
        yield AiokafkaClient(broker, runner)


@pytest.fixture(scope="session")
def java(broker):
    with java_process() as call:
        yield JavaClient(broker, call)


@pytest.fixture(params=["confluent", "kafka_python", "aiokafka", "java"])
def client(request, broker):
    return request.getfixturevalue(request.param)


class Group:
    """A consumer group that is named after the one topic it reads."""

    def __init__(self, name):
        self.name = name
        self.members = []

    def join(self, client, *, cooperative=False, instance_id=None):
        self.members.append(
            client.join(self.name, self.name, cooperative=cooperative, instance_id=instance_id)
        )
        return self.members[-1]

    def close(self, member):
        self.members.remove(member)
        member.close()


@pytest.fixture
def group(topic_name):
    """Ask for it after the clients, so that its members close before they do."""
    group = Group(topic_name)
    yield group
    for member in list(group.members):
        group.close(member)
