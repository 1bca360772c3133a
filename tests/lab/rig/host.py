"""A machine of its own: network, mount and host-name namespaces, and the processes in them."""

import contextlib
import ctypes
import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from .wait import TIMEOUT, until

T = TypeVar("T")

CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWNET = 0x20000, 0x4000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
PRIVATE_DIRECTORIES = ("/run", "/etc/iproute2", "/etc/frr")
#: Runs a command so that all that it starts or mounts ends with it, and it ends with its parent.
ISOLATED = (
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc"),
)

_libc = ctypes.CDLL(None, use_errno=True)


def libc(function: str, *arguments: object) -> int:
    """Call a C library function that returns -1 on failure."""
    result: int = getattr(_libc, function)(*arguments)
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), function)
    return result


def connect(path: Path, timeout: float | None = TIMEOUT) -> socket.socket:
    """Return a connection to a unix socket."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        connection.connect(str(path))
    except OSError:
        connection.close()
        raise
    return connection


def mount_tmpfs(directory: Path, size: str) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    libc("mount", b"rig", bytes(directory), b"tmpfs", 0, f"size={size}".encode())


def hide_scratch_directories() -> None:
    """Keep the files of a native run off this machine. Call it in a process of `ISOLATED`."""
    for directory in "/dev/shm", "/var/tmp/frr", "/var/lib/frr":
        mount_tmpfs(Path(directory), "50%")


class Namespace:
    """A network namespace. One thread lives in it, so its sockets and children belong there."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._thread_id = self._thread.submit(threading.get_native_id).result()
        #: `ip link ... netns` takes this path to name the namespace.
        self.netns = f"/proc/{os.getpid()}/task/{self._thread_id}/ns/net"
        self.call(lambda: libc("unshare", CLONE_NEWNET))

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` inside the namespace."""
        if threading.get_native_id() == self._thread_id:
            return function()
        return self._thread.submit(function).result()

    def run(
        self, *command: str, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        result = self.call(
            lambda: subprocess.run(
                command, input=stdin, text=True, capture_output=True, timeout=TIMEOUT, check=False
            )
        )
        if check and result.returncode:
            raise RuntimeError(
                f"{self}: {' '.join(command)} ended with {result.returncode}\n"
                f"{stdin}\n{result.stdout}{result.stderr}"
            )
        return result

    def ip(self, *lines: str, options: tuple[str, ...] = ()) -> str:
        """Run any number of `ip` commands in one process."""
        return self.run("ip", *options, "-batch", "-", stdin="\n".join(lines) + "\n").stdout

    def bgp_routes(self, table: int | str = "main") -> list[dict[str, Any]]:
        """Return the routes of both families that FRR has put in a table of the kernel."""
        routes = json.loads(self.ip("route show table all proto bgp", options=("-json",)))
        return [route for route in routes if route.get("table", "main") == str(table)]

    def sysctl(self, key: str, value: str) -> None:
        """Set a sysctl, named by its path under /proc/sys."""
        self.call(lambda: Path("/proc/sys", key).write_text(value))


class Host(Namespace):
    """A namespace that also has its own name, `PRIVATE_DIRECTORIES` and daemons."""

    def __init__(self, name: str, parent: Path) -> None:
        super().__init__()
        self.name = name
        self.directory = parent / name
        self._daemons: dict[str, subprocess.Popen[bytes]] = {}
        self.call(self._set_up)

    def __str__(self) -> str:
        return self.name

    def _set_up(self) -> None:
        libc("unshare", CLONE_NEWNS | CLONE_NEWUTS)
        libc("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
        socket.sethostname(self.name)
        libc("mount", b"sysfs", b"/sys", b"sysfs", 0, None)
        for directory in PRIVATE_DIRECTORIES:
            Path(directory).mkdir(exist_ok=True)
            self.path(directory).mkdir(parents=True)
            libc("mount", bytes(self.path(directory)), directory.encode(), None, MS_BIND, None)
        Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 0")
        for device in ("all", "default"):
            Path(f"/proc/sys/net/ipv6/conf/{device}/accept_dad").write_text("0")

    def path(self, inside: str) -> Path:
        """Return the outside path of a file in one of the private directories."""
        return self.directory / inside.lstrip("/")

    def log(self, daemon: str) -> Path:
        return self.directory / f"{daemon}.log"

    def forward(self) -> None:
        self.sysctl("net/ipv4/ip_forward", "1")
        self.sysctl("net/ipv6/conf/all/forwarding", "1")

    def spawn(self, daemon: str, *command: str) -> None:
        """Start a daemon in the foreground, with its output added to `log(daemon)`."""
        if self.running(daemon):
            raise RuntimeError(f"{self.name}: {daemon} is already running")
        with self.log(daemon).open("ab") as log:
            self._daemons[daemon] = self.call(
                lambda: subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            )

    def running(self, daemon: str) -> bool:
        return daemon in self._daemons and self._daemons[daemon].poll() is None

    def pid(self, daemon: str) -> int:
        return self._daemons[daemon].pid

    def send(self, daemon: str, number: int) -> None:
        """Signal a daemon and its children."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid(daemon), number)

    @contextlib.contextmanager
    def preempting(self, daemon: str) -> Iterator[None]:
        """Have a daemon run as soon as it is woken, even in the middle of another's system call."""

        def schedule(policy: int, priority: int) -> None:
            for thread in os.listdir(f"/proc/{self.pid(daemon)}/task"):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setscheduler(int(thread), policy, os.sched_param(priority))

        schedule(os.SCHED_FIFO, 1)
        try:
            yield
        finally:
            schedule(os.SCHED_OTHER, 0)

    def stop(self, daemon: str, number: int = signal.SIGKILL) -> int:
        """Signal a daemon, wait for it to end, and return its exit status."""
        self.send(daemon, number)
        status = self._daemons[daemon].wait(TIMEOUT)
        del self._daemons[daemon]
        return status

    def wait_for_socket(self, daemon: str, path: Path) -> None:
        def accepts() -> bool:
            if not self.running(daemon):
                raise RuntimeError(f"{self.name}: {daemon} ended\n{self.log(daemon).read_text()}")
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(str(path)) == 0

        until(f"{daemon} on {self.name} to listen", accepts)

    def logs(self) -> dict[str, list[str]]:
        """Return the lines of each daemon's log."""
        return {
            log.stem: log.read_text(errors="replace").splitlines()
            for log in sorted(self.directory.glob("*.log"))
        }

    def close(self) -> None:
        for daemon in reversed(list(self._daemons)):
            self.stop(daemon)
        self._thread.shutdown()
