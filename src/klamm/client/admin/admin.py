"""`AsyncAdmin`, and `Admin`, which runs one on a thread."""

import functools
import weakref
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Concatenate, Final, ParamSpec, Self, TypeVar, Unpack

from klamm.client.admin.acls import AclCalls
from klamm.client.admin.cluster import ClusterCalls
from klamm.client.admin.configs import ConfigCalls
from klamm.client.admin.core import AdminOptions
from klamm.client.admin.groups import GroupCalls
from klamm.client.admin.quotas import QuotaCalls
from klamm.client.admin.records import RecordCalls
from klamm.client.admin.topics import TopicCalls
from klamm.client.admin.transactions import TransactionCalls
from klamm.client.admin.users import UserCalls
from klamm.client.io_thread import IoThread
from klamm.client.options import Dialect, Servers, ignore, translate

P = ParamSpec("P")
T = TypeVar("T")

# Calls are tried again until their timeout.
_RULES: Final = {"java": {"retries": ignore}}


class AsyncAdmin(
    TopicCalls,
    ConfigCalls,
    RecordCalls,
    GroupCalls,
    ClusterCalls,
    TransactionCalls,
    AclCalls,
    UserCalls,
    QuotaCalls,
):
    """Administers a Klamm or Kafka cluster. It connects when it is first used.

    Each call retries until its `timeout`, in seconds. A call about one thing raises that thing's error. A
    call about several tries them all, and raises PartialFailure if any fails.
    """

    @classmethod
    def from_config(cls, config: Mapping[str, object], dialect: Dialect = "java", **options: Any) -> Self:
        """Build one from another client's dotted keys. `options` win."""
        servers, translated = translate(AdminOptions, config, dialect, _RULES)
        return cls(servers, **(translated | options))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _blocking(
    method: Callable[Concatenate[AsyncAdmin, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Admin", P], T]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def call(self: "Admin", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._thread.run(method(self._core, *args, **kwargs))

    return call


class Admin:
    """Administers a Klamm or Kafka cluster. It connects when it is first used, and threads may share it.

    Each call retries until its `timeout`, in seconds. A call about one thing raises that thing's error. A
    call about several tries them all, and raises PartialFailure if any fails.
    """

    def __init__(self, bootstrap_servers: Servers, **options: Unpack[AdminOptions]) -> None:
        self._core = AsyncAdmin(bootstrap_servers, **options)
        self._thread = IoThread("Admin")
        # `klamm.Admin(servers).create_topic(...)` should not leave a thread behind.
        self._finalizer = weakref.finalize(self, self._thread.close, self._core.close, 0)
        self._finalizer.atexit = False

    @classmethod
    def from_config(cls, config: Mapping[str, object], dialect: Dialect = "java", **options: Any) -> Self:
        """Build one from another client's dotted keys. `options` win."""
        servers, translated = translate(AdminOptions, config, dialect, _RULES)
        return cls(servers, **(translated | options))

    def close(self) -> None:
        """Close the connections and end the thread. Calls that are waiting raise ClientClosed."""
        self._finalizer.detach()
        self._thread.close(self._core.close, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    create_topic = _blocking(AsyncAdmin.create_topic)
    create_partitions = _blocking(AsyncAdmin.create_partitions)
    delete_topic = _blocking(AsyncAdmin.delete_topic)
    list_topics = _blocking(AsyncAdmin.list_topics)
    describe_topic = _blocking(AsyncAdmin.describe_topic)
    describe_topics = _blocking(AsyncAdmin.describe_topics)

    describe_topic_config = _blocking(AsyncAdmin.describe_topic_config)
    describe_topic_configs = _blocking(AsyncAdmin.describe_topic_configs)
    describe_broker_config = _blocking(AsyncAdmin.describe_broker_config)
    alter_topic_config = _blocking(AsyncAdmin.alter_topic_config)
    alter_broker_config = _blocking(AsyncAdmin.alter_broker_config)

    list_offsets = _blocking(AsyncAdmin.list_offsets)
    offsets_for_times = _blocking(AsyncAdmin.offsets_for_times)
    delete_records = _blocking(AsyncAdmin.delete_records)

    list_groups = _blocking(AsyncAdmin.list_groups)
    describe_group = _blocking(AsyncAdmin.describe_group)
    describe_groups = _blocking(AsyncAdmin.describe_groups)
    delete_group = _blocking(AsyncAdmin.delete_group)
    remove_group_members = _blocking(AsyncAdmin.remove_group_members)
    list_group_offsets = _blocking(AsyncAdmin.list_group_offsets)
    alter_group_offsets = _blocking(AsyncAdmin.alter_group_offsets)
    delete_group_offsets = _blocking(AsyncAdmin.delete_group_offsets)

    describe_cluster = _blocking(AsyncAdmin.describe_cluster)
    describe_log_dirs = _blocking(AsyncAdmin.describe_log_dirs)
    elect_leaders = _blocking(AsyncAdmin.elect_leaders)
    alter_partition_reassignments = _blocking(AsyncAdmin.alter_partition_reassignments)
    list_partition_reassignments = _blocking(AsyncAdmin.list_partition_reassignments)
    unregister_broker = _blocking(AsyncAdmin.unregister_broker)

    list_transactions = _blocking(AsyncAdmin.list_transactions)
    describe_transaction = _blocking(AsyncAdmin.describe_transaction)
    describe_producers = _blocking(AsyncAdmin.describe_producers)
    fence_producer = _blocking(AsyncAdmin.fence_producer)
    abort_transaction = _blocking(AsyncAdmin.abort_transaction)

    list_acls = _blocking(AsyncAdmin.list_acls)
    create_acls = _blocking(AsyncAdmin.create_acls)
    delete_acls = _blocking(AsyncAdmin.delete_acls)

    list_users = _blocking(AsyncAdmin.list_users)
    set_user_password = _blocking(AsyncAdmin.set_user_password)
    delete_user = _blocking(AsyncAdmin.delete_user)

    list_quotas = _blocking(AsyncAdmin.list_quotas)
    alter_quota = _blocking(AsyncAdmin.alter_quota)
