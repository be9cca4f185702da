"""InitProducerId, for idempotent producers. Each call gives a new id, as in Kafka."""

from klamm.broker.api.context import Call, Services
from klamm.errors import CoordinatorLoadInProgress, InvalidRequest, NotCoordinator
from klamm.protocol.messages.init_producer_id import InitProducerIdRequest, InitProducerIdResponse


async def handle_init_producer_id(
    broker: Services, request: InitProducerIdRequest, call: Call
) -> InitProducerIdResponse:
    if request.transactional_id == "" or (request.producer_id == -1) != (request.producer_epoch == -1):
        return InitProducerIdResponse(0, InvalidRequest.code, -1, -1)
    if request.transactional_id is not None:
        # There are no transactions yet. FindCoordinator, which the client asks next, can say so in words.
        return InitProducerIdResponse(0, NotCoordinator.code, -1, -1)
    try:
        return InitProducerIdResponse(0, 0, await broker.producer_ids.take(), 0)
    except TimeoutError:
        # Every client retries on this code.
        return InitProducerIdResponse(0, CoordinatorLoadInProgress.code, -1, -1)
