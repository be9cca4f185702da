"""Kafka's Java client. One JVM runs JavaClient.java for the whole session, and takes orders as JSON lines."""

from pathlib import Path

from tests.interop.clients.child import child_process
from tests.interop.clients.member import HEARTBEAT_MS, POLL_MS, SESSION_MS, Member
from tests.support.kafka import java_command
from tests.support.programs import require_program
from tests.support.topics import Record


def java_process():
    require_program("javac")  # Running a source file takes a JDK.
    return child_process(java_command(Path(__file__).with_name("JavaClient.java")))


def from_hex(text):
    return None if text is None else bytes.fromhex(text)


class JavaClient:
    def __init__(self, broker, call):
        self.config = {"bootstrap.servers": broker.bootstrap_servers}
        self.call = call

    def produce(self, topic, records, *, acks, codec, idempotent):
        config = {
            **self.config,
            "acks": str(acks),
            "compression.type": codec,
            "enable.idempotence": idempotent,
        }
        return self.call("produce", config=config, topic=topic, records=[each._asdict() for each in records])

    def offset_for_time(self, topic, timestamp):
        return self.call("offsetForTime", config=self.config, topic=topic, timestamp=timestamp)

    def join(self, topic, group, *, cooperative, instance_id):
        assignor = "CooperativeStickyAssignor" if cooperative else "RangeAssignor"
        config = {
            **self._consumer_config(group, instance_id),
            "group.protocol": "classic",
            "partition.assignment.strategy": f"org.apache.kafka.clients.consumer.{assignor}",
            "heartbeat.interval.ms": HEARTBEAT_MS,
            "session.timeout.ms": SESSION_MS,
        }
        return JavaMember(self.call, self.call("join", config=config, topic=topic))

    def join_consumer_group(self, group, *, topic=None, pattern=None, instance_id=None):
        config = {**self._consumer_config(group, instance_id), "group.protocol": "consumer"}
        return JavaMember(self.call, self.call("join", config=config, topic=topic, pattern=pattern))

    def _consumer_config(self, group, instance_id):
        return {
            **self.config,
            "group.id": group,
            "group.instance.id": instance_id,
            "fetch.max.wait.ms": POLL_MS,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
        }


class JavaMember(Member):
    def __init__(self, call, number):
        super().__init__()
        self.call = call
        self.number = number

    def poll(self):
        for event, content in self.call("poll", member=self.number, timeout=POLL_MS):
            {"assigned": self.on_assigned, "revoked": self.on_revoked, "record": self.on_record}[event](
                content
            )

    def on_record(self, fields):
        value, key, headers, *position = fields
        headers = tuple((name, from_hex(content)) for name, content in headers)
        self.records.append(Record(from_hex(value), from_hex(key), headers, *position))

    def commit(self):
        self.call("commit", member=self.number)

    def close(self):
        self.call("close", member=self.number)
