"""Creates the topics that come into being on first use."""

import logging
from collections.abc import Sequence
from typing import Final

from klamm.broker.api.admin import carry_out
from klamm.broker.api.context import Services
from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.image import INTERNAL_TOPICS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic
from klamm.broker.metadata.outcomes import Outcome
from klamm.broker.metadata.topics import NewTopic, create_topics
from klamm.errors import KafkaError, TopicAlreadyExists

logger = logging.getLogger(__name__)

# The client's other requests wait behind this one, and it will ask again anyway.
TIMEOUT_MS: Final = 5000
COORDINATED: Final = (OFFSETS_TOPIC, TRANSACTIONS_TOPIC)


async def ensure_topic(broker: Services, name: str) -> Topic:
    """The topic of that name, created if need be. Raises KafkaError."""
    if name not in broker.metadata.image.topics:
        for outcome in await create_missing(broker, [name]):
            if isinstance(outcome, KafkaError) and name not in broker.metadata.image.topics:
                raise outcome
    return broker.metadata.image.topic(name)


async def create_missing(broker: Services, names: Sequence[str]) -> list[Outcome]:
    # Any other internal topic would get the wrong settings, and have no coordinator here.
    wanted = [_new(broker.config, n) for n in names if n in COORDINATED or n not in INTERNAL_TOPICS]
    outcomes = await carry_out(
        broker,
        lambda image: create_topics(broker.config, image, broker.metadata.census, broker.random, wanted),
        items=len(wanted),
        timeout_ms=TIMEOUT_MS,
    )
    for new, outcome in zip(wanted, outcomes, strict=True):
        # Clients are only told that the topic is unknown, so this is the one place to find the cause.
        if isinstance(outcome, KafkaError) and not isinstance(outcome, TopicAlreadyExists):
            logger.warning("Could not create topic %r on first use: %s", new.name, outcome)
            break
    return outcomes


def _new(config: BrokerConfig, name: str) -> NewTopic:
    if name == OFFSETS_TOPIC:
        partitions, factor = config.offsets_topic_num_partitions, config.offsets_topic_replication_factor
        settings = {"compression.type": "producer", "segment.bytes": config.offsets_topic_segment_bytes}
    elif name == TRANSACTIONS_TOPIC:
        partitions = config.transaction_state_log_num_partitions
        factor = config.transaction_state_log_replication_factor
        settings = {
            "compression.type": "uncompressed",
            "segment.bytes": config.transaction_state_log_segment_bytes,
            "unclean.leader.election.enable": "false",
        }
        if config.transaction_state_log_min_isr is not None:
            settings["min.insync.replicas"] = config.transaction_state_log_min_isr
    else:
        return NewTopic(name)
    as_text = [(key, str(value)) for key, value in settings.items()]
    return NewTopic(name, partitions, factor, config=[("cleanup.policy", "compact"), *as_text])
