"""Two nodes, a member on each, and clients on the VIP's switch, behind the router and outside."""

from rig.ovsdb import Ref, insert, set_keys
from rig.traffic import Path, Service

from .openstack import OpenStack

VIP, VIP6, FIP = "10.0.1.50", "fd00:1::50", "203.0.113.50"
MEMBERS = {"web-1": ("10.0.2.11", "fd00:2::11"), "web-2": ("10.0.2.12", "fd00:2::12")}
GATEWAY = "203.0.113.2", "2001:db8:1::2"


def block(prefix):
    return [f"{prefix}{number}" for number in range(70, 82)]


class Site:
    """The router's gateway and web-2 are on one node, and the other machines on the second."""

    def __init__(self, lab):
        self.lab, cloud = lab, lab.cloud
        self.openstack = OpenStack(lab.central.host)
        # Neutron sets this, so that the router answers ARP for a VIP and its unbound port does not.
        lab.central.nb.transact(
            set_keys("NB_Global", None, "options", {"ignore_lsp_down": "false"})
        )
        gateway, compute = nodes = lab.add_node("gateway"), lab.add_node("compute")
        # OVN 23.03 leaves a tunnel's source to the route, and the far end takes only the endpoint.
        for number, (here, there) in enumerate([nodes, nodes[::-1]], 1):
            here.host.ip(f"route add {there.loopback} via 100.64.{number}.1 src {here.loopback}")
        public = cloud.network("public", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet1")
        self.router = cloud.router("router", public, *GATEWAY, snat=True)
        cloud.schedule(self.router, gateway)
        self.front, back, clients = map(self._network, ("front", "back", "clients"), (1, 2, 3))

        vms, self.services = [], []
        for (name, addresses), node in zip(MEMBERS.items(), (compute, gateway), strict=True):
            vms.append(lab.boot(cloud.port(name, back, *addresses), node))
            self.services.append(Service(vms[-1].host, name))
            self.services[-1].start()
        #: The paths to the IPv4 VIP or its floating IP, and then to the IPv6 VIP.
        self.paths = []
        for name, network, n in (("same switch", self.front, 1), ("router", clients, 3)):
            sources = block(f"10.0.{n}."), block(f"fd00:{n}::")
            vms.append(lab.boot(cloud.port(name, network, *sources[0], *sources[1]), compute))
            self._add_paths(name, vms[-1].host, sources, VIP)
        sources = block("198.51.100."), block("2001:db8:100::")
        self._add_paths("outside", self._upstream(gateway, *sources), sources, FIP)
        self._secure(vm.port for vm in vms)
        self.config = self._write_config()
        lab.central.settle()

    def _network(self, name, number):
        network = self.lab.cloud.network(name, f"10.0.{number}.0/24", f"fd00:{number}::/64")
        self.lab.cloud.attach(self.router, network)
        self.openstack.add("networks", id=network.id)
        for cidr in network.cidrs:
            self.openstack.add("subnets", network_id=network.id, cidr=cidr)
        return network

    def _add_paths(self, name, host, sources, ipv4_target):
        for addresses, target in zip(sources, (ipv4_target, VIP6), strict=True):
            self.paths.append(Path(f"{name} to {target}", host, addresses, target))

    def _upstream(self, node, sources_4, sources_6):
        """Add the provider network's router, with the addresses of the clients behind it."""
        host = self.lab.add_host("upstream")
        node.host.ip(f"link add upstream up type veth peer name eth0 netns {host.netns}")
        node.switch.add_port("br-ex", "upstream")
        own = "203.0.113.1/24", "2001:db8:1::/64"
        host.ip(
            "link set eth0 up",
            *(f"address add {address} dev eth0" for address in (*own, *sources_4, *sources_6)),
            f"route add fd00::/16 via {GATEWAY[1]}",
        )
        return host

    def _secure(self, ports):
        """Put the ports in a stateful security group that admits everyone, as Neutron would."""
        nb = self.lab.central.nb
        acls = [
            insert(
                "ACL",
                f"{side}{priority}",
                direction=direction,
                priority=priority,
                action=action,
                match=f"{side} == @open && ip",
            )
            for direction, side in (("from-lport", "inport"), ("to-lport", "outport"))
            for priority, action in ((1001, "drop"), (1002, "allow-related"))
        ]
        rows = [nb.get("Logical_Switch_Port", "_uuid", name=port.id) for port in ports]
        refs = [Ref(acl["uuid-name"]) for acl in acls]
        nb.transact(*acls, insert("Port_Group", "group", name="open", ports=rows, acls=refs))

    def _write_config(self):
        central, openstack = self.lab.central, self.openstack
        account = f"auth_type = none\nendpoint_override = {openstack.url}\n"
        config = central.host.directory / "octavia.conf"
        config.write_text(
            f"[service_auth]\n{account}[neutron]\n{account}"
            f"[driver_agent]\nstatus_socket_path = {openstack.status_socket}\n"
            f"[ovn]\novn_nb_connection = {central.nb.remote}\n"
            f"ovn_sb_connection = {central.sb.remote}\n"
        )
        return config

    def apply(self):
        """Have the program write the rows, and wait until each node has their flows."""
        self.lab.central.host.run("ovn-reconciler", "apply", "--octavia-config", str(self.config))
        self.lab.central.settle()
        for node in self.lab.nodes:
            node.switch.control("revalidator/wait")
