"""Whether `cleanup` leaves a trace: complete dumps of a node, and an operator's objects on it."""

import contextlib
import json
import re
from pathlib import Path

from announce_rules import FIRST, NAMED, SECOND, rule
from rig.frr import DAEMONS
from rig.leaf import NODE_AS
from rig.wait import until, until_equal

SCRIPT = """
    ip -details link; ip -oneline address
    for family in -4 -6; do
        ip $family rule; ip $family route show table all
        ip $family neighbour; ip $family neighbour show proxy
    done
    [ ! -s /etc/iproute2/rt_tables ] || cat /etc/iproute2/rt_tables
    ovs-vsctl show
    # ovn-controller has the flows of the integration bridges.
    for bridge in $(ovs-vsctl list-br | grep -vx 'br-int\\|br-bgp'); do
        ovs-ofctl --no-stats dump-flows $bridge | sed "s/^/$bridge/"
    done
    vtysh -c 'show running-config'
"""
LEARNT_NEIGHBOUR = re.compile(r".* (REACHABLE|STALE|DELAY|PROBE|FAILED|INCOMPLETE)\b")
#: The kernel and zebra change these by themselves: timers, and the numbers of next hops.
VOLATILE = re.compile(r"\w+_timer +[\d.]+|nhid \d+")
#: docs/maintenance.md lists these as the sysctls that stay.
STAYING_SYSCTL = re.compile(r"ipv4/conf/br-\w+/proxy_arp|ipv6/conf/br-\w+/proxy_ndp")
#: These give one class to IPv4 and another, which prepends, to IPv6.
RULES = (
    NAMED + rule(["0.0.0.0/0"], f"set = {FIRST}") + rule(["::/0"], f"set = {SECOND}", name="other")
)


def dump(node):
    """Return each line that the system's tools print, with the lines that open its blocks."""
    found, blocks = set(), []
    for line in node.host.run("sh", "-ec", SCRIPT).stdout.splitlines():
        depth, words = len(line) - len(line.lstrip()), VOLATILE.sub("", line).split()
        if words not in ([], ["!"]) and not LEARNT_NEIGHBOUR.match(line):
            blocks = [*(block for block in blocks if block[0] < depth), (depth, " ".join(words))]
            found.add(" > ".join(text for _, text in blocks))
    return found


def _sysctls():
    root = Path("/proc/sys/net")
    paths = (path for path in root.glob("ipv[46]/conf/*/*") if path.name != "stable_secret")
    return {str(path.relative_to(root)): path.read_text() for path in paths}


@contextlib.contextmanager
def operators_objects(node):
    """Give the node objects of its operator's, each as like one of ours as it can be."""
    host, names = node.host, node.host.path("/etc/iproute2/rt_tables")
    old_names = names.read_text() if names.exists() else None
    names.write_text(f"{old_names or ''}77 backup\n")
    objects = [
        ("link", "my-nic", "up master mine type dummy"),
        ("link", "br-7", "up type bridge"),
        ("link", "br-ex.999", "link br-ex up type vlan id 999"),
        ("address", "198.18.7.1/32 dev my-nic", ""),
        ("address", "3fff:77::1/128 dev br-ex", ""),
        ("route", "3fff:77:1::/64 dev br-ex table 77", ""),
        ("route", "blackhole 198.18.99.0/24 table 8", ""),
        ("rule", "pref 32000 to 198.18.7.7 table 77", ""),
        ("neighbour", "3fff:77::2 dev br-ex", "lladdr 02:00:00:00:77:02"),
        ("neighbour", "proxy 2001:db8:1::10 dev br-ex", ""),
    ]
    flow = "priority=900,ip,in_port=77"
    policy = ["ip prefix-list mine seq 5 permit 198.18.7.1/32", "route-map mine permit 10"]
    # A provider bridge stays up, so the comparison begins with it up.
    host.ip(*(f"link set {bridge} up" for bridge in node.switch.bridges() if bridge != "br-int"))
    host.ip("link add mine up type vrf table 8")
    # zebra misfiles the table of a VRF that it sees late, and can crash once that VRF is deleted.
    until("zebra to see the VRF", lambda: "mine id" in node.frr.command("show vrf", daemon="zebra"))
    host.ip(*(f"{kind} add {key} {rest}" for kind, key, rest in objects))
    host.run("ovs-ofctl", "add-flow", "br-ex", f"cookie=7,{flow},actions=drop")
    node.frr.configure(*policy, "exit", f"router bgp {NODE_AS} vrf mine")
    try:
        yield
    finally:
        node.frr.configure(f"no router bgp {NODE_AS} vrf mine", *(f"no {it}" for it in policy))
        host.run("ovs-ofctl", "--strict", "del-flows", "br-ex", flow)
        host.ip(*(f"{kind} del {key}" for kind, key, _ in reversed(objects)), "link del mine")
        if old_names is None:
            names.unlink()
        else:
            names.write_text(old_names)


class Baseline:
    """A node as it is before the first start."""

    def __init__(self, node):
        until("the addresses to settle", lambda: "tentative" not in node.host.ip("address"))
        self.node, self.sysctls = node, node.host.call(_sysctls)
        self.pids = [node.host.pid(daemon) for daemon in DAEMONS]
        self.lines = dump(node)

    def added(self):
        return "\n".join(sorted(dump(self.node) - self.lines))

    def expect_again(self):
        until_equal("the node as it was", lambda: dump(self.node), self.lines)
        now = self.node.host.call(_sysctls)
        changed = {key for key, value in now.items() if self.sysctls.get(key) != value}
        self.changed_sysctls = {key for key in changed if not STAYING_SYSCTL.fullmatch(key)}

    def clean_up(self, agent, *built):
        """Stop the daemon, which has `built` all these, and require that `cleanup` undoes all."""
        agent.stop()
        added, host = self.added(), self.node.host
        assert [part for part in built if part not in added] == [], added
        planned = json.loads(agent.command("cleanup", "--dry-run", "--format=json").stdout)
        result = agent.command("cleanup", "--format=json", check=False)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout[-2000:]
        done = json.loads(result.stdout)
        assert done["actions"] == planned["actions"]
        assert done["applied"] == len(planned["actions"])
        self.expect_again()
        assert "No changes.\nApplied 0 changes." in agent.command("cleanup").stdout
        for daemon, pid in zip(DAEMONS, self.pids, strict=True):
            assert (host.running(daemon), host.pid(daemon)) == (True, pid), f"{daemon} has ended"
            assert "Received signal" not in host.log(daemon).read_text(errors="replace")
