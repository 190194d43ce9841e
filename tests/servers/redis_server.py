"""Real Redis servers on loopback, which a test can kill, freeze and restart."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from . import missing

SLOTS = 16384
SERVICE = "cache"


class ReplyError(Exception):
    """The server answered a command with an error."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RedisServer:
    """`options` go to the server. REDIS_SERVER names another default for `program`."""

    READY = "Ready to accept"

    def __init__(self, folder, *options, password=None, program=None):
        self._program = program or os.environ.get("REDIS_SERVER", "redis-server")
        self.folder = Path(folder)
        self.port = free_port()
        self.password = password
        self._options = [*map(str, options), *(["--requirepass", password] if password else [])]
        self._process = None

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def __enter__(self):
        self.restart()
        return self

    def __exit__(self, *exception):
        self.kill()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def restart(self):
        """Start on the same port, with what the last `SAVE` kept: by default, nothing."""
        self.kill()
        program = shutil.which(self._program)
        if program is None:
            missing(f"{self._program} (a system package)")
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "redis.log"
        command = [program, *self._first_words(), "--bind", "127.0.0.1", "--port", str(self.port)]
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [*command, *self._options],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + 20
        while self._process.poll() is None and time.monotonic() < deadline:
            # The log comes first: should another process have taken the port, it is left alone.
            with suppress(OSError, ReplyError):
                if self.READY in log.read_text() and self.command("PING"):
                    return
            time.sleep(0.005)
        self.kill()
        raise RuntimeError(f"redis-server did not start:\n{log.read_text()}")

    def _first_words(self):
        return ["--save", ""]

    def command(self, *args):
        """The reply: bytes, an integer, None or a list of these."""
        with (
            socket.create_connection(("127.0.0.1", self.port), timeout=10) as connection,
            connection.makefile("rb") as replies,
        ):
            if self.password:
                connection.sendall(_encode("AUTH", self.password))
                _read(replies)
            connection.sendall(_encode(*args))
            return _read(replies)


class Sentinel(RedisServer):
    READY = "+monitor"

    def __init__(self, folder, primary, password=None):
        super().__init__(folder, password=password)
        self._primary = primary

    def _first_words(self):
        lines = [
            f"monitor {SERVICE} 127.0.0.1 {self._primary.port} 2",
            f"down-after-milliseconds {SERVICE} 400",
            f"failover-timeout {SERVICE} 1500",
            *([f"auth-pass {SERVICE} {self._primary.password}"] if self._primary.password else []),
        ]
        (file := self.folder / "sentinel.conf").write_text(
            "".join(f"sentinel {x}\n" for x in lines)
        )
        return [str(file), "--sentinel"]

    @property
    def primary_port(self):
        return int(self.command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)[1])

    def knows(self, what):
        """How many `replicas` or other `sentinels` it is in touch with."""
        peers = (
            dict(zip(p[::2], p[1::2], strict=True)) for p in self.command("SENTINEL", what, SERVICE)
        )
        return sum(
            peer[b"flags"] in (b"slave", b"sentinel") and bool(peer[b"runid"]) for peer in peers
        )


@contextmanager
def sentinel_group(folder):
    """A primary, its replica, and a list of three Sentinels that are ready to fail over."""
    with ExitStack() as stack:
        primary = stack.enter_context(
            RedisServer(folder / "first", "--repl-diskless-sync-delay", 0)
        )
        replica = stack.enter_context(
            RedisServer(folder / "second", "--replicaof", "127.0.0.1", primary.port)
        )
        wait_for("the replica", lambda: b"link_status:up" in replica.command("INFO", "replication"))
        sentinels = [stack.enter_context(Sentinel(folder / str(n), primary)) for n in range(3)]
        wait_for(
            "the Sentinels",
            lambda: all((s.knows("replicas"), s.knows("sentinels")) == (1, 2) for s in sentinels),
        )
        yield primary, replica, sentinels


def sentinel_url(sentinels):
    hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in sentinels)
    return f"redis+sentinel://{hosts}/{SERVICE}"


def wait_for(what, condition):
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"{what} did not get ready")
        time.sleep(0.05)


@contextmanager
def redis_cluster(folder):
    """A list of three servers that share the slots. The URL of any one leads to all."""
    with ExitStack() as stack:
        nodes = []
        for number in range(3):
            bus = free_port()
            options = ["--cluster-enabled", "yes", "--cluster-port", bus]
            node = stack.enter_context(RedisServer(Path(folder, f"node{number}"), *options))
            first, after = SLOTS * number // 3, SLOTS * (number + 1) // 3
            node.command("CLUSTER", "ADDSLOTSRANGE", first, after - 1)
            node.command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            for other in nodes:
                other.command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
            nodes.append(node)
        wait_for(
            "the cluster",
            lambda: all(b"cluster_state:ok" in node.command("CLUSTER", "INFO") for node in nodes),
        )
        yield nodes


def _encode(*args):
    words = [arg if isinstance(arg, bytes) else str(arg).encode() for arg in args]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


def _read(replies):
    line = replies.readline()
    kind, rest = line[:1], line[1:-2]
    match kind:
        case b"+":
            return rest
        case b"-":
            raise ReplyError(rest.decode())
        case b":":
            return int(rest)
        case b"$":
            return None if int(rest) < 0 else replies.read(int(rest) + 2)[:-2]
        case b"*":
            return None if int(rest) < 0 else [_read(replies) for _ in range(int(rest))]
    raise ConnectionError("the server closed the connection")
