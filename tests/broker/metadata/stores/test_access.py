"""TLS and logins, against a real etcd and a real ZooKeeper."""

import asyncio
import ssl
from contextlib import suppress
from pathlib import Path

import grpc
import pytest
from aetcd import rpc
from kazoo.protocol.serialization import GetChildren, GetData

from klamm.broker.config.loading import Flags, load
from klamm.broker.metadata.stores.contract import Entry, Snapshot, StoreUnavailable
from klamm.broker.metadata.stores.opening import open_external_store
from klamm.errors import KlammError
from klamm.protocol.messages import describe_configs
from tests.broker.metadata.stores.rig import ExternalRig, fill, numbered, on_loop, persist, read
from tests.support.cli import run_klamm
from tests.support.process import LOOPBACK
from tests.support.secured import KEY_PASSWORD
from tests.support.server import KlammServer
from tests.support.stores import EtcdCluster, ZooKeeperEnsemble
from tests.support.wire import Wire, batch_of

PASSWORD = "störe:secret"
LOGIN = {"username": "klamm", "password": PASSWORD}
NO_LOGIN = {"username": "", "password": ""}


def demand_logins(etcd):
    """The user `klamm` may use the keys under /tests/, and so may the certificate `ann`."""
    with grpc.insecure_channel(f"{LOOPBACK}:{etcd.ports[0]}") as channel:
        auth = rpc.AuthStub(channel)
        for user in ("root", "klamm", "ann"):
            auth.UserAdd(rpc.AuthUserAddRequest(name=user, password=PASSWORD))
            auth.RoleAdd(rpc.AuthRoleAddRequest(name=user))
            auth.UserGrantRole(rpc.AuthUserGrantRoleRequest(user=user, role=user))
            keys = rpc.Permission(permType=rpc.Permission.READWRITE, key=b"/tests/", range_end=b"/tests0")
            auth.RoleGrantPermission(rpc.AuthRoleGrantPermissionRequest(name=user, perm=keys))
        auth.AuthEnable(rpc.AuthEnableRequest())


@pytest.fixture(scope="module")
def etcd(certificates, tmp_path_factory):
    with EtcdCluster(tmp_path_factory.mktemp("etcd"), certificates=certificates) as cluster:
        demand_logins(cluster)
        yield cluster


@pytest.fixture(scope="module")
def zookeeper(certificates, tmp_path_factory):
    with ZooKeeperEnsemble(tmp_path_factory.mktemp("zookeeper"), certificates=certificates) as ensemble:
        yield ensemble


class SecuredRig(ExternalRig):
    def settings(self, changes=None):
        certificates = self.cluster.certificates
        names = {
            "ssl.client.enable": "true",
            "ssl.truststore.location": certificates.ca,
            "ssl.keystore.location": certificates.client.keystore,
        }
        return {
            f"{self.cluster.SCHEME}.{name}": text for name, text in (names | LOGIN | (changes or {})).items()
        }

    async def secured(self, changes=None, url=None):
        """A handle with the settings that work, but for these changes."""
        assignments = [f"{key}={text}" for key, text in self.settings(changes).items()]
        config = load(Flags(store=url or self.cluster.url(self.prefix, tls=True)), assignments, {}, None)
        return await self.enter_async_context(open_external_store(config.store, config.store_access))

    async def plain(self, changes=None):
        return await self.secured(
            {"ssl.client.enable": "false"} | (changes or {}), self.cluster.url(self.prefix)
        )


@pytest.fixture(params=["etcd", "zookeeper"])
def rig(request):
    return SecuredRig(request.getfixturevalue(request.param))


async def failure_of(store):
    """Why the store is unavailable, once that is more than a loaded machine."""
    while True:
        with pytest.raises(StoreUnavailable) as failure:
            await store.head()
        if "no answer in" not in str(failure.value):
            return str(failure.value)


@on_loop
async def test_all_of_a_store_works_under_mutual_tls_and_a_login(rig):
    store, other = await rig.secured(), await rig.secured()
    await persist(store.open_session, 1, "directory", 60)
    await fill(store, 3)
    await persist(store.snapshot, 2, b"image")

    assert await read(other, 0, 3) == [Snapshot(2, b"image"), Entry(3, numbered(3))]
    assert await persist(store.renew_session)
    assert await persist(other.sessions) == {1: "directory"}
    await persist(store.end_session)
    assert await persist(other.sessions) == {}


