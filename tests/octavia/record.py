"""Record the replaced provider through the scenarios. fixtures/lb/README.md has the format."""

import contextlib
import json
import socket
import sys
import threading
import time
import traceback
from pathlib import Path

from scenarios import SCENARIOS
from tenant import Tenant
from world import World, exchange, read_frame

from cloud_api import NEUTRON, SCHEMAS
from rig.relay import background
from rig.wait import until

COLUMNS = {
    "nb": {
        "NB_Global": "external_ids",
        "Load_Balancer": "name protocol vips selection_fields options external_ids"
        " health_check ip_port_mappings",
        "Load_Balancer_Health_Check": "vip options external_ids",
        "Logical_Switch": "name ports load_balancer external_ids",
        "Logical_Switch_Port": "name type addresses enabled options external_ids",
        "Logical_Router": "name ports nat load_balancer external_ids",
        "Logical_Router_Port": "name networks gateway_chassis ha_chassis_group external_ids",
        "NAT": "type external_ip logical_ip external_mac logical_port external_ids",
    },
    "sb": {"Service_Monitor": "logical_port ip port protocol src_ip status"},
}
NEUTRON_FIELDS = {
    "subnets": "id network_id cidr ip_version",
    "ports": "id name network_id project_id device_owner device_id fixed_ips admin_state_up"
    " port_security_enabled created_at",
    "floatingips": "id port_id floating_ip_address fixed_ip_address description",
}
# Octavia's fields for features that no OVN provider has.
IRRELEVANT = (
    *("tls_", "client_", "timeout_", "hsts_", "http_", "ca_tls", "crl_", "sni_", "alpn_"),
    *("default_tls", "insert_headers", "l7policies", "url_path", "expected_codes", "tags"),
    *("domain_name", "description", "tenant_id", "flavor_id", "availability_zone"),
)


def any_pending(tables):
    return any("PENDING" in lb["provisioning_status"] for lb in tables["loadbalancers"].values())


class Stuck(Exception):
    """The provider left a load balancer pending for good. The recording ends there."""


class StatusTap:
    """Stands before the driver agent's status socket, to note and to delay reports."""

    def __init__(self, path):
        self.real = path.rename(path.with_name("real-status.sock"))
        self.messages, self.last = [], 0
        self.gate = threading.Lock()
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        listener.listen()
        background(self._relay, listener)

    def _relay(self, listener):
        while True:
            with listener.accept()[0] as client:
                frame = read_frame(client.makefile("rb"))
                with self.gate:
                    self.last = float("inf")
                    client.sendall(exchange(self.real, frame))
                    self.messages.append(json.loads(frame.partition(b"\n")[2]))
                    self.last = time.time()


class Recorder(Tenant):
    def __init__(self, world, tap):
        super().__init__(world)
        self.tap, self.state, self.steps = tap, {}, []
        self.event("the topology", lambda: None)
        self.steps[0]["sent"] = []  # They belong to the clean-up after the scenario before.

    def octavia(self):
        return {
            name: {
                item["id"]: {k: v for k, v in item.items() if not k.startswith(IRRELEVANT)}
                for item in items
            }
            for name, items in self.world.tree().items()
        }

    def neutron(self, *names):
        found = {}
        for name in names:
            query = "&".join(f"fields={field}" for field in NEUTRON_FIELDS[name].split())
            found[name] = {x["id"]: x for x in self.world.get(f"{NEUTRON}/{name}?{query}")}
        return found

    def ovn(self):
        found = {}
        for db, tables in COLUMNS.items():
            selects = (
                {"op": "select", "table": table, "where": [], "columns": ["_uuid", *c.split()]}
                for table, c in tables.items()
            )
            for table, result in zip(tables, self.world.transact(db, *selects), strict=True):
                found[table] = {row.pop("_uuid")[1]: row for row in result["rows"]}
        return found

    def patch(self, tables):
        """What changed since the last look."""
        patch = {}
        for name, new in tables.items():
            old = self.state.get(name, {})
            changed = {k: new.get(k) for k in sorted({*old, *new}) if old.get(k) != new.get(k)}
            if changed:
                patch[name] = changed
        self.state.update(tables)
        return patch

    def last_activity(self):
        files = (self.world.state / "central" / f"{db}.db" for db in SCHEMAS)
        return max(self.tap.last, *(file.stat().st_mtime for file in files))

    def settled(self, quiet, *neutron):
        """Everything at one quiet moment, with each machine probed if it is going to be."""
        machines = {self.world.web_1.port["id"], self.world.web_2.port["id"]}
        deadline = time.time() + 15
        while True:
            time.sleep(0.1)
            before = self.last_activity()
            if time.time() - before < quiet:
                continue
            tables = self.ovn()
            monitors = tables["Service_Monitor"].values()
            if time.time() < deadline and any(
                m["logical_port"] in machines and m["status"] == ["set", []] for m in monitors
            ):
                continue
            tables |= self.octavia()
            if time.time() < deadline and any_pending(tables):
                continue
            if neutron or tables["Logical_Switch_Port"] != self.state["Logical_Switch_Port"]:
                tables |= self.neutron("ports", *neutron)
            if self.last_activity() == before:
                sent, self.tap.messages = self.tap.messages, []
                return {"sent": sent, "after": self.patch(tables)}

    def request(self, balancer_id, method, path, body=None):
        with self.tap.gate:
            reply = self.submit(method, path, body)
            ports = {} if balancer_id else self.neutron("ports")
            pending = self.patch(self.octavia() | ports)
        with contextlib.suppress(TimeoutError):
            until("a report", lambda: self.tap.messages, timeout=15, pause=0.05)
        text = f"{method} {path} {json.dumps(body) if body else ''}".strip()
        self.steps.append({"step": text, "pending": pending, **self.settled(0.2)})
        if any_pending(self.state):
            raise Stuck
        return reply

    def event(self, text, action, *args, **fields):
        result = action(*args, **fields)
        time.sleep(0.5)  # The provider reacts to events without a sign that it has finished.
        self.steps.append({"step": text, **self.settled(1, "subnets", "floatingips")})
        return result


def main(out, *names):
    world = World()
    tap = StatusTap(world.state / "octavia/status.sock")
    failed = []
    for name in names or SCENARIOS:
        started, recorder = time.time(), Recorder(world, tap)
        try:
            with contextlib.suppress(Stuck):
                SCENARIOS[name](recorder)
        except Exception:  # A scenario that breaks must not cost the others their run.
            traceback.print_exc()
            failed.append(name)
        else:
            lines = (json.dumps(step, separators=(",", ":")) + "\n" for step in recorder.steps)
            Path(out, f"{name}.jsonl").write_text("".join(lines))
        print(f"{name}: {len(recorder.steps)} steps, {time.time() - started:.0f} s", flush=True)
        world.sweep()
    return f"not recorded: {' '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
