"""Replacing ovn-bgp-agent 7.0.0 on a node that it has set up with `exposing_method = vrf`."""

import json
import signal

from rig import recorder
from rig.agent import Agent, Peer
from rig.ovsdb import update
from rig.wait import until_equal

from .laws import Mode
from .site import RED

ADDRESSES = ["203.0.113.11", "198.51.100.11"]


def test_its_devices_are_kept_and_carry_packets(site):
    node, cloud, mode = site.node, site.cloud, Mode(site)
    options = {"exposing_method": "vrf", "evpn_local_ip": node.loopback}
    new = Agent(node, "nb", **options)
    new.command("apply")
    idle = mode.read()

    def devices():
        return {
            link["ifname"]: link["ifindex"]
            for link in json.loads(node.host.ip("link", options=("-j",)))
        }

    try:
        flat = cloud.network("flat", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet1")
        vlan = cloud.network("vlan", "198.51.100.0/24", physnet="physnet1", tag=101)
        for network, address in zip((flat, vlan), ADDRESSES, strict=True):
            cloud.annotate(network, type="l3", vni=RED.vni)
            cloud.enable_dhcp(network)
            port = mode.boot(address, network, address).port
            for cidr in network.cidrs:
                column = "dhcpv6_options" if ":" in cidr else "dhcpv4_options"
                row = cloud.nb.get("DHCP_Options", "_uuid", cidr=cidr)
                cloud.nb.transact(update("Logical_Switch_Port", port.id, **{column: row}))
        site.lab.central.settle()
        with Peer(node, "nb", **options) as old:
            old.wait_for_syncs(1)
            old.stop(signal.SIGKILL)
        before = devices()
        with recorder.writes(node) as writes:
            new.command("apply")
        assert {"vrf-1001", "br-1001", "vxlan-1001"} < before.keys()
        assert devices() == before
        assert not [
            write for write in writes if write.detail == "delete" and write.kind != "address"
        ]
        # ovn-bgp-agent gives FRR the VNI before it makes the VRF, and zebra can lack routes.
        node.frr.stop()
        node.frr.start()
        new.command("apply")
        site.reach(RED, *ADDRESSES)
        assert devices() == before
    finally:
        mode.clear()
    new.command("apply")
    until_equal("all that it made to go", mode.read, idle)
