"""Keys in etcd, through the gRPC stubs of aetcd. Its own client knows one endpoint and hides revisions."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final

import grpc
from aetcd import rpc

from klamm.broker.config.store_access import Login, StoreAccess, StoreTls
from klamm.broker.config.store_url import StoreUrl
from klamm.broker.metadata.stores.contract import MAX_ENTRY_BYTES
from klamm.broker.metadata.stores.keyed_log import HEAD, PAGE_ENTRIES, Put, Signal, Value
from klamm.broker.metadata.stores.members import ANSWER_SECONDS, BULK_SECONDS, Members
from klamm.broker.metadata.stores.tls_failures import explain
from klamm.errors import KlammError
from klamm.net.address import Address

logger = logging.getLogger(__name__)

# By default etcd takes 128 operations in a transaction.
DELETES_AT_ONCE: Final = 100

_CHANNEL_OPTIONS: Final = (
    ("grpc.max_receive_message_length", (PAGE_ENTRIES + 1) * MAX_ENTRY_BYTES),
    ("grpc.enable_http_proxy", 0),
    # Otherwise a new channel inherits the back-off of an old one, of up to two minutes.
    ("grpc.use_local_subchannel_pool", 1),
)
# A member that knows it has no leader then refuses at once, and ends its watches.
_REQUIRE_LEADER: Final = (("hasleader", "true"),)
_REFUSALS: Final = ("INVALID_ARGUMENT", "PERMISSION_DENIED", "UNAUTHENTICATED", "UNIMPLEMENTED")
# A token has expired, a user or a role was changed, or etcd has only now begun to ask.
_LOGIN_OUTDATED: Final = ("invalid auth token", "revision of auth store is old", "user name is empty")


class _Denied(KlammError):
    """The user's roles do not cover a request."""


class EtcdConnection:
    def __init__(self, address: Address, access: StoreAccess, head_key: bytes, head_moved: Signal) -> None:
        self.address = address
        self.is_open = False
        self._access = access
        self._head_key = head_key
        self._head_moved = head_moved
        self._metadata: tuple[tuple[str, str], ...] = _REQUIRE_LEADER
        self._channel: Any = None
        self._watching: asyncio.Task[None] | None = None

    async def open(self) -> None:
        target, tls = f"dns:///{self.address}", self._access.tls
        if tls is None:
            self._channel = rpc.insecure_channel(target, options=_CHANNEL_OPTIONS)
        else:
            self._channel = rpc.secure_channel(target, _credentials(tls), options=_CHANNEL_OPTIONS)
        self._kv = rpc.KVStub(self._channel)
        self._leases = rpc.LeaseStub(self._channel)
        if self._access.login is not None:
            await self._log_in(self._access.login)
        await self.range(key=self._head_key)
        with self._translated():
            watch = rpc.WatchStub(self._channel).Watch(metadata=self._metadata)
            await watch.write(rpc.WatchRequest(create_request=rpc.WatchCreateRequest(key=self._head_key)))
            await watch.read()
        self.is_open = True
        self._watching = asyncio.create_task(self._watch(watch))

    async def close(self) -> None:
        self.is_open = False
        if self._watching is not None:
            self._watching.cancel()
        if self._channel is not None:
            await self._channel.close()

    async def range(self, **fields: object) -> Any:
        return await self._call(self._kv.Range, rpc.RangeRequest(**fields))

    async def transact(self, operations: Sequence[Any], conditions: Sequence[Any] = ()) -> Any:
        return await self._call(self._kv.Txn, rpc.TxnRequest(compare=conditions, success=operations))

    async def compact(self, revision: int) -> None:
        await self._call(self._kv.Compact, rpc.CompactionRequest(revision=revision), harmless="OUT_OF_RANGE")

    async def grant(self, seconds: int) -> Any:
        return await self._call(self._leases.LeaseGrant, rpc.LeaseGrantRequest(TTL=seconds))

    async def keep_alive(self, lease: int) -> bool:
        with self._translated():
            requests = iter([rpc.LeaseKeepAliveRequest(ID=lease)])
            async for answer in self._leases.LeaseKeepAlive(requests, metadata=self._metadata):
                return bool(answer.TTL > 0)
        raise ConnectionError("the lease was not renewed")

    async def revoke(self, lease: int) -> None:
        await self._call(self._leases.LeaseRevoke, rpc.LeaseRevokeRequest(ID=lease), harmless="NOT_FOUND")

    async def _log_in(self, login: Login) -> None:
        request = rpc.AuthenticateRequest(name=login.username, password=login.password)
        answer = await self._call(rpc.AuthStub(self._channel).Authenticate, request, "FAILED_PRECONDITION")
        if answer is None:
            # So that brokers can be given their passwords before etcd begins to ask for them.
            logger.warning("etcd at %s is open to everyone. Run: etcdctl auth enable", self.address)
        else:
            self._metadata = (*_REQUIRE_LEADER, ("token", answer.token))

    async def _call(self, method: Any, request: Any, harmless: str = "") -> Any:
        with self._translated(harmless):
            return await method(request, metadata=self._metadata)

    async def _watch(self, watch: Any) -> None:
        with suppress(rpc.AioRpcError):
            while (answer := await watch.read()) and not answer.canceled:
                self._head_moved.fire()
        self.is_open = False
        self._head_moved.fire()

    @contextmanager
    def _translated(self, harmless: str = "") -> Iterator[None]:
        try:
            yield
        except rpc.AioRpcError as error:
            if error.code().name != harmless:
                raise self._failure(error.code().name, str(error.details())) from None
        except (rpc.BaseError, asyncio.InvalidStateError):
            raise ConnectionError("the connection was closed") from None

    def _failure(self, code: str, details: str) -> Exception:
        etcd, login = f"etcd at {self.address}", self._access.login
        if code not in _REFUSALS:
            was_open = self._watching is not None
            return ConnectionError(
                details.rpartition(": ")[2] if was_open else explain("etcd", details, self._access.tls)
            )
        if login is not None and any(text in details for text in _LOGIN_OUTDATED):
            return ConnectionError("the login has to be repeated")
        if "user name is empty" in details:
            return KlammError(f"{etcd} needs a login. Set etcd.username and etcd.password.")
        if "authentication failed" in details:
            return KlammError(f"{etcd} refuses the login. Check etcd.username and etcd.password.")
        if code == "PERMISSION_DENIED":
            return _Denied(
                f"{etcd} denies access under the store's path. Grant a role of this user readwrite there, "
                "with --prefix."
            )
        return KlammError(
            f"{etcd} refused a request: {details!r}. Klamm needs etcd's v3 API, with its default limits."
        )


