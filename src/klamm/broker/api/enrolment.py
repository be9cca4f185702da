"""Lets a transactional write through only to a partition that is enrolled in its transaction."""

from contextlib import suppress
from typing import Final

from klamm.broker.api.context import Services
from klamm.broker.replication.leader import Leader
from klamm.broker.transactions.state import Producer
from klamm.errors import (
    ConcurrentTransactions,
    CoordinatorNotAvailable,
    InvalidProducerIdMapping,
    InvalidRequiredAcks,
    InvalidTxnState,
    KafkaError,
    NotEnoughReplicas,
    OutOfOrderSequenceNumber,
    TransactionAbortable,
)
from klamm.protocol.messages.produce import ProduceRequest
from klamm.protocol.payload import Span
from klamm.records.header import BatchHeader
from klamm.records.validate import read_sole_header

ABORTABLE_SINCE: Final = 11
# From this version of Produce on, a client leaves it to the broker to enrol the partition.
ENROLS_SINCE: Final = 12
TOPIC_IDS_SINCE: Final = 13


async def admit(
    broker: Services,
    transactional_id: str,
    producer_id: int,
    producer_epoch: int,
    leader: Leader,
    *,
    enrols: bool,
) -> None:
    """Return once the producer may write to the partition. Append before the next await."""
    if not leader.has_open_transaction(producer_id, producer_epoch):
        producer = Producer(producer_id, producer_epoch)
        verdicts = await broker.enrolments.confirm(transactional_id, producer, [leader], enrols=enrols)
        if refusal := verdicts[leader]:
            raise refusal


class Admission:
    """The coordinator's word on the batches of one Produce request that would each open a transaction."""

    def __init__(self, broker: Services, request: ProduceRequest, version: int) -> None:
        self._broker = broker
        self._request = request
        self._version = version
        self._producer: Producer | None = None
        self._verdicts: dict[Leader, KafkaError | None] = {}
        self.unconfirmed: list[Leader] = []
        for topic in request.topic_data if request.acks else ():
            key = topic.topic_id if version >= TOPIC_IDS_SINCE else topic.name
            for data in topic.partition_data:
                # The append will meet the same error, and report it.
                with suppress(KafkaError):
                    self._survey(broker.replicas.leader(key, data.index), data.records)

    def _survey(self, leader: Leader, records: object) -> None:
        if isinstance(records, Span) and not leader.partition.is_internal:
            header = read_sole_header(records.data, records.start, records.end)
            if header.is_transactional:
                self._producer = self._producer or Producer(header.producer_id, header.producer_epoch)
                if not leader.has_open_transaction(*self._producer):
                    self.unconfirmed.append(leader)

    async def confirm(self) -> None:
        assert self._producer is not None
        self._verdicts = await self._broker.enrolments.confirm(
            self._request.transactional_id or "",
            self._producer,
            self.unconfirmed,
            enrols=self._version >= ENROLS_SINCE,
        )

    def check(self, leader: Leader, header: BatchHeader) -> None:
        producer = Producer(header.producer_id, header.producer_epoch)
        if self._request.acks == 0:
            raise InvalidRequiredAcks("A transaction needs acknowledgements. Use acks=all.")
        if leader.has_open_transaction(*producer):
            return
        if producer != self._producer:
            raise InvalidProducerIdMapping("The batches of one request must be of one producer.")
        refusal = self._verdicts.get(leader, CoordinatorNotAvailable("A marker came meanwhile."))
        if isinstance(refusal, CoordinatorNotAvailable | ConcurrentTransactions):
            # A coordinator's code in a Produce response is fatal to many clients. All retry this one.
            raise NotEnoughReplicas(refusal.message)
        if isinstance(refusal, TransactionAbortable) and self._version < ABORTABLE_SINCE:
            raise InvalidTxnState(refusal.message)
        if refusal is not None:
            raise refusal
        if self._version >= ENROLS_SINCE and header.base_sequence and not leader.producer_state(producer.id):
            raise OutOfOrderSequenceNumber("Under KIP-890, a transaction's first batch has the sequence 0.")
