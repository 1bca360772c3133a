"""Build cloud beta on a fresh control plane and freeze its databases.

    CHASSIS="cmp-1 cmp-2 gw-1 gw-2" PROVIDER=replaced DISTRIBUTED_FIP=false \\
        SEGMENT_SWITCHES=true control-plane.sh up WORKDIR
    control-plane.sh exec WORKDIR python3 make_beta.py WORKDIR OUT_DIR OVN_RECONCILER

Addresses and the chassis that serve them come out the same every time; UUIDs and
Neutron's own MACs do not. fixtures/clouds/beta/README.md describes the result.
"""

import json
import subprocess
import sys
import urllib.error
from pathlib import Path

from cloud_api import NEUTRON, OCTAVIA, Balancer, Cloud, Json, Lab, wait_for
from make_cloud import freeze
from probe_cloud import record

RACKS = {"cmp-1": "rack1", "gw-1": "rack1", "cmp-2": "rack2", "gw-2": "rack2"}


def prepare_chassis(lab: Lab) -> None:
    """Give each chassis a second provider bridge, and one for its rack's segments.

    A gateway's rack is also its availability zone. So a router's zone decides its node, and
    a network's zone decides the node of its external ports.
    """
    for chassis, rack in RACKS.items():
        mappings = f"physnet1:br-ex,physnet2:br-ex2,{rack}:br-rack"
        setting = f'external_ids:ovn-bridge-mappings="{mappings}"'
        if chassis.startswith("gw-"):
            options = f"enable-chassis-as-gw,availability-zones={rack}"
            setting += f' external_ids:ovn-cms-options="{options}"'
        command = f"ovs-vsctl add-br br-ex2 -- add-br br-rack -- set Open_vSwitch . {setting}"
        lab.control("on", chassis, *command.split())
    wait_for(
        "the new bridge mappings",
        lambda: all(
            "br-rack" in chassis["other_config"]["ovn-bridge-mappings"]
            for chassis in lab.rows("sb", "Chassis")
        ),
    )


def routed_network(cloud: Cloud, name: str, vlan: int, *cidrs: str, external: bool) -> None:
    """Add a routed provider network, with a VLAN segment and a subnet in each rack."""
    network = cloud.provider(name, vlan=vlan, physnet="rack1", external=external)
    (first,) = cloud.lab.get(f"{NEUTRON}/segments?network_id={network['id']}")
    second = cloud.create(
        "segment",
        network_id=network["id"],
        network_type="vlan",
        physical_network="rack2",
        segmentation_id=vlan + 1,
    )
    for segment, cidr in zip((first, second), cidrs, strict=True):
        cloud.subnet(network, cidr, segment_id=segment["id"])


def provider_networks(cloud: Cloud) -> None:
    cloud.provider("public", "203.0.113.0/24", "2001:db8:1::/64", zone="rack1")
    cloud.provider("second", "198.51.100.0/26", vlan=201, physnet="physnet2")
    cloud.provider("routerless", "198.51.100.192/27", vlan=202, physnet="physnet2")
    # Neutron gives each segment its own switch only if the network is not external.
    routed_network(cloud, "routed", 301, "198.51.100.64/27", "198.51.100.96/27", external=True)
    routed_network(cloud, "split", 311, "198.51.100.128/27", "198.51.100.160/27", external=False)
    cloud.vm("vm-second", "cmp-2", "198.51.100.11")
    cloud.vm("vm-routerless", "cmp-1", "198.51.100.201")
    cloud.vm("vm-routed-1", "cmp-1", "198.51.100.71")
    cloud.vm("vm-routed-2", "cmp-2", "198.51.100.101")
    cloud.vm("vm-split-1", "cmp-1", "198.51.100.131")
    cloud.vm("vm-split-2", "cmp-2", "198.51.100.171")


def admit_probes(cloud: Cloud) -> None:
    (group,) = cloud.ports["vm-second"]["security_groups"]
    cloud.create(
        "security_group_rule", security_group_id=group, direction="ingress", protocol="tcp"
    )


def floating_vm(cloud: Cloud, name: str, chassis: str, floating: str, *addresses: str) -> Json:
    port = cloud.vm(name, chassis, *addresses)
    cloud.floating_ip(floating, port["id"])
    return port


