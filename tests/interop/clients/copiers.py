"""One consume-transform-produce application, written with each client library.

A copier reads `source` with read_committed, in a group, and writes each value in capitals to the same
partition of `sink`. Its group and its transactional id are both `name`. Making one initialises the producer.

    copy(count)   begins a transaction, copies so many records, and returns when they are acknowledged
    commit()      commits them together with the group's offsets, or raises Refused
    abort()       aborts, so that the next `copy` reads the same records
    close()

Where the library allows it, `copy` sends the offsets too, and `abort` leaves the group, so that it is the
broker that says where to resume.
"""

from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError as AiokafkaError
from confluent_kafka import KafkaException, Producer

from tests.interop.clients.child import Refused, child_process
from tests.support.kafka import java_command
from tests.support.programs import require_program
from tests.support.topics import TIMEOUT, Record, client_config, new_consumer


class ConfluentCopier:
    def __init__(self, broker, name, source, sink):
        self.broker, self.name, self.source, self.sink = broker, name, source, sink
        self.consumer = None
        self.producer = Producer(client_config(broker, {"transactional.id": name}))
        self.producer.init_transactions(TIMEOUT)

    def copy(self, count):
        if self.consumer is None:
            self.consumer = new_consumer(self.broker, self.name, {"isolation.level": "read_committed"})
            self.consumer.subscribe([self.source])
        self.producer.begin_transaction()
        for record in map(Record.from_confluent, self.consumer.consume(count, TIMEOUT)):
            self.producer.produce(self.sink, record.value.upper(), partition=record.partition)
        assert self.producer.flush(TIMEOUT) == 0
        positions = self.consumer.position(self.consumer.assignment())
        self.producer.send_offsets_to_transaction(positions, self.consumer.consumer_group_metadata(), TIMEOUT)

    def commit(self):
        try:
            self.producer.commit_transaction(TIMEOUT)
        except KafkaException as error:
            raise Refused(str(error)) from error

    def abort(self):
        self.producer.abort_transaction(TIMEOUT)
        self.close()

    def close(self):
        if self.consumer is not None:
            self.consumer.close()
        self.consumer = None


class AiokafkaCopier:
    def __init__(self, run, broker, name, source, sink):
        self.run, self.name, self.source, self.sink = run, name, source, sink
        self.servers = broker.bootstrap_servers
        self.consumer = None
        run(self._start())

    def copy(self, count):
        self.run(self._copy(count))

    def commit(self):
        try:
            self.run(self.producer.commit_transaction())
        except AiokafkaError as error:
            raise Refused(repr(error)) from error

    def abort(self):
        self.run(self.producer.abort_transaction())
        self._leave()

    def close(self):
        self._leave()
        self.run(self.producer.stop())

    async def _start(self):
        self.producer = AIOKafkaProducer(bootstrap_servers=self.servers, transactional_id=self.name)
        await self.producer.start()

    async def _copy(self, count):
        if self.consumer is None:
            self.consumer = AIOKafkaConsumer(
                self.source,
                bootstrap_servers=self.servers,
                group_id=self.name,
                isolation_level="read_committed",
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                fetch_max_wait_ms=20,
            )
            await self.consumer.start()
        await self.producer.begin_transaction()
        for _ in range(count):
            record = await self.consumer.getone()
            await self.producer.send_and_wait(self.sink, record.value.upper(), partition=record.partition)
        positions = {each: await self.consumer.position(each) for each in self.consumer.assignment()}
        await self.producer.send_offsets_to_transaction(positions, self.name)

    def _leave(self):
        if self.consumer is not None:
            self.run(self.consumer.stop())
        self.consumer = None


class ChildCopier:
    """One of the copiers that a child process holds."""

    def __init__(self, call, name, source, sink):
        self.call = call
        self.number = call("startCopier", name=name, source=source, sink=sink)

    def copy(self, count):
        self.call("copy", copier=self.number, count=count)

    def commit(self):
        self.call("commitCopy", copier=self.number)

    def abort(self):
        self.call("abortCopy", copier=self.number)

    def close(self):
        self.call("closeCopier", copier=self.number)


def java_copier_process(broker):
    require_program("javac")  # Running a source file takes a JDK.
    return child_process(java_command(Path(__file__).with_name("JavaCopier.java"), broker.bootstrap_servers))
