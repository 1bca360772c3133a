"""OVN's databases as Raft clusters of three."""

import contextlib
import uuid
from pathlib import Path

from rig import NATIVE
from rig.central import Central
from rig.host import Host
from rig.ovsdb import Database, Row, encode, request, set_keys
from rig.wait import until

ELECTION_MS = 600 if NATIVE else 8000


class Member(Database):
    """One server, whose database file the cluster makes."""

    def __init__(self, host: Host, database: str, path: Path) -> None:
        self.host, self.database, self.path, self.name = host, database, path, path.stem
        self.file = path.with_suffix(".db")
        self.address = f"unix:{path.with_suffix('.raft')}"
        #: A fault sets this while the server cannot be asked.
        self.impaired = False

    def kill(self) -> None:
        self.host.stop(self.name)

    def has_flag(self, column: str) -> bool:
        """Return true if it reports that it is the `leader`, or `connected`."""
        if self.impaired:
            return False
        where = [["name", "==", self.database], ["connected", "==", True], [column, "==", True]]
        query = {"op": "select", "table": "Database", "where": where, "columns": ["name"]}
        with contextlib.suppress(OSError):
            return bool(request(self.path, "transact", "_Server", query)[0]["rows"])
        return False


class Cluster(Database):
    """Reads and writes go to the leader, and outlast an election."""

    def __init__(self, host: Host, name: str, source: Path, path: Path) -> None:
        self.host, self.name = host, name
        self.members = [Member(host, name, path.with_stem(f"{path.stem}-{n}")) for n in range(3)]
        self._leader = self.members[0]
        self.create(source)

    def create(self, source: Path) -> None:
        """Start a new cluster from a schema or a backup."""
        first = self.members[0]
        for member in self.members:
            member.file.unlink(missing_ok=True)
            file, timer = str(member.file), f"--election-timer={ELECTION_MS}"
            if member is first:
                arguments = [timer, "create-cluster", file, str(source), member.address]
            else:
                arguments = ["join-cluster", file, self.name, member.address, first.address]
            self.host.run("ovsdb-tool", *arguments)
            member.start()
            until(f"{member.name} to join", lambda new=member: new.has_flag("connected"))  # type: ignore[misc]

    @property
    def remote(self) -> str:
        return ",".join(member.remote for member in self.members)

    def leader(self) -> Member:
        def find() -> Member | None:
            return next((m for m in [self._leader, *self.members] if m.has_flag("leader")), None)

        self._leader = until(f"a leader of {self.name}", find)
        return self._leader

    def wait_until_whole(self) -> None:
        until(f"all of {self.name}", lambda: all(m.has_flag("connected") for m in self.members))

    def back_up(self) -> Path:
        backup = self.host.directory / f"{self.name}.backup"
        command = "ovsdb-client", "backup", self.remote, self.name

        def dump() -> str | None:
            # The client tries each member once, which an election or a busy machine can defeat.
            result = self.host.run(*command, check=False)
            return None if result.returncode else result.stdout

        backup.write_text(until(f"a backup of {self.name}", dump))
        return backup

    def transact(self, *operations: Row) -> list[Row]:
        """A write leaves a token, so that it is not made twice when its answer is lost."""
        guard: list[Row] = []
        if any(operation["op"] != "select" for operation in operations):
            top, token = f"{self.name[4]}B_Global", {"last-write": str(uuid.uuid4())}
            where = [["external_ids", "includes", encode(token)]]
            absent = {"where": where, "columns": ["nb_cfg"], "until": "==", "rows": []}
            guard = [{"op": "wait", "timeout": 0, "table": top} | absent]
            operations = (*operations, set_keys(top, None, "external_ids", token))

        def attempt() -> list[Row] | None:
            try:
                results: list[Row] = request(
                    self.leader().path, "transact", self.name, *guard, *operations
                )
            except ConnectionError:
                return None
            except RuntimeError as error:
                if "canceled" in str(error) or "not available" in str(error):
                    return None
                raise
            errors = {result["error"] for result in results if result and "error" in result}
            if "cluster error" in errors:
                return None
            if errors - {"timed out"}:
                raise RuntimeError(f"{self.name}: {operations}: {results}")
            return results

        return until(f"{self.name} to answer", attempt)[len(guard) :]


class Clustered(Central):
    server = Cluster
    nb: Cluster
    sb: Cluster