def routers(cloud: Cloud) -> None:
    cloud.network("app", "192.0.2.0/27", "2001:db8:a::/64")
    transit = cloud.network("transit", "192.0.2.32/27")
    metal = cloud.provider(
        "metal", "192.0.2.192/27", physnet="physnet2", external=False, zone="rack1"
    )
    main = cloud.router("r-main", [transit, metal], ["203.0.113.2", "2001:db8:1::2"], zone="rack1")
    both = cloud.port("both-families", "192.0.2.1", "2001:db8:a::1")
    url = f"{NEUTRON}/routers/{main['id']}/add_router_interface"
    cloud.lab.call("PUT", url, {"port_id": both["id"]})
    floating_vm(cloud, "vm-app", "cmp-1", "203.0.113.101", "192.0.2.11", "2001:db8:a::11")

    # Neutron pins a router whose gateway network has no single physical network:
    # one that is tunnelled, as here, or one with several segments, as below.
    external = {"network": {"router:external": True}}
    cloud.lab.call("PUT", f"{NEUTRON}/networks/{transit['id']}", external)
    inner = cloud.network("inner", "192.0.2.64/27")
    cloud.router("r-inner", [inner], ["192.0.2.34"], zone="rack2")
    floating_vm(cloud, "vm-inner", "cmp-2", "192.0.2.41", "192.0.2.71")

    pinned = cloud.network("pinned", "192.0.2.160/27")
    cloud.router("r-pinned", [pinned], ["198.51.100.66"], zone="rack1")
    floating_vm(cloud, "vm-pinned-1", "cmp-1", "198.51.100.81", "192.0.2.171")
    port = cloud.vm("vm-pinned-2", "cmp-2", "192.0.2.172")
    cloud.forward(cloud.floating_ip("198.51.100.82"), "tcp", 80, port, 8081)

    network = cloud.network("twin", "192.0.2.96/27")
    twin = cloud.router("r-twin", [network], ["203.0.113.3"], zone="rack2")
    gateway = {
        "network_id": cloud.subnet_of("198.51.100.3")["network_id"],
        "external_fixed_ips": cloud.fixed_ips(["198.51.100.3"]),
    }
    url = f"{NEUTRON}/routers/{twin['id']}/add_external_gateways"
    cloud.lab.call("PUT", url, {"router": {"external_gateways": [gateway]}})
    floating_vm(cloud, "vm-twin-1", "cmp-1", "203.0.113.105", "192.0.2.101")
    floating_vm(cloud, "vm-twin-2", "cmp-2", "198.51.100.21", "192.0.2.102")

    network = cloud.network("off", "192.0.2.128/27")
    off = cloud.router("r-off", [network], ["203.0.113.4"], zone="rack2")
    floating_vm(cloud, "vm-off", "cmp-1", "203.0.113.106", "192.0.2.131")
    cloud.lab.call("PUT", f"{NEUTRON}/routers/{off['id']}", {"router": {"admin_state_up": False}})


def trunk(cloud: Cloud) -> None:
    parent = cloud.vm("vm-trunk", "cmp-2", "203.0.113.11")
    provider = cloud.port("subport-public", "203.0.113.12", "2001:db8:1::12")
    tenant = cloud.port("subport-app", "192.0.2.13")
    subports = [
        {"port_id": port["id"], "segmentation_type": "vlan", "segmentation_id": tag}
        for tag, port in ((7, provider), (8, tenant))
    ]
    cloud.create("trunk", name="trunk", port_id=parent["id"], sub_ports=subports)
    cloud.await_active(tenant)
    cloud.floating_ip("203.0.113.102", tenant["id"])


def external_ports(cloud: Cloud) -> None:
    for name, kind, owner, address in (
        ("bare-metal", "baremetal", "baremetal:none", "192.0.2.201"),
        ("sriov-public", "direct", "compute:nova", "203.0.113.13"),
    ):
        fields: Json = {"binding:vnic_type": kind, "binding:host_id": f"{name}.example.org"}
        cloud.port(name, address, device_owner=owner, **fields)
    port = cloud.ports["bare-metal"]["id"]
    wait_for("a gateway node to claim the bare-metal port", lambda: port in cloud.lab.bindings())
    cloud.floating_ip("203.0.113.103", port)


def migration(cloud: Cloud) -> None:
    """Stop where Nova has plugged the ports on cmp-1, and the VM still runs on cmp-2."""
    for port in (
        cloud.vm("vm-moving-public", "cmp-2", "203.0.113.14"),
        floating_vm(cloud, "vm-moving-app", "cmp-2", "203.0.113.104", "192.0.2.14"),
    ):
        profile: Json = {"binding:profile": {"migrating_to": "cmp-1.example.org"}}
        cloud.update(port, **profile)
        cloud.lab.control("plug", "cmp-1", port["id"], port["mac_address"])


