"""Stands between a client and its servers, to divert, delay or spoil their connections."""

import contextlib
import select
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .host import connect
from .wait import until

#: Takes some data and the socket that it is bound for. Returns false to end the connection.
Forwarder = Callable[[bytes, socket.socket], bool]


def unchanged(data: bytes, receiver: socket.socket) -> bool:
    receiver.sendall(data)
    return True


def background(work: Callable[..., object], *arguments: object) -> None:
    """Run `work` in a thread, which ends quietly once a socket that it uses is closed."""

    def run() -> None:
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()


@dataclass
class Client:
    """One open connection to the relay."""

    #: The index of the path that it connected to.
    index: int
    socket: socket.socket
    #: While this is set, nothing passes either way, not even the server's closing.
    muted: bool = False


class Relay:
    """Passes a connection to `paths[N]` on to `targets[N]`, or closes it if that is None."""

    def __init__(self, paths: Sequence[Path], targets: Sequence[Path | None]) -> None:
        self.paths, self.targets = paths, targets
        self.to_client: Forwarder = unchanged
        self.to_server: Forwarder = unchanged
        self.clients: list[Client] = []
        #: The number of connections that have ended.
        self.ended = 0
        self._listeners = [socket.create_server(str(p), family=socket.AF_UNIX) for p in paths]
        for index, listener in enumerate(self._listeners):
            background(self._accept, index, listener)

    def disconnect_clients(self) -> None:
        for client in self.clients[:]:
            with contextlib.suppress(OSError):
                client.socket.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def delaying(self, start: str, cause: Callable[[], object]) -> Iterator[None]:
        """Call `cause`, and run the block while the next request with this start is held back."""
        arrived, released = threading.Event(), threading.Event()

        def hold(data: bytes, server: socket.socket) -> bool:
            if data.startswith(start.encode()):
                self.to_server = unchanged
                arrived.set()
                released.wait()
            return unchanged(data, server)

        self.to_server = hold
        try:
            cause()
            until(f"the request {start!r}", arrived.is_set)
            yield
        finally:
            self.to_server = unchanged
            released.set()

    def close(self) -> None:
        for path, listener in zip(self.paths, self._listeners, strict=True):
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
            path.unlink()

    def _accept(self, index: int, listener: socket.socket) -> None:
        while True:
            client = Client(index, listener.accept()[0])
            self.clients.append(client)
            background(self._serve, client)

    def _serve(self, client: Client) -> None:
        with client.socket, contextlib.suppress(OSError):
            if target := self.targets[client.index]:
                with connect(target, timeout=None) as server:
                    self._forward(client, server)
        self.clients.remove(client)
        self.ended += 1

    def _forward(self, client: Client, server: socket.socket) -> None:
        is_open = True
        while is_open:
            [sender, *_] = select.select([client.socket, server], [], [])[0]
            data = sender.recv(1 << 20)
            if client.muted:
                while client.socket.recv(1 << 20):
                    pass
            if client.muted or not data:
                return
            if sender is server:
                is_open = self.to_client(data, client.socket)
            else:
                is_open = self.to_server(data, server)
