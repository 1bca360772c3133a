"""One tenant's networks and machines on the control plane, and what the APIs show."""

import contextlib
import ipaddress
import json
import os
import subprocess
from pathlib import Path

from clients import Clients
from machine import Machine

from cloud_api import NEUTRON, OCTAVIA, Lab, Refused
from rig.host import connect
from rig.wait import until

KEYSTONE = "http://127.0.0.1:5000/v3"
NETWORKS = {
    "front": ["10.0.1.0/24", "fd00:1::/64"],
    "back": ["10.0.2.0/24", "fd00:2::/64"],
    "clients": ["10.0.3.0/24"],
    "six": ["fd00:4::/64"],
}
WEB_1, WEB_2, WEB6_1, WEB6_2 = "10.0.2.11", "10.0.2.12", "fd00:2::11", "fd00:2::12"
NEAR = "10.0.1.11"


def eventually(check):
    """Call `check` until its assertions hold, and return its result."""

    def attempt():
        try:
            return [check()]
        except (AssertionError, Refused) as error:
            # An object can be deleted between two requests of one check.
            if getattr(error, "status", 404) != 404:
                raise
            return None

    with contextlib.suppress(TimeoutError):
        return until("the assertions to hold", attempt, pause=0.3)[0]
    # This last call shows which assertion fails.
    return check()


def read_frame(stream):
    header = stream.readline()
    return header + stream.read(int(header))


def exchange(path, frame):
    with connect(path) as server:
        server.sendall(frame)
        return read_frame(server.makefile("rb"))