def load_balancers(cloud: Cloud) -> None:
    app = Balancer(cloud, "lb-app", "192.0.2.20", "2001:db8:a::20")
    app.serve("TCP", 80, 8080, "192.0.2.11", "2001:db8:a::11")
    cloud.floating_ip("203.0.113.120", app.vip_port_id)
    pinned = Balancer(cloud, "lb-pinned", "192.0.2.180")
    pool = pinned.serve("TCP", 80, 8080, "192.0.2.172")
    cloud.floating_ip("198.51.100.83", pinned.vip_port_id)
    pinned.monitor(pool, "TCP")
    Balancer(cloud, "lb-public", "203.0.113.121").serve("TCP", 80, 8080, "192.0.2.101")
    Balancer(cloud, "lb-routerless", "198.51.100.210").serve("TCP", 80, 8080, "198.51.100.201")


def relabel_interfaces(cloud: Cloud) -> None:
    """Give two router interfaces the owners that a cloud keeps from ML2/OVS."""
    for address, owner in (
        ("192.0.2.97", "network:router_interface_distributed"),
        ("192.0.2.33", "network:ha_router_replicated_interface"),
    ):
        (port,) = cloud.lab.get(f"{NEUTRON}/ports?fixed_ips=ip_address={address}")
        cloud.update(port, device_owner=owner)


def pending_load_balancer(cloud: Cloud) -> None:
    """Ask our provider, while no daemon runs, for a monitored load balancer on a segment."""
    cloud.lab.use_provider("ours")
    subnet = cloud.subnet_of("198.51.100.140")["id"]
    pool = {
        "name": "tcp-80",
        "protocol": "TCP",
        "lb_algorithm": "SOURCE_IP_PORT",
        "members": [{"address": "198.51.100.131", "protocol_port": 8080, "subnet_id": subnet}],
        "healthmonitor": {"type": "TCP", "delay": 3, "timeout": 2, "max_retries": 1},
    }
    cloud.lab.post(
        f"{OCTAVIA}/loadbalancers",
        "loadbalancer",
        name="lb-split",
        vip_subnet_id=subnet,
        vip_address="198.51.100.140",
        listeners=[
            {"name": "tcp-80", "protocol": "TCP", "protocol_port": 80, "default_pool": pool}
        ],
    )


def save_api_answers(lab: Lab, program: Path, target: Path) -> None:
    """Keep what Octavia and Neutron answered, without the databases and the configuration."""
    config = lab.state / "etc" / "octavia.conf"
    snapshot = json.loads(
        subprocess.check_output([program, "snapshot", "--octavia-config", config])
    )
    answers = {"databases": {}, "cloud": snapshot["load_balancers"]["cloud"]}
    kept = {"format": snapshot["format"], "load_balancers": answers}
    target.write_text(json.dumps(kept, indent=1) + "\n")


def distribute_floating_ips(lab: Lab) -> None:
    """Turn enable_distributed_floating_ip on, and have Neutron write each NAT row again."""

    def neutron_answers() -> bool:
        try:
            return bool(lab.get(f"{NEUTRON}/networks"))
        except urllib.error.URLError:
            return False

    config = lab.state / "etc" / "neutron.conf"
    config.write_text(config.read_text().replace("floating_ip = false", "floating_ip = true"))
    for process in ("neutron-api", "neutron-maintenance"):
        lab.control("stop", process)
        lab.control("start", process)
    wait_for("Neutron", neutron_answers)
    wait_for(
        "Neutron's maintenance worker",
        lambda: lab.rows("nb", "NB_Global")[0]["external_ids"]["neutron:fip-distributed"] == "True",
    )
    for fip in lab.get(f"{NEUTRON}/floatingips"):
        if fip["port_id"]:
            for port in (None, fip["port_id"]):
                url = f"{NEUTRON}/floatingips/{fip['id']}"
                lab.call("PUT", url, {"floatingip": {"port_id": port}})


def main() -> None:
    workdir, out, program = map(Path, sys.argv[1:])
    lab = Lab(workdir)
    prepare_chassis(lab)
    cloud = Cloud(lab)
    provider_networks(cloud)
    admit_probes(cloud)
    routers(cloud)
    trunk(cloud)
    external_ports(cloud)
    migration(cloud)
    load_balancers(cloud)
    relabel_interfaces(cloud)
    pending_load_balancer(cloud)
    wait_for(
        "the probes of lb-pinned's member to fail",
        lambda: [row["status"] for row in lab.rows("sb", "Service_Monitor")] == ["offline"],
    )
    freeze(lab, out)
    save_api_answers(lab, program, out / "octavia.json")
    record(lab, out / "packets.txt")
    distribute_floating_ips(lab)
    freeze(lab, out / "distributed", chassis=False)
    record(lab, out / "distributed" / "packets.txt")


if __name__ == "__main__":
    main()
