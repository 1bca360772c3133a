"""What `[[announce]]` rules do in every mode, as a BGP peer sees it."""

import contextlib
import ipaddress
import json
from dataclasses import dataclass

from rig import recorder
from rig.agent import Agent
from rig.frr import Frr
from rig.leaf import NODE_AS
from rig.wait import until, until_equal

NAMED = '[communities]\ninternet = "64999:100"\n'
FIRST = '{ communities = ["internet", "64999:1:7"], local_preference = 200, med = 10 }'
SECOND = '{ communities = ["no-peer", "64999:5"], prepend = 2 }'
INTERNAL = {"ipv4": ("100.65.0.1", "100.65.0.2", 30), "ipv6": ("3fff:65::1", "3fff:65::2", 64)}


def rule(ranges, effect, name="chosen"):
    return f'[[announce]]\nname = "{name}"\nmatch = {{ prefix = {json.dumps(ranges)} }}\n{effect}\n'


def within(prefixes, ranges):
    nets = [ipaddress.ip_network(it) for it in ranges]

    def is_inside(prefix):
        own = ipaddress.ip_network(prefix)
        return any(own.version == net.version and own.subnet_of(net) for net in nets)

    return set(filter(is_inside, prefixes))


def summary(path):
    """Return the attributes that rules can set."""
    words = [path.get(key, {}).get("string", "") for key in ("community", "largeCommunity")]
    return {
        "communities": " ".join(words).strip(),
        "med": path.get("metric"),
        "path": path["aspath"]["string"],
        "preference": path.get("locPrf"),
    }


def unicast(frr, vrf="default"):
    """Return the attributes of each prefix that a peer has sent to this table."""
    found = {}
    for prefix in frr.paths(vrf):
        shown = frr.show(f"bgp vrf {vrf} {'ipv6' if ':' in prefix else 'ipv4'} unicast {prefix}")
        for path in shown.get("paths", []):
            if not path.get("sourced"):
                found[prefix] = summary(path)
    return found


def preferences(frr):
    """Return the local preference of each prefix, whether it came as unicast or as EVPN type 5."""
    found = {prefix: paths[0].get("locPrf") for prefix, paths in frr.paths().items()}
    tables = frr.show("bgp l2vpn evpn").values()
    routes = (it for table in tables if isinstance(table, dict) for it in table.values())
    for path in (path for it in routes if isinstance(it, dict) for path in it["paths"]):
        if path.get("routeType") == 5:
            found[f"{path['ip']}/{path['ipLen']}"] = path.get("locPrf")
    return found


def _peering(side):
    lines = [f"router bgp {NODE_AS}"]
    for family, ends in INTERNAL.items():
        peer = f"neighbor {ends[1 - side]}"
        lines += [f" {peer} remote-as {NODE_AS}", f" {peer} timers connect 1"]
        for name in [f"{family} unicast", *["l2vpn evpn"] * (family == "ipv4")]:
            lines += [f" address-family {name}", f"  {peer} activate", " exit-address-family"]
    return [*lines, "exit"]


@contextlib.contextmanager
def internal_peer(lab, node, name):
    """Give the node an iBGP peer for the block, and yield that peer's FRR."""
    peer = lab.add_host(name)
    node.host.ip(f"link add internal up type veth peer name eth0 netns {peer.netns}")
    peer.ip("link set eth0 up")
    for side, (host, device) in enumerate([(node.host, "internal"), (peer, "eth0")]):
        host.ip(*(f"address add {it[side]}/{it[2]} dev {device}" for it in INTERNAL.values()))
    frr = Frr(
        peer,
        "\n".join(
            [f"router bgp {NODE_AS}", " no bgp default ipv4-unicast", "exit", *_peering(1), ""]
        ),
    )
    node.frr.configure(*_peering(0))
    try:
        yield frr
    finally:
        frr.stop()
        gone = (f"no neighbor {ends[1]}" for ends in INTERNAL.values())
        node.frr.configure(f"router bgp {NODE_AS}", *gone)
        node.host.ip("link del internal")


@dataclass
class Trial:
    """A running daemon, and the table of an eBGP peer that has all its prefixes."""

    agent: Agent
    frr: Frr
    #: The rules choose the prefixes inside these, and each of their families must have some.
    ranges: list
    vrf: str = "default"

    def __post_init__(self):
        self.expect_nothing_to_do()
        self.plain = self.seen()
        self.chosen = within(self.plain, self.ranges)
        assert {":" in prefix for prefix in self.chosen} == {":" in it for it in self.ranges}

    def seen(self):
        return unicast(self.frr, self.vrf)

    def expect_nothing_to_do(self):
        until(
            "an empty plan",
            lambda: self.agent.command("plan", "--check", check=False).returncode == 0,
        )

    def expect(self, **changed):
        expected = self.plain | {it: self.plain[it] | changed for it in self.chosen}
        until_equal("the attributes at the peer", self.seen, expected)
        self.expect_nothing_to_do()

    def expect_first(self):
        self.expect(communities="64999:100 64999:1:7", med=10)

    def load(self, text):
        self.agent.set_rules(text)
        self.agent.reload()

    def load_first(self):
        self.load(NAMED + rule(self.ranges, f"set = {FIRST}"))

    @contextlib.contextmanager
    def withdrawing(self, prefixes=()):
        """Fail unless the peer is told to withdraw exactly these prefixes during the block."""
        with recorder.withdrawals(self.frr) as withdrawn:
            yield
        # A node with two uplinks withdraws each prefix on both.
        assert set(withdrawn) == set(prefixes)

    def change_attributes(self, internal=None):
        """Add attributes, change them and take them away again, with no withdrawal."""
        with self.withdrawing():
            self.load_first()
            self.expect_first()
            if internal:
                expected = {it: 200 if it in self.chosen else 100 for it in self.plain}
                until_equal(
                    "the local preferences",
                    lambda: {p: it for p, it in preferences(internal).items() if p in expected},
                    expected,
                )
            self.load(rule(self.ranges, f"set = {SECOND}"))
            self.expect(communities="64999:5 no-peer", path=" ".join([str(NODE_AS)] * 3))
            self.load("# No rules.\n")
            self.expect()
        running = self.agent.node.frr.command("show running-config")
        assert not [it for it in ("attributes", "-import", "stand-in") if it in running], running

    @contextlib.contextmanager
    def leaving_out(self, also=()):
        """Leave the chosen prefixes out for the block, and require that no other goes."""
        with self.withdrawing([*self.chosen, *also]):
            self.load(rule(self.ranges, "announce = false"))
            rest = {prefix: it for prefix, it in self.plain.items() if prefix not in self.chosen}
            until_equal("the peer's table", self.seen, rest)
            self.expect_nothing_to_do()
            yield
            self.load("# No rules.\n")
            self.expect()
