"""Klamm's errors. All derive from `KlammError`, and each of Kafka's error codes has a class."""

from klamm.errors._base import KafkaError as KafkaError
from klamm.errors._base import KlammError as KlammError
from klamm.errors._base import ProtocolError as ProtocolError
from klamm.errors._codes import *  # noqa: F403
