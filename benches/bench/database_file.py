"""Reads and writes a compacted OVSDB file, whose rows stay in their JSON form."""

import hashlib
import json
from pathlib import Path
from typing import Any

from rig.ovsdb import Row


def references(*uuids: str) -> list[Any]:
    return ["set", [["uuid", uuid] for uuid in uuids]]


class DatabaseFile:
    def __init__(self, path: Path) -> None:
        self.schema, data = (json.loads(line) for line in path.read_text().splitlines()[1::2])
        self.tables: dict[str, dict[str, Row]] = {k: v for k, v in data.items() if k[0] != "_"}

    def find(self, table: str, *texts: str) -> tuple[str, Row]:
        """Return the first row whose JSON has all the texts."""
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
