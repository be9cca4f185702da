"""What is closed when the interpreter exits: clients first, as they may have to flush to an embedded broker.

Handlers of their own would run in an order that depends on the program's imports.
"""

import atexit
from collections.abc import Callable
from contextlib import ExitStack
from typing import Final

clients: Final[list[Callable[[], None]]] = []
brokers: Final[set[Callable[[], None]]] = set()


@atexit.register
def _close_all() -> None:
    with ExitStack() as last_first:
        for close in [*brokers, *clients]:
            last_first.callback(close)
