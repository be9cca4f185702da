"""Errors that a client raises by itself. They have no code on the wire."""

from klamm.errors._base import KlammError


class ConfigError(KlammError, ValueError):
    """An option that is misspelt, has a bad value, contradicts another or cannot be honoured."""


class IllegalState(KlammError, RuntimeError):
    """A call that the client's present state does not allow."""


class ClientClosed(IllegalState):
    """The client is closed, or was closed while the call waited."""


class UsedAfterFork(IllegalState):
    """The client belongs to the parent of this process."""


class TimedOut(KlammError, TimeoutError):
    """A call ran out of time. If attempts failed on the way, the last failure is its `__cause__`."""
