"""An ovsdb-server, and enough JSON-RPC to read and write it in Python values."""

import contextlib
import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .host import Host, connect
from .wait import TIMEOUT

Row = dict[str, Any]


@dataclass(frozen=True)
class Ref:
    """A row's UUID, or the name that an insert of the same transaction gave it."""

    id: str


def message(method: str, *params: object) -> bytes:
    return json.dumps({"id": 0, "method": method, "params": params}).encode()


class Connection:
    """Speaks JSON-RPC to a database, or to a daemon's control socket.

    Sending and receiving are separate, so that the benchmark can time what happens in between.
    """

    def __init__(self, path: Path, timeout: float | None = TIMEOUT) -> None:
        self._path, self._socket = path, connect(path, timeout)

    def send(self, message: bytes) -> None:
        self._socket.sendall(message)

    def receive(self) -> Any:
        """Return the result of the call that was sent last."""
        received = b""
        while chunk := self._socket.recv(1 << 20):
            received += chunk
            try:
                reply = json.loads(received)
            except ValueError:
                continue
            if reply.get("error"):
                raise RuntimeError(f"{self._path}: {reply['error']}")
            return reply["result"]
        raise ConnectionError(f"{self._path} closed before it answered")

    def close(self) -> None:
        self._socket.close()


def request(path: Path, method: str, *params: object) -> Any:
    """Make one call on a connection of its own."""
    with contextlib.closing(Connection(path)) as connection:
        connection.send(message(method, *params))
        return connection.receive()


def transact(path: Path, database: str, *operations: Row) -> list[Row]:
    """Return the result of each operation, or raise RuntimeError if one fails."""
    results: list[Row] = request(path, "transact", database, *operations)
    if any(result and "error" in result for result in results):
        raise RuntimeError(f"{database}: {operations}: {results}")
    return results


def encode(value: object) -> object:
    if isinstance(value, Ref):
        return ["uuid" if "-" in value.id else "named-uuid", value.id]
    if isinstance(value, dict):
        return ["map", [[key, encode(item)] for key, item in value.items()]]
    if isinstance(value, list):
        return ["set", [encode(item) for item in value]]
    return value


def decode(value: Any, reference: Callable[[str], object] = Ref) -> Any:
    """Take the type tags off a value. A set of one comes back as its element, as on the wire."""
    match value:
        case ["uuid", uuid]:
            return reference(uuid)
        case ["map", pairs]:
            return {decode(key, reference): decode(item, reference) for key, item in pairs}
        case ["set", items]:
            return [decode(item, reference) for item in items]
    return value


def _where(name: str | None) -> list[object]:
    return [] if name is None else [["name", "==", name]]


def _row(columns: Mapping[str, object]) -> Row:
    return {column: encode(value) for column, value in columns.items()}


def insert(table: str, ref: str, /, **columns: object) -> Row:
    return {"op": "insert", "table": table, "uuid-name": ref, "row": _row(columns)}


def update(table: str, name: str | None, /, **columns: object) -> Row:
    return {"op": "update", "table": table, "where": _where(name), "row": _row(columns)}


def mutate(table: str, name: str | None, column: str, *changes: tuple[str, object]) -> Row:
    mutations = [[column, verb, encode(value)] for verb, value in changes]
    return {"op": "mutate", "table": table, "where": _where(name), "mutations": mutations}


def set_keys(table: str, name: str | None, column: str, keys: dict[str, str]) -> Row:
    return mutate(table, name, column, ("delete", list(keys)), ("insert", keys))


class Database:
    """Serves a copy of `source`, a database file or a schema, on the unix socket `path`."""

    def __init__(self, host: Host, name: str, source: Path, path: Path) -> None:
        self.host, self.name, self.path = host, name, path
        self.file = host.directory / f"{name}.db"
        if source.suffix == ".ovsschema":
            host.run("ovsdb-tool", "create", str(self.file), str(source))
        else:
            shutil.copyfile(source, self.file)
        self.start()

    def start(self) -> None:
        host, name, path = self.host, self.name, self.path
        host.spawn(
            name,
            "ovsdb-server",
            str(self.file),
            f"--remote=punix:{path}",
            f"--unixctl={path}.ctl",
            "-vsyslog:off",
        )
        for socket in path, Path(f"{path}.ctl"):
            host.wait_for_socket(name, socket)

    @property
    def remote(self) -> str:
        return f"unix:{self.path}"

    def control(self, command: str, *arguments: str) -> None:
        """Send the server a command of `ovs-appctl`."""
        request(Path(f"{self.path}.ctl"), command, *arguments)

    def transact(self, *operations: Row) -> list[Row]:
        return transact(self.path, self.name, *operations)

    def select(self, table: str, *columns: str, **equal: object) -> list[Row]:
        where = [[column, "==", encode(value)] for column, value in equal.items()]
        [result] = self.transact(
            {"op": "select", "table": table, "where": where, "columns": columns}
        )
        return [{key: decode(value) for key, value in row.items()} for row in result["rows"]]

    def get(self, table: str, column: str, **equal: object) -> Any:
        """Return a column of the first row that matches, or None."""
        rows = self.select(table, column, **equal)
        return rows[0][column] if rows else None
