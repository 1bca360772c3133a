"""Build things on control-plane.sh through the Neutron and Octavia APIs.

Run the importing script under `control-plane.sh exec WORKDIR`. OVN's databases
are only read here: Neutron, the Octavia provider and OVN write every row.
"""

import hashlib
import ipaddress
import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rig import ovsdb
from rig.wait import until

Json = dict[str, Any]

NEUTRON = "http://127.0.0.1:9696/v2.0"
OCTAVIA = "http://127.0.0.1:9876/v2/lbaas"
SCRIPT = Path(__file__).with_name("control-plane.sh")
SCHEMAS = {"nb": "OVN_Northbound", "sb": "OVN_Southbound"}


def wait_for(what: str, done: Callable[[], object], pause: float = 0.2) -> None:
    """Wait at the pace of OpenStack's services, which polling slows down."""
    until(what, done, timeout=180, pause=pause)


def plain(value: Any) -> Any:
    """Decode an OVSDB value, with each UUID as text."""
    return ovsdb.decode(value, reference=str)


def as_list(value: Any) -> list[Any]:
    """OVSDB sends a set of one as the bare element."""
    return value if isinstance(value, list) else [value]


class Refused(Exception):
    """An API's answer other than success."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class Lab:
    """One running control plane: its REST APIs, chassis and databases."""

    def __init__(self, workdir: Path) -> None:
        self.workdir = workdir.resolve()
        self.state = self.workdir / "state"
        self.token = self.control("token").strip()

    def control(self, command: str, *args: str) -> str:
        argv = [str(SCRIPT), command, str(self.workdir), *args]
        return subprocess.check_output(argv, text=True)

    def use_provider(self, name: str) -> None:
        if (self.state / "provider-name").read_text().strip() != name:
            self.control("provider", name)

    def call(self, method: str, url: str, body: Json | None = None) -> Any:
        request = urllib.request.Request(
            url,
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"X-Auth-Token": self.token, "Content-Type": "application/json"},
        )
        try:
            with urllib.request.urlopen(request, timeout=600) as reply:
                return json.loads(reply.read() or "{}")
        except urllib.error.HTTPError as error:
            detail = error.read().decode()
            raise Refused(error.code, f"{method} {url}: {error.code} {detail}") from None

    def get(self, url: str) -> Any:
        """Return the object or list inside the reply's envelope."""
        reply = self.call("GET", url)
        return next(v for k, v in reply.items() if not k.endswith("_links"))

    def post(self, url: str, kind: str, /, **fields: Any) -> Json:
        created: Json = self.call("POST", url, {kind: fields})[kind]
        return created

    def transact(self, db: str, *operations: Json) -> list[Json]:
        return ovsdb.transact(self.database_socket(db), SCHEMAS[db], *operations)

    def rows(self, db: str, table: str) -> list[Json]:
        [result] = self.transact(db, {"op": "select", "table": table, "where": []})
        return [{k: plain(v) for k, v in r.items() if k != "_version"} for r in result["rows"]]

    def database_socket(self, db: str) -> Path:
        """Return the socket of "nb", "sb" or a chassis's Open_vSwitch database."""
        return self.state / (f"central/{db}.sock" if db in SCHEMAS else f"{db}/db.sock")

    def remote(self, db: str) -> str:
        return f"unix:{self.database_socket(db)}"

    def await_maintenance(self) -> None:
        """Neutron's maintenance worker starts last, and says how floating IPs are placed."""
        wait_for(
            "Neutron's maintenance worker",
            lambda: "neutron:fip-distributed" in self.rows("nb", "NB_Global")[0]["external_ids"],
        )

    def bindings(self) -> dict[str, str]:
        """Return the chassis of each claimed logical port."""
        names = {c["_uuid"]: c["name"] for c in self.rows("sb", "Chassis")}
        ports = self.rows("sb", "Port_Binding")
        return {p["logical_port"]: names[p["chassis"]] for p in ports if p["chassis"]}

    def settle(self, quiet: float = 3) -> None:
        """Wait until neither OVN database has been written for a while."""
        files = [self.state / "central" / f"{db}.db" for db in SCHEMAS]
        wait_for(
            "OVN to stop changing",
            lambda: time.time() - max(f.stat().st_mtime for f in files) > quiet,
        )

    def backup(self, db: str, target: Path, drop: Sequence[str] = ()) -> None:
        """Save a compacted copy, with socket paths moved to the usual places."""
        dump = subprocess.check_output(["ovsdb-client", "backup", self.remote(db)])
        text = dump.decode().replace(self.remote("sb"), "unix:/run/ovn/ovnsb_db.sock")
        text = text.replace(f"{self.state}/{db}/", "/run/openvswitch/")
        text = text.replace(f"{self.state}/fabric/", "/run/fabric/")
        _, schema, _, data = text.splitlines()
        tables = {k: v for k, v in json.loads(data).items() if k not in drop}
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            for record in (schema, json.dumps(tables)):
                body = record.encode() + b"\n"
                digest = hashlib.sha1(body).hexdigest()
                file.write(f"OVSDB JSON {len(body)} {digest}\n".encode() + body)
        subprocess.check_call(["ovsdb-tool", "compact", str(target)])
        target.with_name(f".{target.name}.~lock~").unlink(missing_ok=True)
        target.with_name(f".{target.name}.tmp.~lock~").unlink(missing_ok=True)
        target.chmod(0o644)


