"""Under which producer id and epoch batches are sent."""

import asyncio
from collections.abc import Coroutine
from typing import Final, Protocol

from klamm.client.brokers import ANY, Brokers
from klamm.client.producer.outbox import ANONYMOUS, Identity
from klamm.client.retry import check, retry
from klamm.client.types import TopicPartition
from klamm.errors import ClusterAuthorizationFailed, DeliveryFailed, KafkaError, KlammError
from klamm.protocol.messages import init_producer_id

MAX_EPOCH: Final = 2**15 - 1
# From version 13 a Produce request names topics by id. Names serve as well.
MAX_PRODUCE_VERSION: Final = 12


class Sending(Protocol):
    """What its helpers need of the sender."""

    trouble: KafkaError | None
    stopped: KlammError | None

    def wake(self) -> None: ...
    def start(self, work: Coroutine[object, None, None]) -> asyncio.Task[None]: ...
    def note_trouble(self, error: KafkaError) -> None: ...
    def fail_unsent(self, cause: Exception) -> None: ...
    async def drain(self) -> None: ...


class Session:
    """That of a producer without idempotence, which needs nobody's leave to send."""

    def __init__(self, brokers: Brokers, sender: Sending) -> None:
        self.max_produce_version = MAX_PRODUCE_VERSION
        # While this is set, batches fail with it rather than be sent.
        self.doom: KlammError | None = None
        self._brokers = brokers
        self._sender = sender

    def identity_for(self, partition: TopicPartition) -> Identity | None:
        """None if the partition must wait. The session then wakes the sender when it can go."""
        return ANONYMOUS

    def note_gap(self) -> None:
        """A batch that had sequence numbers has failed."""

    def renew(self) -> None:
        """A partition cannot go on in the present epoch, because of a gap."""

    def on_failure(self, error: DeliveryFailed) -> None:
        """A batch has failed for good."""


class IdempotentSession(Session):
    def __init__(self, brokers: Brokers, sender: Sending) -> None:
        super().__init__(brokers, sender)
        self._identity: Identity | None = None
        self._is_asking = False

    def identity_for(self, partition: TopicPartition) -> Identity | None:
        if self._identity is None and not self._is_asking:
            self._is_asking = True
            self._sender.start(self._get_producer_id())
        return self._identity

    def renew(self) -> None:
        # Nobody else has this producer id, so there is no one to ask for the next epoch (KIP-360).
        if self._identity is not None:
            producer_id, epoch = self._identity
            self._identity = Identity(producer_id, epoch + 1) if epoch < MAX_EPOCH else None

    async def _get_producer_id(self) -> None:
        async def attempt() -> Identity:
            request = init_producer_id.InitProducerIdRequest(None, 2**31 - 1)
            response = await self._brokers.ask(ANY, init_producer_id.API, request)
            is_refused = response.error_code == ClusterAuthorizationFailed.code
            remedy = "It takes the right to write to some topic." if is_refused else None
            check(response.error_code, "Asking for a producer id, which idempotence needs", remedy)
            return Identity(response.producer_id, response.producer_epoch)

        try:
            self._identity = await retry(
                attempt,
                what="asking for a producer id",
                deadline=None,
                backoff=self._brokers.backoff,
                on_error=self._sender.note_trouble,
            )
        except KafkaError as error:
            # The next record asks again: permission may have been granted by then.
            self._sender.fail_unsent(error)
        self._is_asking = False
        self._sender.wake()
