"""Clients on the VIP's switch, behind the router and outside, each with many addresses."""

from functools import cached_property

from machine import Machine

from cloud_api import NEUTRON
from rig.traffic import Path

PUBLIC_6 = "2001:db8:1::/64"


def block(prefix):
    """Return 32 addresses. Neither Neutron's allocation pools nor other tests use them."""
    return [f"{prefix}{number}" for number in (*range(70, 100), 251, 252)]


class Clients:
    """Each machine is made when a test first needs it, and then stays."""

    def __init__(self, world):
        self.world = world

    @cached_property
    def neighbour(self):
        return self.world.machine("neighbour", "cmp-1", *block("10.0.1."), *block("fd00:1::"))

    @cached_property
    def routed(self):
        return self.world.machine("routed", "cmp-1", *block("10.0.3."))

    @cached_property
    def routed_6(self):
        return self.world.machine("routed-6", "cmp-1", *block("fd00:4::"))

    @cached_property
    def upstream(self):
        """The provider network's router, with the addresses of the clients behind it."""
        world, wire = self.world, self.world.state / "gw-1/upstream.sock"
        words = f"add-port br-ex upstream -- set Interface upstream options:pstream=punix:{wire}"
        world.control("on", "gw-1", "ovs-vsctl", *words.split())
        own = [{"ip_address": address} for address in ("203.0.113.1", "2001:db8:1::1")]
        machine = Machine("upstream", {"mac_address": "02:00:00:00:ee:ff", "fixed_ips": own}, wire)
        machine.add_addresses(*block("198.51.100."), *block("2001:db8:100::"))
        # Neutron gives the router's gateway an address on the first subnet of a new family.
        world.subnet(world.public, PUBLIC_6)
        gateway = world.get(f"{NEUTRON}/routers/{world.router['id']}")["external_gateway_info"]
        hops = sorted((e["ip_address"] for e in gateway["external_fixed_ips"]), key=is_ipv6)
        routes = zip(("10.0.0.0/16", "fd00::/16"), hops, strict=True)
        machine.namespace.ip(*(f"route add {tenants} via {hop}" for tenants, hop in routes))
        return machine

    def same_switch(self, target):
        sources = block("fd00:1::" if is_ipv6(target) else "10.0.1.")
        return Path(f"same switch to {target}", self.neighbour.namespace, sources, target)

    def through_router(self, target):
        machine = self.routed_6 if is_ipv6(target) else self.routed
        sources = block("fd00:4::" if is_ipv6(target) else "10.0.3.")
        return Path(f"router to {target}", machine.namespace, sources, target)

    def outside(self, target):
        """A tenant's address is reached by a route to the router's gateway."""
        sources = block("2001:db8:100::" if is_ipv6(target) else "198.51.100.")
        return Path(f"outside to {target}", self.upstream.namespace, sources, target)


def is_ipv6(address):
    return ":" in address
