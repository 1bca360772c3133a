"""OVSDB as the benchmark needs it: database files, and transactions over a socket."""

import hashlib
import json
import socket
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def references(*uuids: str) -> list[Any]:
    return ["set", [["uuid", uuid] for uuid in uuids]]


class Database:
    """A compacted database file, in memory."""

    def __init__(self, path: Path) -> None:
        self.schema, data = (json.loads(line) for line in path.read_text().splitlines()[1::2])
        self.tables: dict[str, dict[str, Row]] = {k: v for k, v in data.items() if k[0] != "_"}

    def find(self, table: str, *texts: str) -> tuple[str, Row]:
        """The first row whose JSON has all the texts."""
        for uuid, row in self.tables[table].items():
            if all(text in json.dumps(row) for text in texts):
                return uuid, row
        raise LookupError(f"{self.schema['name']} has no {table} with {texts}")

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            for record in self.schema, self.tables:
                line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
                file.write(f"OVSDB JSON {len(line)} {hashlib.sha1(line).hexdigest()}\n".encode())
                file.write(line)


class Connection:
    """Sending and hearing back are apart, so that a clock can run from one to something else."""

    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)

    @staticmethod
    def encode(transaction: list[Any]) -> bytes:
        return json.dumps({"id": 0, "method": "transact", "params": transaction}).encode()

    def send(self, request: bytes) -> None:
        self.socket.sendall(request)

    def confirm(self) -> None:
        text = b""
        while not text or text.count(b"{") != text.count(b"}"):
            if not (more := self.socket.recv(1 << 20)):
                raise ConnectionError("ovsdb-server hung up")
            text += more
        results = json.loads(text)["result"]
        if not results or any(result != {"count": 1} for result in results):
            raise RuntimeError(f"a transaction failed: {text[:500]!r}")
