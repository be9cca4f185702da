"""Errors that a client raises by itself. They have no code on the wire."""

from klamm.errors._base import KlammError


class ConfigError(KlammError, ValueError):
    """An option or setting that is misspelt, has a bad value, contradicts another or cannot be honoured."""


class IllegalState(KlammError, RuntimeError):
    """A call that the present state of a client, or of a test's cluster, does not allow."""


class ClientClosed(IllegalState):
    """The client is closed, or was closed while the call waited."""


class UsedAfterFork(IllegalState):
    """The client or cluster belongs to the parent of this process."""


class TimedOut(KlammError, TimeoutError):
    """A call ran out of time. If attempts failed on the way, the last failure is its `__cause__`."""


class SerializationError(KlammError):
    """A key, value or header could not be turned into bytes. The record was not sent."""


class BufferFull(TimedOut):
    """`buffer_memory` had no room for a record within `max_block_ms`. The record was not sent."""


class DeliveryFailed(KlammError):
    """A record was not acknowledged, because of `cause`.

    If `maybe_written`, a broker may have it all the same, and sending it again may duplicate it. From `flush`
    or `close`, it stands for `count` records: `cause` is the first's, and `maybe_written` is true of any.
    """

    def __init__(
        self, message: str, cause: Exception | None = None, maybe_written: bool = True, count: int = 1
    ) -> None:
        super().__init__(message)
        self.cause = self.__cause__ = cause
        self.maybe_written = maybe_written
        self.count = count


class TransactionAborted(KlammError):
    """Nothing of the transaction will be visible. The producer can try it again; `__cause__` says why."""


class CommitUnknown(KlammError):
    """The transaction may or may not be committed. Call `commit_transaction` again, and nothing else."""
