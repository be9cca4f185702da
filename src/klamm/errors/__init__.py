"""Klamm's errors. All derive from `KlammError`, and each of Kafka's error codes has a class."""

from klamm.errors._admin import PartialFailure as PartialFailure
from klamm.errors._base import KafkaError as KafkaError
from klamm.errors._base import KlammError as KlammError
from klamm.errors._base import ProtocolError as ProtocolError
from klamm.errors._client import BufferFull as BufferFull
from klamm.errors._client import ClientClosed as ClientClosed
from klamm.errors._client import CommitUnknown as CommitUnknown
from klamm.errors._client import ConfigError as ConfigError
from klamm.errors._client import DeliveryFailed as DeliveryFailed
from klamm.errors._client import IllegalState as IllegalState
from klamm.errors._client import SerializationError as SerializationError
from klamm.errors._client import TimedOut as TimedOut
from klamm.errors._client import TransactionAborted as TransactionAborted
from klamm.errors._client import UsedAfterFork as UsedAfterFork
from klamm.errors._codes import *  # noqa: F403
from klamm.errors._consumer import CommitFailed as CommitFailed
from klamm.errors._consumer import DeserializationError as DeserializationError
from klamm.errors._consumer import LogTruncated as LogTruncated
from klamm.errors._consumer import NoOffsetForPartition as NoOffsetForPartition
from klamm.errors._security import SslAuthenticationFailed as SslAuthenticationFailed
from klamm.errors._security import WrongSecurityProtocol as WrongSecurityProtocol
