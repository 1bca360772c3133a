"""Stands between the daemon and FRR's vty sockets, to delay one command."""

import contextlib
import socket
import threading

from rig.frr import DAEMONS
from rig.wait import until


class Relay:
    def __init__(self, node):
        self.directory = node.host.directory / "relay"
        self.directory.mkdir(exist_ok=True)
        self._awaited = None
        self._arrived, self._released = threading.Event(), threading.Event()
        self._listeners = []
        for daemon in *DAEMONS, "staticd":
            path = self.directory / f"{daemon}.vty"
            path.unlink(missing_ok=True)
            self._listeners.append(socket.create_server(str(path), family=socket.AF_UNIX))
            _start(self._accept, self._listeners[-1], node.host.path(f"/run/frr/{daemon}.vty"))

    def _accept(self, listener, path):
        while True:
            client, _ = listener.accept()
            server = socket.socket(socket.AF_UNIX)
            if server.connect_ex(str(path)):
                client.close()
                server.close()
            else:
                _start(self._copy, client, server, True)
                _start(self._copy, server, client, False)

    def _copy(self, source, sink, is_command):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if is_command and self._awaited and data.startswith(self._awaited):
                    self._awaited = None
                    self._arrived.set()
                    self._released.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    @contextlib.contextmanager
    def delaying(self, start, cause):
        """Call `cause`, and run the block while the next command with this start is held back."""
        self._arrived.clear()
        self._released.clear()
        self._awaited = start.encode()
        try:
            cause()
            until(f"the command {start!r}", self._arrived.is_set)
            yield
        finally:
            self._awaited = None
            self._released.set()

    def close(self):
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()


def _start(work, *arguments):
    def run():
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
