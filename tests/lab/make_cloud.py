"""Build cloud alpha on a fresh control plane and freeze its databases.

    CHASSIS="cmp-1 cmp-2 gw-1 gw-2" PROVIDER=replaced control-plane.sh up WORKDIR
    control-plane.sh exec WORKDIR python3 make_cloud.py WORKDIR OUT_DIR

Addresses come out the same every time; UUIDs and Neutron's own MACs do not.
"""

import ipaddress
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from cloud_api import NEUTRON, OCTAVIA, Balancer, Cloud, Json, Lab

README = """\
# Cloud {name}

Written by Neutron 29.0.0 (ML2/OVN), Octavia 19.0.0 with ovn-octavia-provider
11.0.0, and OVN 25.03.0 with a real ovn-controller on each chassis.

`nb.db`, `sb.db` and `ovs/CHASSIS.db` are compacted standalone OVSDB files: serve
a copy. Two edits were made: `sb.db` has no `Logical_Flow` rows, nor the
`Logical_DP_Group` rows only they used, and socket paths in `ovs/` were moved
under `/run`. Each chassis has the host name `CHASSIS.example.org` and maps
`physnet1:br-ex`; `gw-*` are the gateways.

{notes}

{networks}

{addresses}
"""

NOTES = """\
Made by `tests/lab/make_cloud.py`. Floating IPs are distributed. Addresses are from the
documentation ranges, except `3fff:1000::/32`: that is unallocated, and is used
because no documentation prefix counts as global for
`expose_ipv6_gua_tenant_networks`."""


def alpha(cloud: Cloud) -> None:
    cloud.provider("public", "203.0.113.0/24", "2001:db8:1::/64")
    cloud.provider("vlan-101", "198.51.100.0/24", "2001:db8:2::/64", vlan=101)
    scoped = cloud.network("scoped", "192.0.2.0/26", "3fff:1000:0:1::/64", scope="bgp")
    unscoped = cloud.network("unscoped", "192.0.2.64/26", "3fff:1000:0:2::/64")
    private = cloud.network("private", "192.0.2.128/26", "2001:db8:3::/64")
    cloud.router("r-snat", [unscoped], ["203.0.113.2", "2001:db8:1::2"])
    cloud.router("r-nosnat", [scoped], ["203.0.113.3", "2001:db8:1::3"], snat=False)
    cloud.router("r-vlan", [private], ["198.51.100.2", "2001:db8:2::2"])

    cloud.vm("vm-flat-1", "cmp-1", "203.0.113.11")
    cloud.vm("vm-flat-2", "cmp-2", "203.0.113.12")
    cloud.vm("vm-flat-dual", "cmp-1", "203.0.113.13", "2001:db8:1::13")
    cloud.port("unbound", "203.0.113.14")
    virtual = cloud.port("vrrp-vip", "203.0.113.15")
    pair = {"allowed_address_pairs": [{"ip_address": "203.0.113.15"}]}
    active = cloud.vm("vm-vrrp-1", "cmp-1", "203.0.113.16", **pair)
    cloud.vm("vm-vrrp-2", "cmp-2", "203.0.113.17", **pair)
    cloud.claim(virtual, active)
    cloud.vm("vm-vlan-1", "cmp-1", "198.51.100.11", "2001:db8:2::11")

    cloud.vm("vm-gua-1", "cmp-1", "192.0.2.11", "3fff:1000:0:1::11")
    cloud.vm("vm-gua-2", "cmp-2", "192.0.2.12", "3fff:1000:0:1::12")
    first = cloud.vm("vm-fip-1", "cmp-1", "192.0.2.71", "3fff:1000:0:2::71")
    second = cloud.vm("vm-fip-2", "cmp-2", "192.0.2.72")
    web = cloud.vm("vm-web-1", "cmp-1", "192.0.2.81")
    cloud.vm("vm-web-2", "cmp-2", "192.0.2.82")
    third = cloud.vm("vm-private-2", "cmp-2", "192.0.2.132", "2001:db8:3::132")

    cloud.floating_ip("203.0.113.101", first["id"])
    cloud.floating_ip("203.0.113.102", second["id"])
    cloud.floating_ip("198.51.100.102", third["id"])
    cloud.floating_ip("203.0.113.103")
    forwarded = cloud.floating_ip("203.0.113.104")
    cloud.forward(forwarded, "tcp", 2222, web, 22)
    cloud.forward(forwarded, "udp", 5353, web, 53)

    tenant = Balancer(cloud, "lb-tenant", "192.0.2.100")
    tenant.serve("TCP", 80, 8080, "192.0.2.81", "192.0.2.82")
    cloud.floating_ip("203.0.113.105", tenant.vip_port_id)
    provider = Balancer(cloud, "lb-provider", "203.0.113.110")
    provider.serve("TCP", 443, 8443, "192.0.2.81", "192.0.2.82")


def table(*rows: tuple[str, ...]) -> str:
    head, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


