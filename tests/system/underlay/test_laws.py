"""From random states, `apply` converges, writes only what is wrong, and spares the rest."""

import random
import re

import pytest

from rig import recorder, state

SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 60))]

# In these lists, {T} is the bridge's table and {n} a random number.
# Each group is left by an earlier run, and must go.
STALE = [
    "address 203.0.113.{n}/32 dev bgp-nic scope 0",
    "address 2001:db8:1::{n}/128 dev bgp-nic scope 0",
    "address 169.254.0.1/32 dev br-ex scope 0",
    "address fd53:d91e:400:7f17::1/128 dev br-ex scope 0",
    "rule 203.0.113.{n}/32 pref 32000 table {T}",
    "rule 2001:db8:9::/64 pref 32000 table {T}",
    "route 2001:db8:2::{n}/128 dev br-ex.101 table {T} proto 3 metric 1024",
    "route 198.18.{n}.0/24 dev bgp-nic table 10 proto 3 scope 253",
    """rule 198.51.100.{n}/32 pref 32000 table {T}
    route 198.51.100.{n}/32 dev br-ex.101 table {T} proto 3 scope 253
    neighbour 198.51.100.{n} dev br-ex.101 lladdr fa:16:3e:99:99:99 nud permanent""",
    """link br-ex.{n} up link br-ex type vlan id {n}
    address 169.254.1.{n}/32 dev br-ex.{n} scope 0""",
    "flow br-ex cookie=0x3e7,priority=900,ip,in_port={n} actions=NORMAL",
    "flow br-ex cookie=0x3e7,priority={n},arp actions=NORMAL",
    "route 198.51.100.{n}/32 dev bgp-nic table 10 proto 3 metric 16777216 scope 253",
    "route 2001:db8:2::{n}/128 dev bgp-nic table 10 proto 3 metric 16777216",
    "frr - ip prefix-list ovn-reconciler-ipv4 seq {n} deny 10.16.0.{n}/32",
    "frr - route-map ovn-reconciler-ipv6 permit 20",
]
# These are stale only where addresses announce.
STALE_BESIDE_ADDRESSES = [
    "frr bgp-vrf address-family ipv4 unicast / redistribute kernel",
    f"address {state.LINK_LOCAL} dev bgp-nic scope 0",
]
# Each group is the operator's, and must stay.
FOREIGN = [
    "address 10.1.{n}.1/24 dev bgp-nic scope 0",
    "address 2001:db8:a::{n}/64 dev bgp-nic scope 0",
    "address 10.2.0.{n}/32 dev br-ex scope 0",
    "address 10.3.0.{n}/32 dev lo scope 0",
    "rule 203.0.113.11/32 pref {n} table {T}",
    "rule 10.4.0.{n}/32 from 10.0.0.0/8 pref 32000 table {T}",
    "rule 2001:db8:1::11/128 pref 32000 iif uplink table {T}",
    "rule 203.0.113.11/32 pref 32000 fwmark 0x7 table {T}",
    "rule 10.5.0.{n}/32 pref 32000 table 1{n}",
    "rule 0.0.0.0/0 from 10.6.0.0/16 pref 32000 table {T}",
    "route 10.7.{n}.0/24 dev br-ex table {T} proto 4 scope 253",
    "route 10.8.{n}.0/24 dev br-ex.101 table {T} proto 4 scope 253",
    "route 203.0.113.11/32 dev br-ex table {T} proto 4 metric {n} scope 253",
    "route 2001:db8:b::/64 dev br-ex table {T} proto 4 metric 1024",
    "route 10.9.{n}.0/24 dev uplink table {T} proto 3 scope 253",
    "route 10.10.{n}.0/24 table {T} proto 3 type blackhole",
    "route 10.11.{n}.0/24 dev br-ex table 254 proto 3 scope 253",
    "route 10.12.{n}.0/24 dev bgp-nic table 10 proto 4 scope 253",
    "route 10.17.0.{n}/32 dev br-ex table 254 proto 3 metric 16777216 scope 253",
    "neighbour 10.13.0.{n} dev br-ex lladdr 02:00:00:00:07:07 nud permanent",
    "neighbour 203.0.113.2 dev uplink lladdr 02:00:00:00:07:07 nud permanent",
    "neighbour 2001:db8:c::{n} dev br-ex proxy",
    "link br-ex.1{n} up link br-ex type vlan id 1{n}",
    """link br-ex.2{n} up link br-ex type vlan id 2{n}
    address 10.14.0.{n}/24 dev br-ex.2{n} scope 0""",
    "flow br-ex cookie=0x3e6,priority=1000,ip,in_port={n} actions=drop",
    "flow br-ex priority=900,ipv6,in_port={n} actions=NORMAL",
    "frr bgp-vrf address-family ipv6 unicast / redistribute static",
    "frr bgp-vrf neighbor 10.15.0.{n} remote-as 65001",
    "frr - ip prefix-list own seq {n} permit 10.18.0.{n}/32",
]
# Each turns one of our objects into a wrong one with the same key.
CORRUPTIONS = {
    "neighbour": (r"lladdr \S+", "lladdr 02:00:00:00:08:08"),
    "flow": (r"mod_dl_dst:[^,]+", "mod_dl_dst:02:00:00:00:08:08"),
    "route": (r"dev br-ex\.101", "dev br-ex"),
    "frr": (r"kernel route-map \S+", "kernel"),
}