class Cloud:
    """Neutron and Octavia objects, each created with explicit addresses."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        lab.await_maintenance()
        self.subnets: list[Json] = []
        self.ports: dict[str, Json] = {}

    def create(self, kind: str, /, **fields: Any) -> Json:
        return self.lab.post(f"{NEUTRON}/{kind.replace('_', '-')}s", kind, **fields)

    def subnet_of(self, address: str) -> Json:
        ip = ipaddress.ip_address(address)
        return next(s for s in self.subnets if ip in ipaddress.ip_network(s["cidr"]))

    def fixed_ips(self, addresses: Sequence[str]) -> list[Json]:
        return [{"subnet_id": self.subnet_of(a)["id"], "ip_address": a} for a in addresses]

    def provider(
        self,
        name: str,
        *cidrs: str,
        vlan: int | None = None,
        physnet: str = "physnet1",
        external: bool = True,
        zone: str = "",
    ) -> Json:
        fields: Json = {
            "router:external": external,
            "provider:physical_network": physnet,
            "provider:network_type": "vlan" if vlan else "flat",
        }
        if vlan:
            fields["provider:segmentation_id"] = vlan
        if zone:
            fields["availability_zone_hints"] = [zone]
        return self.network(name, *cidrs, **fields)

    def network(self, name: str, *cidrs: str, scope: str = "", **fields: Any) -> Json:
        """With `scope`, each subnet is in a new address scope, `<scope>-v4` or 6."""
        network = self.create("network", name=name, **fields)
        for cidr in cidrs:
            self.subnet(network, cidr, scope)
        return network

    def subnet(self, network: Json, cidr: str, scope: str = "", **more: Any) -> None:
        prefix = ipaddress.ip_network(cidr)
        fields: Json = {"ip_version": prefix.version}
        if scope:
            name = f"{scope}-v{prefix.version}"
            owner = self.create("address_scope", name=name, **fields)["id"]
            fields["subnetpool_id"] = self.create(
                "subnetpool", name=name, prefixes=[cidr], address_scope_id=owner
            )["id"]
        if prefix.version == 6:
            fields["ipv6_address_mode"] = fields["ipv6_ra_mode"] = "dhcpv6-stateful"
        # Neutron allocates at random. Offering one address at a time pins the
        # metadata port to the last one, and a health monitor's to the one before.
        last = prefix[min(prefix.num_addresses - 2, 254)]
        subnet = self.create(
            "subnet",
            name=f"{network['name']}-v{prefix.version}",
            network_id=network["id"],
            cidr=cidr,
            allocation_pools=[{"start": str(last), "end": str(last)}],
            **fields,
            **more,
        )
        if prefix.version == 4:
            pools = {"allocation_pools": [{"start": str(last - 1), "end": str(last)}]}
            self.lab.call("PUT", f"{NEUTRON}/subnets/{subnet['id']}", {"subnet": pools})
        self.subnets.append(subnet)

    def router(
        self,
        name: str,
        networks: Sequence[Json],
        gateway: Sequence[str] = (),
        snat: bool = True,
        zone: str = "",
    ) -> Json:
        fields: Json = {"availability_zone_hints": [zone]} if zone else {}
        if gateway:
            fields["external_gateway_info"] = {
                "network_id": self.subnet_of(gateway[0])["network_id"],
                "external_fixed_ips": self.fixed_ips(gateway),
                "enable_snat": snat,
            }
        router = self.create("router", name=name, **fields)
        url = f"{NEUTRON}/routers/{router['id']}/add_router_interface"
        for subnet in self.subnets:
            if any(subnet["network_id"] == n["id"] for n in networks):
                self.lab.call("PUT", url, {"subnet_id": subnet["id"]})
        return router

    def port(self, name: str, *addresses: str, **fields: Any) -> Json:
        fields.setdefault("mac_address", f"fa:16:3e:00:00:{len(self.ports) + 1:02x}")
        self.ports[name] = self.create(
            "port",
            name=name,
            network_id=self.subnet_of(addresses[0])["network_id"],
            fixed_ips=self.fixed_ips(addresses),
            **fields,
        )
        return self.ports[name]

    def vm(self, name: str, chassis: str, *addresses: str, **fields: Any) -> Json:
        """Do as Nova does: bind a port to a host, then plug it there."""
        port = self.port(name, *addresses, **fields)
        instance = f"00000000-0000-4000-8000-{len(self.ports):012x}"
        host = {"binding:host_id": f"{chassis}.example.org"}
        self.update(port, device_owner="compute:nova", device_id=instance, **host)
        self.lab.control("plug", chassis, port["id"], port["mac_address"])
        if port["admin_state_up"]:
            self.await_active(port)
        return port

    def update(self, port: Json, **fields: Any) -> None:
        url = f"{NEUTRON}/ports/{port['id']}"
        port.update(self.lab.call("PUT", url, {"port": fields})["port"])

    def await_active(self, port: Json) -> None:
        url = f"{NEUTRON}/ports/{port['id']}"
        wait_for(port["name"], lambda: self.lab.get(url)["status"] == "ACTIVE")

    def claim(self, virtual: Json, parent: Json) -> None:
        """Send the gratuitous ARP with which a VM takes over a virtual port."""
        addresses = (entry["ip_address"] for entry in virtual["fixed_ips"])
        ip = socket.inet_aton(next(a for a in addresses if "." in a)).hex()
        mac = parent["mac_address"].replace(":", "")
        frame = f"{'ff' * 6}{mac}08060001080006040001{mac}{ip}{'00' * 6}{ip}"
        chassis = self.lab.bindings()[parent["id"]]
        receive = ("ovs-appctl", "netdev-dummy/receive", f"tap{parent['id'][:11]}")

        def claimed() -> bool:
            self.lab.control("on", chassis, *receive, frame)
            return self.lab.bindings().get(virtual["id"]) == chassis

        wait_for(virtual["name"], claimed, pause=1)

    def floating_ip(self, address: str, port_id: str | None = None) -> Json:
        return self.create(
            "floatingip",
            floating_network_id=self.subnet_of(address)["network_id"],
            floating_ip_address=address,
            port_id=port_id,
        )

    def forward(self, fip: Json, protocol: str, outer: int, vm: Json, inner: int) -> None:
        addresses = (entry["ip_address"] for entry in vm["fixed_ips"])
        self.lab.post(
            f"{NEUTRON}/floatingips/{fip['id']}/port_forwardings",
            "port_forwarding",
            protocol=protocol,
            external_port=outer,
            internal_port=inner,
            internal_port_id=vm["id"],
            internal_ip_address=next(a for a in addresses if "." in a),
        )


class Balancer:
    """An Octavia load balancer. Each call returns once it is ACTIVE again."""

    pause = 0.2

    def __init__(self, cloud: Cloud, name: str, vip: str, *more: str) -> None:
        self.cloud, self.lab = cloud, cloud.lab
        fields: Json = {"additional_vips": cloud.fixed_ips(more)} if more else {}
        created = self.lab.post(
            f"{OCTAVIA}/loadbalancers",
            "loadbalancer",
            name=name,
            provider="ovn",
            vip_subnet_id=cloud.subnet_of(vip)["id"],
            vip_address=vip,
            **fields,
        )
        self.id: str = created["id"]
        self.vip_port_id: str = created["vip_port_id"]
        self.url = f"{OCTAVIA}/loadbalancers/{self.id}"
        self.await_active()

    def await_active(self) -> None:
        def active() -> bool:
            status: str = self.lab.get(self.url)["provisioning_status"]
            if status == "ERROR":
                raise RuntimeError(f"load balancer {self.id} is in ERROR")
            return status == "ACTIVE"

        wait_for(f"load balancer {self.id}", active, self.pause)

    def add(self, path: str, kind: str, /, **fields: Any) -> Json:
        created = self.lab.post(f"{OCTAVIA}/{path}", kind, **fields)
        self.await_active()
        return {**created, "url": f"{OCTAVIA}/{path}/{created['id']}", "kind": kind}

    def update(self, child: Json, **fields: Any) -> None:
        self.lab.call("PUT", child["url"], {child["kind"]: fields})
        self.await_active()

    def listener(self, protocol: str, port: int, **fields: Any) -> Json:
        return self.add(
            "listeners",
            "listener",
            name=f"{protocol.lower()}-{port}",
            loadbalancer_id=self.id,
            protocol=protocol,
            protocol_port=port,
            **fields,
        )

    def pool(self, listener: Json, **fields: Any) -> Json:
        fields.setdefault("lb_algorithm", "SOURCE_IP_PORT")
        return self.add(
            "pools",
            "pool",
            name=listener["name"],
            listener_id=listener["id"],
            protocol=listener["protocol"],
            **fields,
        )

    def member(self, pool: Json, address: str, port: int, **fields: Any) -> Json:
        return self.add(
            f"pools/{pool['id']}/members",
            "member",
            address=address,
            protocol_port=port,
            subnet_id=self.cloud.subnet_of(address)["id"],
            **fields,
        )

    def monitor(self, pool: Json, kind: str) -> Json:
        timers = {"delay": 3, "timeout": 2, "max_retries": 1, "max_retries_down": 4}
        return self.add("healthmonitors", "healthmonitor", pool_id=pool["id"], type=kind, **timers)

    def serve(self, protocol: str, front: int, back: int, *members: str, **fields: Any) -> Json:
        """Add a listener, its pool (which gets `fields`) and members, and return the pool."""
        pool = self.pool(self.listener(protocol, front), **fields)
        for address in members:
            self.member(pool, address, back)
        return pool
