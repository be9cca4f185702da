"""InitProducerId. An idempotent producer gets a new id each time; a transactional one, its next epoch."""

from typing import Final

from klamm.broker.api.context import Call, Services
from klamm.broker.api.transactions import error_code
from klamm.broker.transactions.state import Producer
from klamm.errors import CoordinatorLoadInProgress, InvalidRequest, KafkaError
from klamm.protocol.messages.init_producer_id import InitProducerIdRequest, InitProducerIdResponse

FENCED_SINCE: Final = 4


async def handle_init_producer_id(
    broker: Services, request: InitProducerIdRequest, call: Call
) -> InitProducerIdResponse:
    if (request.producer_id == -1) != (request.producer_epoch == -1):
        return InitProducerIdResponse(0, InvalidRequest.code, -1, -1)
    claimed = None if request.producer_id == -1 else Producer(request.producer_id, request.producer_epoch)
    try:
        if request.transactional_id is None:
            producer = Producer(await broker.producer_ids.take(), 0)
        else:
            timeout_ms = request.transaction_timeout_ms
            producer = await broker.transactions.initialize(request.transactional_id, claimed, timeout_ms)
    except TimeoutError:
        # Every client retries on this code.
        return InitProducerIdResponse(0, CoordinatorLoadInProgress.code, -1, -1)
    except KafkaError as error:
        return InitProducerIdResponse(0, error_code(error.code, call.version >= FENCED_SINCE), -1, -1)
    return InitProducerIdResponse(0, 0, *producer)