class World(Lab):
    """Four networks on one router, an external one, an island, and three machines."""

    def __init__(self):
        super().__init__(Path(os.environ["CONTROL_PLANE"]))
        self.project = self.get(f"{KEYSTONE}/projects?name=tenant")[0]["id"]
        self.subnets = {}
        physical = {"provider:physical_network": "physnet1"}
        external = {"router:external": True, "provider:network_type": "flat"}
        self.public = self.network("public", "203.0.113.0/24", **physical, **external)
        self.networks = {n: self.network(n, *cidrs) for n, cidrs in NETWORKS.items()}
        self.networks["island"] = self.network("island", "10.0.5.0/24")
        self.router = self.create(
            "router", name="main", external_gateway_info={"network_id": self.public["id"]}
        )
        for cidrs in NETWORKS.values():
            for cidr in cidrs:
                self.interface("add", self.router, subnet_id=self.subnets[cidr]["id"])
        self.open_group = self.create("security_group", name="open")["id"]
        for family in ("IPv4", "IPv6"):
            rule = {"direction": "ingress", "ethertype": family}
            self.create("security_group_rule", security_group_id=self.open_group, **rule)
        self.near = self.port("near", NEAR)
        self.web_1 = self.machine("web-1", "cmp-1", WEB_1, WEB6_1)
        self.web_2 = self.machine("web-2", "gw-1", WEB_2, WEB6_2)
        self.client = self.machine("client", "cmp-1", "10.0.1.21", "fd00:1::21")
        self.clients = Clients(self)
        self.await_maintenance()

    def create(self, kind, /, **fields):
        url = f"{NEUTRON}/{kind.replace('_', '-')}s"
        return self.post(url, kind, project_id=self.project, **fields)

    def delete(self, kind, item):
        self.call("DELETE", f"{NEUTRON}/{kind}s/{item['id']}")

    def network(self, name, *cidrs, **fields):
        network = self.create("network", name=name, **fields)
        for cidr in cidrs:
            self.subnet(network, cidr)
        return network

    def subnet(self, network, cidr):
        """Neutron allocates from the hundredth address on; those below are the tests'."""
        prefix = ipaddress.ip_network(cidr)
        self.subnets[cidr] = self.create(
            "subnet",
            network_id=network["id"],
            cidr=cidr,
            ip_version=prefix.version,
            gateway_ip=str(prefix[1]),
            enable_dhcp=False,
            allocation_pools=[{"start": str(prefix[100]), "end": str(prefix[250])}],
        )
        return self.subnets[cidr]

    def subnet_of(self, address):
        ip = ipaddress.ip_address(address)
        return next(s for c, s in self.subnets.items() if ip in ipaddress.ip_network(c))

    def fixed_ips(self, *addresses):
        return [{"subnet_id": self.subnet_of(a)["id"], "ip_address": a} for a in addresses]

    def interface(self, verb, router, **which):
        url = f"{NEUTRON}/routers/{router['id']}/{verb}_router_interface"
        return self.call("PUT", url, which)

    def port(self, name, *addresses, **fields):
        return self.create(
            "port",
            name=name,
            network_id=self.subnet_of(addresses[0])["network_id"],
            fixed_ips=self.fixed_ips(*addresses),
            **fields,
        )

    def machine(self, name, chassis, *addresses, **fields):
        fields |= {"binding:host_id": f"{chassis}.example.org", "device_owner": "compute:nova"}
        port = self.port(name, *addresses, security_groups=[self.open_group], **fields)
        self.control("plug", chassis, port["id"], port["mac_address"])
        return Machine(name, port, self.state / chassis / f"tap{port['id'][:11]}.sock")

    def remove_machine(self, machine):
        machine.stop()
        chassis = machine.port["binding:host_id"].removesuffix(".example.org")
        self.control("unplug", chassis, machine.port["id"])
        self.delete("port", machine.port)

    def await_flows(self):
        """Wait until every chassis has the flows for what the Northbound database holds."""
        subprocess.check_call(["ovn-nbctl", "--timeout=300", "--wait=hv", "sync"])

    def wire_physnet(self):
        """Join the provider bridges of both chassis, as a physical switch would."""
        wire = self.state / "physnet1.sock"
        ends = {"cmp-1": f"pstream=punix:{wire}", "gw-1": f"stream=unix:{wire}"}
        for number, (chassis, end) in enumerate(ends.items(), 1):
            mac = f'ovn-chassis-mac-mappings="physnet1:02:00:00:00:ee:0{number}"'
            words = f"add-port br-ex wire -- set Interface wire options:{end}"
            words += f" -- set Open_vSwitch . external_ids:{mac}"
            self.control("on", chassis, "ovs-vsctl", *words.split())

    def floating_ip(self, address, port_id=None, **fields):
        return self.create(
            "floatingip",
            floating_network_id=self.public["id"],
            floating_ip_address=address,
            port_id=port_id,
            **fields,
        )

    def forward(self, fip, port):
        self.post(
            f"{NEUTRON}/floatingips/{fip['id']}/port_forwardings",
            "port_forwarding",
            protocol="tcp",
            external_port=2222,
            internal_port=22,
            internal_port_id=port["id"],
            internal_ip_address=next(
                ip["ip_address"] for ip in port["fixed_ips"] if "." in ip["ip_address"]
            ),
        )

    def remove_floating_ip(self, fip):
        url = f"{NEUTRON}/floatingips/{fip['id']}"
        for rule in self.get(f"{url}/port_forwardings"):
            self.call("DELETE", f"{url}/port_forwardings/{rule['id']}")
        self.call("DELETE", url)

    def set_health(self, machine, status):
        """Start or stop a machine's service, and wait until OVN's probes say so."""
        (machine.start if status == "online" else machine.stop)()

        def noticed():
            monitors = self.rows("sb", "Service_Monitor")
            own = [m["status"] for m in monitors if m["logical_port"] == machine.port["id"]]
            assert own and all(s == status for s in own), own

        eventually(noticed)

    def provider_ports(self):
        """The VIP and health monitor ports."""
        fields = "&".join(f"fields={f}" for f in ("id", "name", "device_owner", "device_id"))
        ports = self.get(f"{NEUTRON}/ports?{fields}")
        return [
            p for p in ports if any(p[f].startswith("ovn-lb") for f in ("name", "device_owner"))
        ]

    def tree(self, balancer_id=None):
        """Octavia's objects by collection: all, or those of one load balancer."""
        own = f"?loadbalancer_id={balancer_id}" if balancer_id else ""
        only = f"?id={balancer_id}" if balancer_id else ""
        tree = {"loadbalancers": self.get(f"{OCTAVIA}/loadbalancers{only}")}
        for name in ("listeners", "pools"):
            tree[name] = self.get(f"{OCTAVIA}/{name}{own}")
        tree["members"] = [
            {**member, "pool_id": pool["id"]}
            for pool in tree["pools"]
            if pool["members"]
            for member in self.get(f"{OCTAVIA}/pools/{pool['id']}/members")
        ]
        monitors = filter(None, (pool.get("healthmonitor_id") for pool in tree["pools"]))
        tree["healthmonitors"] = [self.get(f"{OCTAVIA}/healthmonitors/{m}") for m in monitors]
        return tree

    def provisioning_status(self, balancer_id):
        found = self.get(f"{OCTAVIA}/loadbalancers?id={balancer_id}")
        return found[0]["provisioning_status"] if found else "DELETED"

    def sql(self, statement):
        argv = ["mariadb", "--no-defaults", "-NS", self.state / "sql.sock", "-e", statement]
        return subprocess.check_output(argv, text=True)

    def quota_in_use(self):
        """Octavia counts this for each kind of object, and no API shows it."""
        kinds = ("load_balancer", "listener", "pool", "member", "health_monitor")
        columns = ", ".join(f"coalesce(sum(in_use_{kind}), 0)" for kind in kinds)
        return [int(n) for n in self.sql(f"select {columns} from octavia.quotas").split()]

    @contextlib.contextmanager
    def outage(self, process):
        """Stop a process for a while, and wait until it serves again."""
        status_socket = self.state / "octavia/status.sock"
        probes = {
            "ovsdb-nb": lambda: self.rows("nb", "NB_Global"),
            "ovsdb-sb": lambda: self.rows("sb", "SB_Global"),
            "neutron-api": self.provider_ports,
            "octavia-api": self.tree,
            "octavia-driver-agent": lambda: exchange(status_socket, b"2\n{}"),
        }

        def serves():
            try:
                probes[process]()
            except OSError as error:
                raise AssertionError(f"{process} is not back") from error

        self.control("stop", process)
        try:
            yield
        finally:
            self.control("start", process)
            eventually(serves)

    def force_status(self, status, ids):
        """Set provisioning statuses as a provider does. `ids` is by collection."""
        report = {k: [{"id": i, "provisioning_status": status} for i in v] for k, v in ids.items()}
        body = json.dumps(report).encode()
        reply = exchange(self.state / "octavia/status.sock", b"%d\n%s" % (len(body), body))
        assert b"200" in reply, reply

    def sweep(self):
        """Remove every load balancer by force, so that one failure does not spread."""
        self.force_status("DELETED", {k: [x["id"] for x in v] for k, v in self.tree().items()})
        self.sql("delete from octavia.quotas")
        for fip in self.get(f"{NEUTRON}/floatingips"):
            self.remove_floating_ip(fip)
        self.transact("nb", {"op": "delete", "table": "Load_Balancer", "where": []})
        for table in ("Port_Group", "Address_Set"):
            names = (row["name"] for row in self.rows("nb", table))
            for name in (name for name in names if name.startswith("ovn_reconciler_")):
                where = [["name", "==", name]]
                self.transact("nb", {"op": "delete", "table": table, "where": where})
        for port in self.provider_ports():
            self.delete("port", port)
        self.web_1.start()
        self.web_2.start()
