"""Runs etcd and ZooKeeper from Debian's packages, with one member or several, on loopback."""

import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.support.process import LOOPBACK, free_ports
from tests.support.programs import MissingProgram, require_program
from tests.support.waiting import wait_until

# TLS needs more of Netty than the first of these brings along.
_JARS = ("zookeeper", "slf4j-simple", "netty-codec", "netty-resolver", "netty-transport-native-unix-common")
ZOOKEEPER_JARS = [Path("/usr/share/java", f"{name}.jar") for name in _JARS]


class StoreCluster:
    """Use it as a context manager. Members count from 0, and a method that is given none acts on all.

    With `certificates`, each member also listens on one of `tls_ports`, and demands a certificate there.
    """

    SCHEME: str

    def __init__(self, directory, members=1, certificates=None):
        self.directory = Path(directory)
        self.members = list(range(members))
        self.certificates = certificates
        ports = free_ports(4 * members)
        self.ports, self.tls_ports, self._peer_ports, self._election_ports = (ports[n::4] for n in range(4))
        self._processes = {}
        self._paused = set()

    def url(self, prefix="/klamm", members=None, *, tls=False):
        ports = self.tls_ports if tls else self.ports
        endpoints = ",".join(f"{LOOPBACK}:{ports[member]}" for member in members or self.members)
        return f"{self.SCHEME}://{endpoints}/{prefix.removeprefix('/')}"

    def start(self, *members):
        """Start those that are not running. If that makes a quorum, wait until it serves."""
        for member in members or self.members:
            if not self._is_running(member):
                home = self.directory / f"member-{member}"
                home.mkdir(parents=True, exist_ok=True)
                with (home / "output").open("ab") as output:
                    self._processes[member] = subprocess.Popen(
                        [str(part) for part in self._command(member, home)],
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        # etcd takes settings from its environment too.
                        env={key: value for key, value in os.environ.items() if not key.startswith("ETCD_")},
                    )
        if len(self._awake()) > len(self.members) / 2:
            self.wait_until_serving()

    def kill(self, *members):
        for member in members or self.members:
            if process := self._processes.pop(member, None):
                process.kill()
                process.wait()
            self._paused.discard(member)

    def pause(self, *members):
        for member in members or self._awake():
            self._processes[member].send_signal(signal.SIGSTOP)
            os.waitpid(self._processes[member].pid, os.WUNTRACED)
            self._paused.add(member)

    def resume(self, *members):
        for member in members or sorted(self._paused):
            self._processes[member].send_signal(signal.SIGCONT)
            self._paused.discard(member)

    def restart(self):
        """`kill -9` every member, and start them again on their data."""
        self.kill()
        self.start()

    def leader(self):
        def find():
            return [member for member in self._awake() if self._role(member) == "leader"]

        return wait_until(find, f"a leader of {self.SCHEME}", timeout=60, interval=0.05)[0]

    def wait_until_serving(self):
        def serves(member):
            output = self.directory / f"member-{member}" / "output"
            assert self._is_running(member), f"{self.SCHEME} exited:\n{output.read_text()[-5000:]}"
            return self._role(member)

        wait_until(lambda: all(map(serves, self._awake())), self.SCHEME, timeout=120, interval=0.05)

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.callback(self.kill)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        self.kill()

    def _is_running(self, member):
        return member in self._processes and self._processes[member].poll() is None

    def _awake(self):
        return [member for member in sorted(self._processes) if member not in self._paused]

    def _ask(self, member, request):
        """All that a member answers before it closes the connection, or nothing."""
        try:
            with socket.create_connection((LOOPBACK, self.ports[member]), timeout=2) as connection:
                connection.sendall(request)
                return b"".join(iter(lambda: connection.recv(65536), b"")).decode()
        except OSError:
            return ""

    def _command(self, member, home):
        raise NotImplementedError

    def _role(self, member):
        """One of "leader" and "follower", or None if the member does not serve."""
        raise NotImplementedError


class EtcdCluster(StoreCluster):
    """etcd with its default timing: an election follows 1 to 2 s of silence."""

    SCHEME = "etcd"

    def _command(self, member, home):
        client = f"http://{LOOPBACK}:{self.ports[member]}"
        peers = [f"http://{LOOPBACK}:{port}" for port in self._peer_ports]
        flags = {
            "name": f"member-{member}",
            "data-dir": home / "data",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peers[member],
            "initial-advertise-peer-urls": peers[member],
            "bcrypt-cost": 4,
            "initial-cluster": ",".join(f"member-{n}={peer}" for n, peer in enumerate(peers)),
        }
        if self.certificates:
            flags["listen-client-urls"] += f",https://{LOOPBACK}:{self.tls_ports[member]}"
            flags["cert-file"] = self.certificates.server.certificate
            flags["key-file"] = self.certificates.server.key
            flags["trusted-ca-file"] = self.certificates.ca
            flags["client-cert-auth"] = "true"
        return [require_program("etcd"), *(f"--{name}={value}" for name, value in flags.items())]

    def _role(self, member):
        if '"health":"true"' not in self._ask(member, b"GET /health HTTP/1.0\r\n\r\n"):
            return None
        metrics = self._ask(member, b"GET /metrics HTTP/1.0\r\n\r\n")
        return "leader" if "\netcd_server_is_leader 1" in metrics else "follower"


class ZooKeeperEnsemble(StoreCluster):
    """ZooKeeper with a shorter tick than Debian's, so that a silent leader is replaced in 2 s and not 10."""

    SCHEME = "zookeeper"

    def _command(self, member, home):
        if not all(jar.exists() for jar in ZOOKEEPER_JARS):
            raise MissingProgram("ZooKeeper is not installed; docs/development.md says what to install")
        settings = {
            "tickTime": 500,
            "initLimit": 20,
            "syncLimit": 4,
            "dataDir": home,
            "clientPortAddress": LOOPBACK,
            "clientPort": self.ports[member],
            "maxClientCnxns": 0,
            "admin.enableServer": "false",
        }
        if self.certificates:
            settings |= {
                "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
                "secureClientPortAddress": LOOPBACK,
                "secureClientPort": self.tls_ports[member],
                "ssl.keyStore.location": self.certificates.server.keystore,
                "ssl.trustStore.location": self.certificates.ca,
            }
        if len(self.members) > 1:
            for n in self.members:
                settings[f"server.{n + 1}"] = f"{LOOPBACK}:{self._peer_ports[n]}:{self._election_ports[n]}"
        (home / "myid").write_text(f"{member + 1}\n")
        (home / "zoo.cfg").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return [
            require_program("java"),
            *("-Xmx192m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
            "-Djava.net.preferIPv4Stack=true",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dzookeeper.preAllocSize=1024",
            *("-cp", ":".join(map(str, ZOOKEEPER_JARS))),
            "org.apache.zookeeper.server.quorum.QuorumPeerMain",
            home / "zoo.cfg",
        ]

    def _role(self, member):
        mode = re.search(r"^Mode: (\w+)", self._ask(member, b"srvr"), re.MULTILINE)
        return mode and mode[1].replace("standalone", "leader")
