"""`klamm.testing.Cluster`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Final, Self

from klamm.broker.embedded.settings import embedded_config, in_python_terms
from klamm.broker.embedded.thread import BrokerThread
from klamm.client.consumer.record import Record
from klamm.errors import ConfigError, KafkaError
from klamm.protocol.settings import as_texts
from klamm.testing.ageing import advance_time
from klamm.testing.nodes import run_nodes
from klamm.testing.reading import read_topic

# These spare a test waits that show nothing.
DEFAULTS: Final = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "replica.fetch.backoff.ms": 20,
    "log.cleaner.min.cleanable.ratio": 0,
}


class Cluster:
    """Real brokers on a thread of this process, for any Kafka client. `config` takes broker settings.

    They are serving when the constructor returns, and their data is deleted at `close`.
    """

    def __init__(self, brokers: int = 1, *, config: Mapping[str, object] | None = None) -> None:
        if not isinstance(brokers, int) or brokers < 1:
            raise ConfigError(f"brokers must be 1 or more, not {brokers!r}.")
        settings = embedded_config({**DEFAULTS, **as_texts(config)}, brokers=brokers)
        with in_python_terms():
            self._thread = BrokerThread(run_nodes(settings))

    @property
    def bootstrap_servers(self) -> str:
        """The addresses of all the brokers, killed or not, with commas between them."""
        return ",".join(map(str, self._thread.value.addresses.values()))

    @property
    def node_ids(self) -> list[int]:
        """The ids of all the brokers, killed or not."""
        return list(self._thread.value.addresses)

    def create_topic(
        self,
        name: str,
        *,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        """Create a topic, and return once it can be used. By default it has a replica on up to 3 brokers."""
        counts = (
            -1 if partitions is None else partitions,
            -1 if replication_factor is None else replication_factor,
        )
        settings = as_texts(config)
        self._thread.call(lambda nodes: nodes.create_topic(name, *counts, settings))

    def records(self, topic: str) -> list[Record[bytes, bytes]]:
        """All that a `read_committed` consumer would read, by partition and then by offset."""
        return self._thread.call(lambda nodes: read_topic(nodes, topic))

    def leader(self, topic: str, partition: int) -> int:
        """The id of the broker that leads a partition."""
        return self._thread.call(lambda nodes: nodes.leader_id(topic, partition))

    def kill(self, node_id: int) -> None:
        """Stop a broker with no goodbye and no flush, and return once new leaders are elected."""
        self._thread.call(lambda nodes: nodes.kill(node_id))

    def restart(self, node_id: int) -> None:
        """Start a killed broker on its old port and data, and return once its replicas are in sync."""
        self._thread.call(lambda nodes: nodes.restart(node_id))

    def fail_next(self, api: str, *, error: str | type[KafkaError], times: int = 1) -> None:
        """Answer the next requests of an API with an error, and do not apply them.

        Both go by Kafka's names, as in `fail_next("Produce", error="NOT_ENOUGH_REPLICAS")`.
        """
        self._thread.call(lambda nodes: nodes.faults.fail_next(api, error, times))

    def drop_next_response(self, api: str, *, times: int = 1) -> None:
        """Apply the next request of an API, and then close its connection instead of answering."""
        self._thread.call(lambda nodes: nodes.faults.drop_next_response(api, times))

    def delay(self, api: str, *, seconds: float) -> None:
        """Hold back every response of an API, until `clear_faults`."""
        self._thread.call(lambda nodes: nodes.faults.delay(api, seconds))

    def clear_faults(self) -> None:
        """Withdraw all faults, and release the responses that are held back."""
        self._thread.call(lambda nodes: nodes.faults.clear())

    def unfired_faults(self) -> list[str]:
        """The faults that no request has met yet. The fixtures fail a test that leaves any."""
        return self._thread.value.faults.unfired()

    def advance_time(
        self, *, days: float = 0, hours: float = 0, minutes: float = 0, seconds: float = 0
    ) -> None:
        """Make what is stored so much older, and return once retention, compaction and expiry have run.

        Live sessions and open transactions do not age, and nor does what is written afterwards.
        """
        skipped = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
        if skipped < timedelta():
            raise ValueError("Time cannot go back.")
        self._thread.call(lambda nodes: advance_time(nodes, skipped // timedelta(milliseconds=1)))

    def close(self) -> None:
        """Stop the brokers and delete their data. It may be called twice."""
        self._thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<klamm.testing.Cluster on {self.bootstrap_servers}>"
