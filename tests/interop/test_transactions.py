"""Exactly-once consume-transform-produce, with each client library that has transactions."""

import asyncio
from functools import partial

import pytest
from confluent_kafka import Producer

from tests.interop.clients.child import Refused
from tests.interop.clients.copiers import AiokafkaCopier, ChildCopier, ConfluentCopier, java_copier_process
from tests.interop.clients.foreign import franz_process, kafkajs_process
from tests.support.topics import TIMEOUT, client_config, create_topic, read_topic
from tests.support.waiting import wait_until

PARTITIONS = 2
CHILDREN = {"java": java_copier_process, "franz": franz_process, "kafkajs": kafkajs_process}


@pytest.fixture(scope="module", params=["confluent", "aiokafka", *CHILDREN])
def new_copier(request, broker):
    if request.param == "confluent":
        yield partial(ConfluentCopier, broker)
    elif request.param == "aiokafka":
        with asyncio.Runner() as runner:
            yield partial(AiokafkaCopier, runner.run, broker)
    else:
        with CHILDREN[request.param](broker) as call:
            yield partial(ChildCopier, call)


class Pipeline:
    """The topics on both sides of a copier. Each word goes to every partition."""

    def __init__(self, broker, name, new_copier):
        self.broker = broker
        self.source = create_topic(broker, f"{name}-in", PARTITIONS)
        self.sink = create_topic(broker, f"{name}-out", PARTITIONS)
        self.running = []
        self._new_copier = partial(new_copier, name, self.source, self.sink)
        self.feeder = Producer(client_config(broker, {"transactional.id": f"{name}-feeder"}))
        self.feeder.init_transactions(TIMEOUT)
        self.feeder.list_topics(self.source, TIMEOUT)

    def start(self):
        self.running.append(self._new_copier())
        return self.running[-1]

    def close(self, copier):
        self.running.remove(copier)
        copier.close()

    def feed(self, word, *, commit=True):
        self.feeder.begin_transaction()
        for partition in range(PARTITIONS):
            self.feeder.produce(self.source, word, partition=partition)
        assert self.feeder.flush(TIMEOUT) == 0
        (self.feeder.commit_transaction if commit else self.feeder.abort_transaction)(TIMEOUT)

    def output(self, isolation="read_committed"):
        records = read_topic(self.broker, self.sink, {"isolation.level": isolation})
        return [[r.value for r in records if r.partition == partition] for partition in range(PARTITIONS)]

    def expect(self, *words):
        """A commit is answered before its markers are written."""
        wait_until(lambda: all(words[-1] in values for values in self.output()), "the last commit to show")
        assert self.output() == [list(words)] * PARTITIONS


@pytest.fixture
def pipeline(broker, topic_name, new_copier):
    pipeline = Pipeline(broker, topic_name, new_copier)
    yield pipeline
    for copier in pipeline.running:
        copier.close()
    pipeline.feeder.close()


def test_each_committed_input_is_copied_once_whatever_is_aborted(pipeline):
    pipeline.feed(b"withdrawn", commit=False)
    pipeline.feed(b"one")
    copier = pipeline.start()
    copier.copy(PARTITIONS)
    assert pipeline.output() == [[]] * PARTITIONS
    copier.commit()
    pipeline.expect(b"ONE")

    pipeline.feed(b"withdrawn", commit=False)
    pipeline.feed(b"two")
    copier.copy(PARTITIONS)
    copier.abort()
    copier.copy(PARTITIONS)
    copier.commit()

    pipeline.expect(b"ONE", b"TWO")
    assert pipeline.output("read_uncommitted") == [[b"ONE", b"TWO", b"TWO"]] * PARTITIONS


def test_a_restarted_application_fences_the_old_one_and_resumes_at_its_last_commit(pipeline):
    old = pipeline.start()
    pipeline.feed(b"one")
    old.copy(PARTITIONS)
    old.commit()
    pipeline.feed(b"two")
    old.copy(PARTITIONS)

    new = pipeline.start()
    with pytest.raises(Refused, match=r"(?i)fenced|INVALID_PRODUCER_EPOCH"):
        old.commit()
    pipeline.close(old)
    new.copy(PARTITIONS)
    new.commit()

    pipeline.expect(b"ONE", b"TWO")
    assert pipeline.output("read_uncommitted") == [[b"ONE", b"TWO", b"TWO"]] * PARTITIONS
