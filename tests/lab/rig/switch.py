"""Open vSwitch on one host, with the kernel datapath or, natively, the userspace one."""

import struct
from pathlib import Path

from . import NATIVE
from .host import Host, connect
from .ovsdb import Database, Ref, Row, insert, mutate, request
from .wait import until

SCHEMA = Path("/usr/share/openvswitch/vswitch.ovsschema")
TOP = "Open_vSwitch"
OFPT_ERROR, OFPT_MULTIPART_REPLY = 1, 19
HELLO = struct.pack("!BBH4x", 4, 0, 8)
# This is OFPMP_FLOW for every table, port, group and cookie, with an empty match.
REQUEST_ALL_FLOWS = struct.pack("!BBH4xH6xB3xii20xHH4x", 4, 18, 56, 1, 0xFF, -1, -1, 1, 4)


class Switch:
    def __init__(self, host: Host, external_ids: dict[str, str]) -> None:
        self.host = host
        self._shown: dict[frozenset[bytes], tuple[str, ...]] = {}
        host.path("/run/openvswitch").mkdir()
        self.db = Database(host, TOP, SCHEMA, host.path("/run/openvswitch/db.sock"))
        # Each thread that waits on the datapath costs time under emulation.
        settings = {"n-handler-threads": "1", "n-revalidator-threads": "1"}
        if not NATIVE:
            # So does each periodic look at its counters. Changes are still acted on at once.
            settings |= {"max-revalidator": "10000", "stats-update-interval": "3600000"}
        self.db.transact(insert(TOP, "top", external_ids=external_ids, other_config=settings))
        self.start()

    def start(self) -> None:
        control = "/run/openvswitch/vswitchd.ctl"
        options = [f"--unixctl={control}", "-vsyslog:off", *["--disable-system"] * NATIVE]
        self.host.spawn("ovs-vswitchd", "ovs-vswitchd", *options)
        self.host.wait_for_socket("ovs-vswitchd", self.host.path(control))
        self.change()

    def stop(self) -> None:
        self.host.stop("ovs-vswitchd")

    def control(self, command: str, *arguments: str) -> str:
        """Send ovs-vswitchd a command of `ovs-appctl`."""
        return str(request(self.host.path("/run/openvswitch/vswitchd.ctl"), command, *arguments))

    def change(self, *operations: Row) -> None:
        """Commit, and wait until ovs-vswitchd has acted on it."""
        self.db.transact(*operations, mutate(TOP, None, "next_cfg", ("+=", 1)))
        wanted = self.db.get(TOP, "next_cfg")
        until("ovs-vswitchd to catch up", lambda: self.db.get(TOP, "cur_cfg") >= wanted)

    def add_bridge(self, name: str, mac: str, **columns: object) -> None:
        self.change(
            insert("Interface", "interface", name=name, type="internal"),
            insert("Port", "port", name=name, interfaces=Ref("interface")),
            insert(
                "Bridge",
                "bridge",
                name=name,
                ports=Ref("port"),
                other_config={"hwaddr": mac},
                datapath_type="netdev" if NATIVE else "",
                **columns,
            ),
            mutate(TOP, None, "bridges", ("insert", Ref("bridge"))),
        )

    def add_port(
        self, bridge: str, name: str, port: Row | None = None, **interface: object
    ) -> None:
        self.change(
            insert("Interface", "interface", name=name, **interface),
            insert("Port", "port", name=name, interfaces=Ref("interface"), **(port or {})),
            mutate("Bridge", bridge, "ports", ("insert", Ref("port"))),
        )

    def delete_port(self, name: str) -> None:
        port = self.db.get("Port", "_uuid", name=name)
        self.change(mutate("Bridge", None, "ports", ("delete", port)))

    def ofport(self, name: str) -> int | None:
        number = self.db.get("Interface", "ofport", name=name)
        return number if isinstance(number, int) and number > 0 else None

    def bridges(self) -> list[str]:
        return sorted(row["name"] for row in self.db.select("Bridge", "name"))

    def flows(self, bridge: str) -> list[str]:
        """Return what `ovs-ofctl` shows. It starts slowly, so it runs only for a new table."""
        socket = self.host.path(f"/run/openvswitch/{bridge}.mgmt")
        table = _raw_flows(socket)
        if table in self._shown:
            return list(self._shown[table])
        dump = self.host.run("ovs-ofctl", "--no-stats", "--no-names", "dump-flows", bridge).stdout
        lines = [line.strip().replace(", ", ",") for line in dump.splitlines()]
        if _raw_flows(socket) == table:
            self._shown[table] = tuple(lines)
        return lines


def _raw_flows(socket: Path) -> frozenset[bytes]:
    """Return a bridge's flows as OpenFlow 1.3 encodes them, less their ages and counters."""
    flows, has_more = [], True
    with connect(socket) as switch, switch.makefile("rb") as replies:
        switch.sendall(HELLO + REQUEST_ALL_FLOWS)
        while has_more:
            kind, length = struct.unpack("!xBH4x", replies.read(8))
            body = replies.read(length - 8)
            if kind == OFPT_ERROR:
                raise RuntimeError(f"{socket} refused to list its flows: {body.hex()}")
            if kind == OFPT_MULTIPART_REPLY:
                has_more, rest = bool(body[3] & 1), body[8:]
                while rest:
                    size = int.from_bytes(rest[:2])
                    flows.append(rest[:4] + rest[12:32] + rest[48:size])
                    rest = rest[size:]
    return frozenset(flows)
