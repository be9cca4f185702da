"""Opens clients from `--bootstrap-server` and `--command-config`."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final, NoReturn, TypeVar

import klamm
from klamm.cli.arguments import SERVERS_VARIABLE
from klamm.cli.status import fail
from klamm.errors import ConfigError, InvalidTopic, KlammError, TimedOut, UnknownTopicOrPartition

if TYPE_CHECKING:
    from klamm.cli.properties import ClientProperties, Kind

ClientT = TypeVar("ClientT")

DEFAULT_SERVERS: Final = "127.0.0.1:9092"
# The clients' own patience suits a program. A person wants to hear of a wrong address at once.
CONNECT_SECONDS: Final = 5
# Below CONNECT_SECONDS, so that one silent address leaves time for the next.
CONNECTION_SETUP_MS: Final = 3000
CALL_MS: Final = 20_000
# An onlooker wants a few records of many partitions.
PEEK_BYTES: Final = 128 * 1024


class Target:
    """The cluster that a command works on. Each way to open a client fails soon if no broker answers."""

    def __init__(self, bootstrap: str | None, command_config: str | None) -> None:
        from klamm.client.options import parse_servers

        self._file: ClientProperties | None = None
        if command_config is not None:
            from klamm.cli import properties

            self._file = properties.ClientProperties(command_config)
        if bootstrap is not None:
            # Here, so that the file is not blamed for it, and `-b "$UNSET"` does not reach another cluster.
            parse_servers(bootstrap)
        in_file = self._file and self._file.values.get("bootstrap.servers")
        self.servers = bootstrap or in_file or self._default_servers()
        self._has_answered = False

    @property
    def flags(self) -> list[str]:
        """What another `klamm` command needs to reach the same cluster."""
        file = [] if self._file is None else ["--command-config", self._file.file]
        return ["-b", self.servers, *file]

    @contextmanager
    def admin(self, connect_seconds: float = CONNECT_SECONDS) -> Iterator["klamm.Admin"]:
        """Yields once a broker has answered."""
        defaults = {
            "default_api_timeout_ms": CALL_MS,
            "socket_connection_setup_timeout_ms": CONNECTION_SETUP_MS,
        }
        with self._open(klamm.Admin.from_config, self._config_for("admin", **defaults)) as admin:
            try:
                admin.describe_cluster(timeout=connect_seconds)
            except TimedOut as error:
                cause = error.__cause__ or f"Nothing came from {self.servers} in {connect_seconds:g} s."
                raise TimedOut(
                    f"No broker answers. {cause} Name one with -b HOST:PORT, or start one with `klamm serve`."
                ) from None
            self._has_answered = True
            yield admin

    def producer(self, fixed: dict[str, Any] | None = None, **defaults: Any) -> "klamm.Producer[Any, Any]":
        """The file wins over the defaults, and the `fixed` options win over the file."""
        self._reach()
        config = self._config_for("producer", **defaults)
        return self._open(lambda config: klamm.Producer.from_config(config, **fixed or {}), config)

    def consumer(self, fixed: dict[str, Any] | None = None, **defaults: Any) -> "klamm.Consumer[Any, Any]":
        self._reach()
        config = self._config_for("consumer", **defaults)
        return self._open(lambda config: klamm.Consumer.from_config(config, **fixed or {}), config)

    def onlooker(self) -> "klamm.Consumer[Any, Any]":
        """A consumer that only looks: it takes from the file only how to connect, and so has no group."""
        shared = self._config_for("admin").keys()
        config = {key: value for key, value in self._config_for("consumer").items() if key in shared}
        looking = {
            "auto.offset.reset": "earliest",
            "allow.auto.create.topics": False,
            "fetch.max.wait.ms": 50,
            "max.partition.fetch.bytes": PEEK_BYTES,
            "isolation.level": "read_committed",
        }
        return self._open(klamm.Consumer.from_config, config | looking)

    def _default_servers(self) -> str:
        """What should have named a cluster and came out empty must not send a command to another."""
        if SERVERS_VARIABLE in os.environ:
            empty = SERVERS_VARIABLE
        elif self._file is not None and not self._file.values:
            empty = f"The config file {self._file.file!r}"
        elif self._file is not None and "bootstrap.servers" in self._file.values:
            empty = f"bootstrap.servers in {self._file.file!r}"
        else:
            return DEFAULT_SERVERS
        raise ConfigError(f"{empty} is empty. Name the cluster there, or with -b HOST:PORT.")

    def _reach(self) -> None:
        if not self._has_answered:
            with self.admin():
                pass

    def _config_for(self, kind: "Kind", **defaults: Any) -> dict[str, Any]:
        config = {name.replace("_", "."): value for name, value in defaults.items()}
        from_file = {} if self._file is None else self._file.meant_for(kind)
        return config | from_file | {"bootstrap.servers": self.servers}

    def _open(self, from_config: Callable[[dict[str, Any]], ClientT], config: dict[str, Any]) -> ClientT:
        try:
            return from_config(config)
        except ConfigError as error:
            if self._file is None:
                raise
            self._file.refuse(error)


def find_topic(admin: "klamm.Admin", name: str) -> "klamm.TopicDescription":
    """Ends the command if there is no such topic."""
    try:
        return admin.describe_topic(name)
    except (UnknownTopicOrPartition, InvalidTopic):
        fail_missing("topic", name, lambda: admin.list_topics(include_internal=True, timeout=CONNECT_SECONDS))


def find_partitions(
    topic: "klamm.TopicDescription", indexes: Iterable[int] | None
) -> "list[klamm.TopicPartition]":
    """These partitions, or all. Ends the command if one does not exist."""
    existing = [partition.topic_partition for partition in topic.partitions]
    chosen = sorted(set(indexes or range(len(existing))))
    for index in chosen:
        if not 0 <= index < len(existing):
            fail(f"Topic {topic.name!r} has no partition {index}. Its last is {len(existing) - 1}.")
    return [existing[index] for index in chosen]


def fail_missing(what: str, name: str, existing: Callable[[], Iterable[str]]) -> NoReturn:
    import difflib

    try:
        nearest = difflib.get_close_matches(name, list(existing()), n=1)
    except KlammError:
        nearest = []
    fail(f"There is no {what} {name!r}." + "".join(f" Did you mean {match!r}?" for match in nearest))