class Inventory:
    """Return what the APIs and OVN say exists, for the README."""

    def __init__(self, lab: Lab) -> None:
        def by_id(url: str) -> dict[str, Json]:
            return {item["id"]: item for item in lab.get(url)}

        self.networks = by_id(f"{NEUTRON}/networks")
        self.subnets = by_id(f"{NEUTRON}/subnets")
        self.routers = by_id(f"{NEUTRON}/routers")
        self.ports = by_id(f"{NEUTRON}/ports")
        self.fips = by_id(f"{NEUTRON}/floatingips")
        self.balancers = by_id(f"{OCTAVIA}/loadbalancers")
        self.bound = lab.bindings()
        self.nat = lab.rows("nb", "NAT")
        self.switch_ports = {p["name"]: p for p in lab.rows("nb", "Logical_Switch_Port")}

    def network_rows(self) -> Iterator[tuple[str, ...]]:
        yield "Network", "Type", "Subnets", "Address scopes"
        for network in sorted(self.networks.values(), key=lambda n: n["name"]):
            kind = network["provider:network_type"]
            if kind == "vlan":
                kind += f" {network['provider:segmentation_id']}"
            cidrs = [self.subnets[s]["cidr"] for s in network["subnets"]]
            scopes = [(v, network[f"ipv{v}_address_scope"]) for v in (4, 6)]
            yield (
                network["name"],
                kind,
                " ".join(sorted(cidrs, key=lambda cidr: ":" in cidr)),
                ", ".join(f"v{v} {scope}" for v, scope in scopes if scope) or "-",
            )

    def address_rows(self) -> Iterator[tuple[str, ...]]:
        def addresses(port: Json) -> list[str]:
            found = (entry["ip_address"] for entry in port["fixed_ips"])
            return sorted(found, key=lambda address: ":" in address)

        def order(port: Json) -> tuple[str, int]:
            first = ipaddress.ip_address(addresses(port)[0])
            return self.networks[port["network_id"]]["name"], int(first)

        yield "Network", "Addresses", "What", "Bound on"
        for port in sorted(filter(addresses, self.ports.values()), key=order):
            what, where = self.describe(port)
            yield order(port)[0], " ".join(addresses(port)), what, where or "-"

    def gateway_chassis(self, router_id: str) -> str:
        owned = (p for p, port in self.ports.items() if port["device_id"] == router_id)
        return "".join(self.bound.get(f"cr-lrp-{p}", "") for p in owned)

    def label(self, port: Json) -> str:
        balancer = self.balancers.get(port["device_id"].removeprefix("lb-"))
        if not balancer:
            return str(port["name"])
        extra = "" if balancer["vip_port_id"] == port["id"] else "additional "
        return f"{extra}VIP of {balancer['name']}"

    def describe(self, port: Json) -> tuple[str, str]:
        device = port["device_id"]
        match port["device_owner"]:
            case "network:router_gateway":
                router = self.routers[device]
                snat = "on" if router["external_gateway_info"]["enable_snat"] else "off"
                what = f"gateway of {router['name']}, SNAT {snat}"
                return what, self.gateway_chassis(device)
            case "network:router_interface":
                return f"interface of {self.routers[device]['name']}", ""
            case "network:floatingip":
                return self.describe_fip(self.fips[device])
            case "network:distributed":
                return "metadata port (localport)", ""
        row = self.switch_ports[port["id"]]
        traits = {
            row["type"]: row["type"],
            "trunk subport": row["parent_name"],
            "disabled": not port["admin_state_up"],
            "no port security": "unknown" in row["addresses"],
        }
        what = ", ".join([self.label(port), *(k for k, v in traits.items() if v)])
        return what, self.bound.get(port["id"], "")

    def describe_fip(self, fip: Json) -> tuple[str, str]:
        gateway = self.gateway_chassis(fip["router_id"])
        if fip["port_forwardings"]:
            rules = sorted(
                "{protocol} {external_port} to {internal_ip_address}:{internal_port}".format(**rule)
                for rule in fip["port_forwardings"]
            )
            return "port forwarding: " + ", ".join(rules), gateway
        if not fip["port_id"]:
            return "unassociated FIP", ""
        target = self.label(self.ports[fip["port_id"]])
        nat = next(n for n in self.nat if n["external_ip"] == fip["floating_ip_address"])
        if nat["external_mac"] and nat["logical_port"]:
            return f"distributed FIP of {target}", self.bound.get(fip["port_id"], "")
        return f"centralized FIP of {target}", gateway


def freeze(lab: Lab, out: Path, chassis: bool = True) -> None:
    """Save OVN's databases once they are quiet, and with `chassis` each node's own too."""
    lab.settle(quiet=5)
    lab.backup("nb", out / "nb.db")
    lab.backup("sb", out / "sb.db", drop=["Logical_Flow"])
    for row in lab.rows("sb", "Chassis") if chassis else ():
        lab.backup(row["name"], out / "ovs" / f"{row['name']}.db")


def make(build: Callable[[Cloud], None], notes: str) -> None:
    """Run `build` on the control plane named on the command line, and save it."""
    workdir, out = map(Path, sys.argv[1:])
    lab = Lab(workdir)
    build(Cloud(lab))
    freeze(lab, out)
    found = Inventory(lab)
    text = README.format(
        name=build.__name__,
        notes=notes,
        networks=table(*found.network_rows()),
        addresses=table(*found.address_rows()),
    )
    (out / "README.md").write_text(text)


if __name__ == "__main__":
    make(alpha, NOTES)
