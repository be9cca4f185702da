"""`klamm.Broker`."""

import os
from collections.abc import Mapping
from typing import Self

from klamm.broker.embedded.child import BrokerProcess
from klamm.broker.embedded.lone import run_alone
from klamm.broker.embedded.settings import embedded_config, in_python_terms
from klamm.broker.embedded.thread import BrokerThread
from klamm.errors import ConfigError
from klamm.net.address import Address


class Broker:
    """A broker inside this program, on 127.0.0.1. It is serving when the constructor returns.

    Its data is deleted at `close`, unless it is given a `data_dir`. Port 0 picks a free port. `config` takes
    the keys of a `server.properties`. It runs on a thread, or with `process` in a child process, where it
    does not share the GIL with its clients.
    """

    def __init__(
        self,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        port: int = 0,
        config: Mapping[str, object] | None = None,
        process: bool = False,
    ) -> None:
        settings = embedded_config(config or {}, port=port)
        if data_dir == "":
            raise ConfigError("data_dir is empty. Name a directory, or pass None for a temporary one.")
        # The program may change its directory later.
        path = None if data_dir is None else os.path.abspath(data_dir)
        self._running: BrokerProcess | BrokerThread[Address]
        with in_python_terms():
            if process:
                self._running = BrokerProcess(settings, path)
            else:
                self._running = BrokerThread(run_alone(settings, path))

    @property
    def bootstrap_servers(self) -> str:
        """`127.0.0.1:PORT`, for any Kafka client."""
        return str(self._running.value)

    def close(self) -> None:
        """Stop the broker. Raises the reason if it had stopped by itself. It may be called twice."""
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<klamm.Broker on {self.bootstrap_servers}>"