@on_loop
async def test_a_certificate_alone_can_be_the_identity(rig):
    acl = {"set.acl": "true"} if rig.cluster.SCHEME == "zookeeper" else {}
    ann = await rig.secured(NO_LOGIN | acl | {"ssl.keystore.location": rig.cluster.certificates.ann.keystore})
    await fill(ann, 1)
    with pytest.raises(KlammError, match="denies access"):
        await persist((await rig.secured(NO_LOGIN)).head)
    assert await persist(ann.head) == 1


@on_loop
async def test_a_wrong_or_missing_password_is_refused_for_good_and_never_quoted(rig):
    await fill(await rig.plain(), 1)
    for changes in ({"password": "wrong-secret"}, {"username": "nobody"}, NO_LOGIN):
        with pytest.raises(KlammError, match=rf"{rig.cluster.SCHEME}\.password") as failure:
            await persist((await rig.plain(changes)).head)
        assert "secret" not in str(failure.value)


@on_loop
async def test_a_mismatch_of_certificates_or_of_protocols_names_the_setting_to_check(rig):
    certificates = rig.cluster.certificates
    for changes, named in [
        ({"ssl.truststore.location": certificates.other_ca}, "ssl.truststore.location"),
        ({"ssl.truststore.location": ""}, "ssl.truststore.location"),
        ({"ssl.keystore.location": ""}, "ssl.keystore.location"),
        ({"ssl.keystore.location": certificates.stranger.keystore}, "ssl.keystore.location"),
        ({"ssl.keystore.location": certificates.expired.keystore}, "ssl.keystore.location"),
        ({"ssl.client.enable": "false"}, "ssl.client.enable"),
    ]:
        assert named in await failure_of(await rig.secured(changes)), changes
    assert "speaks TLS" in await failure_of(await rig.secured(url=rig.cluster.url()))


@pytest.mark.parametrize(("identity", "cause"), [("expired", "has expired"), ("wrong_name", "another host")])
@on_loop
async def test_a_server_with_a_bad_certificate_is_told_nothing(rig, identity, cause):
    heard = []

    async def listen(reader, writer):
        with suppress(OSError):
            heard.append(await reader.read(1))
        writer.close()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(getattr(rig.cluster.certificates, identity).keystore)
    context.set_alpn_protocols(["h2"])
    server = await rig.enter_async_context(await asyncio.start_server(listen, LOOPBACK, 0, ssl=context))
    url = f"{rig.cluster.SCHEME}://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"

    assert cause in await failure_of(await rig.secured(url=url))
    assert not any(heard)


@on_loop
async def test_certificates_are_read_for_each_connection_however_an_editor_saved_them(rig, tmp_path):
    certificates, trusted, identity = rig.cluster.certificates, tmp_path / "trusted", tmp_path / "identity"

    def save(path, source):
        path.write_bytes(b"\xef\xbb\xbf" + Path(source).read_bytes().strip().replace(b"\n", b"\r\n"))

    save(trusted, certificates.other_ca)
    save(identity, certificates.client.keystore)
    store = await rig.secured({"ssl.truststore.location": trusted, "ssl.keystore.location": identity})
    assert "not trusted" in await failure_of(store)
    trusted.unlink()
    assert "No such file" in await failure_of(store)
    save(trusted, certificates.ca)
    assert await persist(store.head) == 0


def test_metadata_is_copied_to_a_secured_store_and_served_from_it_without_showing_the_password(rig, tmp_path):
    url, data_dir, file = (
        rig.cluster.url(rig.prefix, tls=True),
        tmp_path / "data",
        tmp_path / "server.properties",
    )
    file.write_text("".join(f"{key}={text}\n" for key, text in rig.settings().items()))
    with KlammServer(data_dir) as broker, Wire(broker.address) as wire:
        wire.create_topic("t")
        wire.produce("t", batch_of(b"v"))

    copied = run_klamm("store", "copy", data_dir, url, "--config", file)
    # In ZooKeeper, the certificate that made the nodes would do as well as the password.
    changes = {"password": "wrong-secret", "ssl.keystore.location": rig.cluster.certificates.ann.keystore}
    wrong = [f"--set={key}={text}" for key, text in rig.settings(changes).items()]
    refusals = [
        run_klamm("store", "copy", data_dir, url, *wrong, status=1),
        run_klamm(
            "serve", "--data-dir", data_dir, "--listen", f"{LOOPBACK}:0", "--store", url, *wrong, status=1
        ),
    ]
    with KlammServer(data_dir, "--store", url, "--config", file) as broker, Wire(broker.address) as wire:
        assert wire.values("t") == [b"v"]
        resources = [describe_configs.DescribeConfigsResource(4, "1", None)]
        described = wire.call(
            describe_configs.API, 4, describe_configs.DescribeConfigsRequest(resources, True)
        )
        assert described.results[0].configs
        assert "secret" not in f"{described}{broker.log}{copied.stdout}{copied.stderr}"
    for refusal in refusals:
        assert f"{rig.cluster.SCHEME}.password".encode() in refusal.stderr
        assert b"secret" not in refusal.stderr