def _credentials(tls: StoreTls) -> Any:
    """Raises OSError."""
    from klamm.net.tls import as_pem

    def read(path: str | None) -> bytes | None:
        return None if path is None else as_pem(Path(path).read_text(encoding="latin-1")).encode()

    # gRPC takes the key from one argument and the certificates from the other, and skips the rest of each.
    identity = read(tls.keystore)
    return grpc.ssl_channel_credentials(read(tls.truststore), identity, identity)


class EtcdKeys:
    def __init__(self, url: StoreUrl, access: StoreAccess) -> None:
        self.url = url
        self.head_moved = Signal()
        self.members = Members(
            url, lambda address: EtcdConnection(address, access, self.path(HEAD), self.head_moved)
        )
        self._has_said_shared = False

    def path(self, key: str) -> bytes:
        return f"{self.url.prefix}/{key}".encode()

    async def get(self, key: str, *, by_quorum: bool = False) -> Value | None:
        """Every read in etcd is confirmed by a quorum."""
        return _value(await self.members.call(lambda etcd: etcd.range(key=self.path(key))))

    async def get_many(self, keys: Sequence[str]) -> list[Value | None]:
        reads = [rpc.RequestOp(request_range=rpc.RangeRequest(key=self.path(key))) for key in keys]
        answer = await self.members.call(lambda etcd: etcd.transact(reads), seconds=BULK_SECONDS)
        return [_value(response.response_range) for response in answer.responses]

    async def commit(self, *puts: Put, lease: int = 0) -> bool:
        conditions, writes = [], []
        for key, data, replacing in puts:
            path, revision = self.path(key), replacing.version if replacing else 0
            conditions.append(rpc.Compare(key=path, target=rpc.Compare.MOD, mod_revision=revision))
            writes.append(rpc.RequestOp(request_put=rpc.PutRequest(key=path, value=data, lease=lease)))
        answer = await self.members.call(
            lambda etcd: etcd.transact(writes, conditions), seconds=BULK_SECONDS, repeat=False
        )
        return bool(answer.succeeded)

    async def list_keys(self, directory: str) -> list[str]:
        return list(await self.scan(directory, keys_only=True, seconds=BULK_SECONDS))

    async def scan(
        self, directory: str, *, keys_only: bool = False, seconds: float = ANSWER_SECONDS
    ) -> dict[str, bytes]:
        # "0" is the character after "/".
        start, end = self.path(f"{directory}/"), self.path(f"{directory}0")
        answer = await self.members.call(
            lambda etcd: etcd.range(key=start, range_end=end, keys_only=keys_only), seconds=seconds
        )
        return {kv.key.removeprefix(self.path("")).decode(errors="replace"): kv.value for kv in answer.kvs}

    async def delete(self, keys: Sequence[str]) -> None:
        deletes = [rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=self.path(k))) for k in keys]

        async def work(etcd: EtcdConnection) -> None:
            for start in range(0, len(deletes), DELETES_AT_ONCE):
                await etcd.transact(deletes[start : start + DELETES_AT_ONCE])
            await self._compact(etcd)

        await self.members.call(work, seconds=BULK_SECONDS)

    async def _compact(self, etcd: EtcdConnection) -> None:
        """Deleted values take space until compaction, but that drops the history of everybody's keys."""
        # "A" is the character after "@", and a range that ends in a zero byte has no end.
        with suppress(_Denied):
            before = await etcd.range(key=b"\0", range_end=self.path("@"), count_only=True)
            after = await etcd.range(key=self.path("A"), range_end=b"\0", count_only=True)
            if not (before.count or after.count):
                await etcd.compact(before.header.revision)
                return
        if not self._has_said_shared:
            self._has_said_shared = True
            logger.warning(
                "etcd holds keys other than this cluster's, or does not let this user look, so Klamm does "
                "not compact it. See that it runs with --auto-compaction-retention."
            )


def _value(answer: Any) -> Value | None:
    return Value(answer.kvs[0].value, answer.kvs[0].mod_revision) if answer.kvs else None
