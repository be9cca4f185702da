"""Real Apache Kafka, from its Maven artifacts: the oracle of the tests and the peer of the benchmarks."""

import base64
import functools
import re
import signal
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import javaproperties

from tests.support.process import LOOPBACK, BrokerProcess, free_ports
from tests.support.programs import built_once, require_program, run

KAFKA_VERSION = "4.4.0"

POM = f"""\
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>klamm</groupId><artifactId>kafka-peer</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-streams</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""

# A test's JVM lives for seconds, too short for the optimising compiler or G1 to pay off.
QUICK_START_FLAGS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx768m")

# What kafka-server-start.sh and kafka-run-class.sh pass to the JVM.
STOCK_FLAGS = (
    "-Xmx1G",
    "-Xms1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
)


@functools.cache
def kafka_jars():
    """Return the directory of Kafka's jars. The first call on a machine downloads them with Maven."""

    def download(directory):
        (directory / "pom.xml").write_text(POM)
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=libs"]
        run(require_program("mvn"), "--batch-mode", "--quiet", *goal, cwd=directory, timeout=900)

    return built_once(f"kafka-{KAFKA_VERSION}", POM.encode(), download) / "libs"


def java_command(class_name, *args, flags=QUICK_START_FLAGS):
    """The command that runs a class, or a `.java` file, with Kafka's jars. Warnings go to standard error."""
    java = [require_program("java"), *flags, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return [*java, "-Dfile.encoding=UTF-8", "-cp", f"{kafka_jars()}/*", *map(str, (class_name, *args))]


def run_tool(class_name, *args, input=None, check=True):
    """Run one of Kafka's tools, such as `org.apache.kafka.tools.TopicCommand`, and return its output.

    The result is a CompletedProcess with text in `stdout` and `stderr`.
    """
    return run(*java_command(class_name, *args), input=input, check=check)


class Quorum:
    """What the nodes of one KRaft cluster agree on. Node ids count from 1."""

    def __init__(self, size):
        self.size = size
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        ports = free_ports(2 * size)
        self.broker_ports = dict(enumerate(ports[:size], start=1))
        self.controller_ports = dict(enumerate(ports[size:], start=1))

    def settings(self, node_id):
        voters = ",".join(f"{node}@{LOOPBACK}:{port}" for node, port in self.controller_ports.items())
        return {
            "process.roles": "broker,controller",
            "node.id": node_id,
            "controller.quorum.voters": voters,
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{LOOPBACK}:{self.broker_ports[node_id]},"
            f"CONTROLLER://{LOOPBACK}:{self.controller_ports[node_id]}",
            "offsets.topic.replication.factor": min(3, self.size),
            "transaction.state.log.replication.factor": min(3, self.size),
            "transaction.state.log.min.isr": min(2, self.size),
            "share.coordinator.state.topic.replication.factor": min(3, self.size),
            "share.coordinator.state.topic.min.isr": min(2, self.size),
            "group.initial.rebalance.delay.ms": 0,
            "group.consumer.assignment.interval.ms": 0,
        }


class KafkaServer(BrokerProcess):
    """One Kafka node, broker and controller, with its storage formatted under `directory`.

    Use it as a context manager. Benchmarks pass `flags=STOCK_FLAGS`.
    """

    READY = re.compile("Kafka Server started")
    CLEAN_EXIT = 128 + signal.SIGTERM

    def __init__(self, directory, config=None, *, flags=QUICK_START_FLAGS, quorum=None, node_id=1):
        quorum = quorum or Quorum(1)
        super().__init__(Path(directory, "data"), quorum.broker_ports[node_id])
        self._flags = flags
        self._properties = Path(directory, "server.properties")
        settings = {**quorum.settings(node_id), "log.dirs": self.data_dir, **(config or {})}
        self.data_dir.mkdir(parents=True, exist_ok=True)
        self._properties.write_text(javaproperties.dumps({k: str(v) for k, v in settings.items()}))
        cluster_id = f"--cluster-id={quorum.cluster_id}"  # One word, since an id may begin with a dash.
        run_tool("kafka.tools.StorageTool", "format", cluster_id, "--config", self._properties)

    def command(self):
        logging = (
            "-Dorg.slf4j.simpleLogger.logFile=System.out",
            "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # It prints the READY line.
        )
        return java_command("kafka.Kafka", self._properties, flags=(*self._flags, *logging))

    def close(self):
        # Kafka's own shutdown is not under test, and takes seconds.
        if self.running:
            self.kill()
        super().close()


@contextmanager
def kafka_cluster(directory, size=3, config=None, *, flags=QUICK_START_FLAGS):
    """Yield the running nodes of a new cluster, in the order of their ids."""
    quorum = Quorum(size)
    with ExitStack() as stack:
        nodes = []
        for node_id in quorum.broker_ports:
            home = Path(directory, f"node-{node_id}")
            node = KafkaServer(home, config, flags=flags, quorum=quorum, node_id=node_id)
            stack.callback(node.close)
            nodes.append(node)
        # No node is ready before a majority of them is up.
        for node in nodes:
            node.launch()
        for node in nodes:
            node.wait_until_ready()
        yield nodes
