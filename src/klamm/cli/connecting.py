"""Opens clients from `--bootstrap-server` and `--command-config`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

import javaproperties

import klamm
from klamm.cli.status import WRONG_USAGE, fail

DEFAULT_SERVERS: Final = "127.0.0.1:9092"
# The clients' own patience suits a program. A person wants to hear of a wrong address at once.
CONNECT_SECONDS: Final = 4
CALL_MS: Final = 20_000


class Target:
    """The cluster that a command works on."""

    def __init__(self, bootstrap: str | None, command_config: str | None) -> None:
        self._config = {} if command_config is None else _read(command_config)
        self.servers = bootstrap or self._config.get("bootstrap.servers") or DEFAULT_SERVERS
        self._config["bootstrap.servers"] = self.servers

    @contextmanager
    def admin(self) -> Iterator["klamm.Admin"]:
        """Yields once a broker has answered."""
        with klamm.Admin.from_config(self._config_for("admin", default_api_timeout_ms=CALL_MS)) as admin:
            admin.describe_cluster(timeout=CONNECT_SECONDS)
            yield admin

    def producer(self, **defaults: Any) -> "klamm.Producer[Any, Any]":
        """The file wins over these options."""
        return klamm.Producer.from_config(self._config_for("producer", **defaults))

    def consumer(self, **defaults: Any) -> "klamm.Consumer[Any, Any]":
        return klamm.Consumer.from_config(self._config_for("consumer", **defaults))

    def _config_for(self, kind: str, **defaults: Any) -> dict[str, Any]:
        return {name.replace("_", "."): value for name, value in defaults.items()} | self._config


def _read(file: str) -> dict[str, str]:
    try:
        return javaproperties.loads(Path(file).read_text(encoding="utf-8-sig", errors="surrogateescape"))
    except OSError as error:
        fail(f"Cannot read the config file {file!r}: {error.strerror}.", WRONG_USAGE)
    except javaproperties.InvalidUEscapeError as error:
        fail(f"In {file!r}: {error.escape!r} is no escape. Write a backslash twice.", WRONG_USAGE)
