"""Builds images for tests of the decisions on topics and settings."""

from random import Random

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.metadata.census import Census
from klamm.broker.metadata.changes import apply
from klamm.broker.metadata.image import Image, Registration
from klamm.broker.metadata.topics import create_topics
from klamm.errors import KafkaError


def cluster(size, *, racks=None, fenced=()):
    """Brokers 1 to `size`, without topics."""
    racks = racks or [None] * size
    return Image(
        brokers={
            node: Registration(
                node, node, f"directory-{node}", "localhost", 9000 + node, rack, node in fenced
            )
            for node, rack in enumerate(racks, start=1)
        }
    )


def after(image, outcomes):
    """Apply every outcome, or raise the first that is a refusal."""
    for outcome in outcomes:
        if isinstance(outcome, KafkaError):
            raise outcome
        image = apply(image, outcome)
    return image


def with_topics(image, *wanted):
    return after(image, create_topics(BrokerConfig(), image, Census(image), Random(image.position), wanted))
