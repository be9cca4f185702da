"""Writes Produce requests, and reads a verdict on each batch out of their answers."""

import asyncio
from typing import Final, NamedTuple, TypeAlias

from klamm.client.link import Link
from klamm.client.metadata import Leader
from klamm.client.producer.options import ProducerOptions
from klamm.client.producer.outbox import Outbox, Shipment
from klamm.client.producer.sealing import Sealer
from klamm.client.retry import error_for
from klamm.errors import DuplicateSequenceNumber, KafkaError, NetworkError
from klamm.net.address import Address
from klamm.protocol.messages import produce
from klamm.protocol.payload import Span
from klamm.records.compression import ZSTD

_ZSTD_SINCE: Final = 7

Cargo: TypeAlias = list[tuple[Outbox, Shipment]]
# With acks=0 there is no response.
Answer: TypeAlias = asyncio.Future[produce.ProduceResponse] | asyncio.Future[None]


class Verdict(NamedTuple):
    error: KafkaError | None = None
    base_offset: int = -1
    append_time: int = -1
    # Where a former leader sends us on to (KIP-951).
    leader: Leader | None = None
    address: Address | None = None


class Requests:
    def __init__(self, options: ProducerOptions) -> None:
        self.sealer = Sealer(options)
        self._options = options
        self._acks = -1 if options["acks"] == "all" else options["acks"]

    def version(self, link: Link, max_version: int) -> int:
        return link.version(produce.API, _ZSTD_SINCE if self.sealer.codec == ZSTD else 0, max_version)

    def send(self, link: Link, version: int, cargo: Cargo) -> Answer:
        topics: dict[str, list[produce.PartitionProduceData]] = {}
        for outbox, shipment in cargo:
            topic, partition = outbox.partition
            topics.setdefault(topic, []).append(produce.PartitionProduceData(partition, Span(shipment.wire)))
        request = produce.ProduceRequest(
            self._options["transactional_id"],
            self._acks,
            self._options["request_timeout_ms"],
            [produce.TopicProduceData(name, partition_data=data) for name, data in topics.items()],
        )
        if self._acks == 0:
            return link.post(produce.API, version, request)
        return link.send(produce.API, version, request)

    def read(self, cargo: Cargo, answer: Answer) -> tuple[list[Verdict], int]:
        """A verdict on each shipment, and the milliseconds for which the broker wants no more (KIP-219)."""
        try:
            response = answer.result()
        except NetworkError as error:
            return [Verdict(error.with_traceback(None))] * len(cargo), 0
        if response is None:
            return [Verdict()] * len(cargo), 0
        results = {
            (topic.name, result.index): result
            for topic in response.responses
            for result in topic.partition_responses
        }
        verdicts = [_verdict(outbox, results.get(outbox.partition), response) for outbox, _ in cargo]
        return verdicts, response.throttle_time_ms


def _verdict(
    outbox: Outbox, result: produce.PartitionProduceResponse | None, response: produce.ProduceResponse
) -> Verdict:
    if result is None:
        return Verdict(NetworkError(f"The broker's answer left out {outbox.partition}."))
    if not result.error_code:
        return Verdict(None, result.base_offset, result.log_append_time_ms)
    # An old broker's way to say that it has the batch, but no longer knows where.
    if result.error_code == DuplicateSequenceNumber.code:
        return Verdict()
    details = [result.error_message, *(each.batch_index_error_message for each in result.record_errors[:1])]
    message = " ".join(dict.fromkeys(filter(None, details)))
    error = error_for(result.error_code, f"Producing to {outbox.partition}", message)
    if result.current_leader is None:
        return Verdict(error)
    leader = Leader(result.current_leader.leader_id, result.current_leader.leader_epoch)
    addresses = {node.node_id: Address(node.host, node.port) for node in response.node_endpoints}
    return Verdict(error, leader=leader, address=addresses.get(leader.node_id))