@pytest.fixture(scope="module")
def agent(site, form):
    return site.agent("nb")


@pytest.fixture(scope="module")
def good(site, agent):
    agent.command("apply")
    return state.read(site.node)


def removable(item):
    if item.kind == "frr":
        return " / " in item.detail or "prefix-list" in item.detail
    return item.kind != "table" and (item.kind, item.subject) != ("link", "br-ex")


def devices(group):
    return {name for item in group for name in re.findall(r"dev (\S+)", item.detail)}


def starting_state(rng, ours, form):
    """Return what to remove, the wrong objects to add, and the foreign ones."""
    [table] = [item.subject for item in ours if item.kind == "table"]
    rate = rng.choice([0.1, 0.3, 0.6])
    missing = {item for item in sorted(ours) if removable(item) and rng.random() < rate}
    gone = {item.subject for item in missing if item.kind == "link"}
    if "bgp-vrf" in gone:
        gone.add("bgp-nic")

    def choose(groups):
        numbers = rng.sample(range(110, 190), len(groups))
        made = [state.items(g.format(T=table, n=n)) for g, n in zip(groups, numbers, strict=True)]
        return {
            i for group in made if rng.random() < 0.6 and not devices(group) & gone for i in group
        }

    wrong = choose(STALE + STALE_BESIDE_ADDRESSES * (form == "address"))
    for item in sorted(missing):
        if item.kind in CORRUPTIONS and not devices([item]) & gone and rng.random() < 0.5:
            wrong.add(item._replace(detail=re.sub(*CORRUPTIONS[item.kind], item.detail)))
    return missing, wrong - ours, choose(FOREIGN)


@pytest.mark.parametrize("seed", SEEDS)
def test_apply_is_idempotent_minimal_and_spares_foreign_objects(site, agent, good, form, seed):
    node = site.node
    missing, wrong, foreign = starting_state(random.Random(seed), good - site.pristine, form)
    try:
        state.remove(node, missing)
        state.add(node, wrong | foreign)
        before = state.read(node)
        assert wrong | foreign <= before

        with recorder.writes(node) as writes:
            print(agent.command("apply").stdout)
        after = state.read(node)
        assert after == good | foreign
        assert agent.command("plan", "--check", check=False).returncode == 0

        changed = before ^ after
        subjects = {(item.kind, item.subject) for item in changed}
        assert [w for w in writes if w.kind not in ("flow", "frr") and w[:2] not in subjects] == []
        flow_mods = [write for write in writes if write.kind == "flow"]
        assert len(flow_mods) <= sum(item.kind == "flow" for item in changed), flow_mods
        statements = {item.detail.split(" / ")[-1] for item in changed if item.kind == "frr"}
        sent = {write.detail.removeprefix("no ") for write in writes if write.kind == "frr"}
        context = re.compile(r"router bgp|address-family|route-map \S+ permit 10|exit|end")
        # A line with a route map takes the place of the plain one.
        replaced = {"redistribute kernel"} if form == "route" else set()
        # While that happens, other lines stand in for it.
        if replaced & statements:
            sent -= {"set weight 1", "set origin incomplete"}
            sent = {line for line in sent if "ovn-reconciler-stand-in" not in line}
        assert {line for line in sent if not context.match(line)} == statements - replaced
    finally:
        state.remove(node, state.read(node) & (foreign | wrong) - good)
        agent.command("apply")