class TestZooKeeper:
    @pytest.fixture
    def rig(self, zookeeper):
        return SecuredRig(zookeeper)

    @on_loop
    async def test_nodes_from_before_the_login_are_closed_too_but_not_those_of_others(self, rig):
        stranger = await rig.plain(NO_LOGIN)

        async def readable(path):
            try:
                await persist(
                    stranger.keys.members.call, lambda zookeeper: zookeeper.ask(GetData(path, None))
                )
            except KlammError:
                return False
            return True

        async def tree(store, path):
            [names] = await persist(
                store.keys.members.call, lambda zookeeper: zookeeper.ask(GetChildren(path, None))
            )
            return [
                path,
                *[each for name in names if name != "nested" for each in await tree(store, f"{path}/{name}")],
            ]

        async def use(store, at):
            await persist(store.open_session, at, "directory", 60)
            await fill(store, 2, after=at)
            await persist(store.snapshot, at + 1, b"image")

        await use(await rig.plain({"set.acl": "false"}), 0)
        nested = await rig.handle(rig.url(f"{rig.prefix}/nested"))
        await fill(nested, 1)
        assert all([await readable(path) for path in await tree(stranger, rig.prefix)])

        store = await rig.plain()
        assert await persist(store.head) == 2
        for _ in range(2):
            assert not any([await readable(path) for path in await tree(store, rig.prefix)])
            await use(store, await persist(store.head))
        assert await readable("/tests")
        assert await readable(f"{rig.prefix}/nested/@head")

    @on_loop
    async def test_the_key_may_be_encrypted_and_the_host_name_may_go_unchecked(self, rig, tmp_path):
        client, keystore = rig.cluster.certificates.client, tmp_path / "keystore.pem"
        keystore.write_text(Path(client.encrypted_key).read_text() + Path(client.certificate).read_text())
        changes = {"ssl.keystore.location": keystore, "ssl.keystore.password": KEY_PASSWORD}
        url = rig.cluster.url(rig.prefix, tls=True).replace(LOOPBACK, "localhost")

        assert "another host" in await failure_of(await rig.secured(changes, url))
        store = await rig.secured(changes | {"ssl.endpoint.identification.algorithm": ""}, url)
        assert await persist(store.head) == 0


class TestAnEtcdOfItsOwn:
    @pytest.fixture
    def rig(self, certificates, tmp_path):
        with EtcdCluster(tmp_path, certificates=certificates) as cluster:
            yield SecuredRig(cluster)

    @on_loop
    async def test_a_session_outlasts_the_start_of_authentication_and_the_loss_of_its_token(
        self, rig, caplog
    ):
        store = await rig.plain()
        await persist(store.open_session, 1, "directory", 60)
        assert "open to everyone" in caplog.text

        demand_logins(rig.cluster)
        await fill(store, 2)
        with grpc.insecure_channel(f"{LOOPBACK}:{rig.cluster.ports[0]}") as channel:
            auth = rpc.AuthStub(channel)
            root = [
                ("token", auth.Authenticate(rpc.AuthenticateRequest(name="root", password=PASSWORD)).token)
            ]
            # This drops the user's tokens.
            auth.UserChangePassword(
                rpc.AuthUserChangePasswordRequest(name="klamm", password=PASSWORD), metadata=root
            )
        await fill(store, 1, after=2)
        assert await persist(store.renew_session)

        await persist(store.snapshot, 2, b"image")
        assert "--auto-compaction-retention" in caplog.text
