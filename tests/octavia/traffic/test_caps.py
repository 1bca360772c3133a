"""What the largest settings cost a chassis. `-s` shows the figures, and no time is asserted."""

import contextlib
import os
import random
import subprocess
import time
from ipaddress import ip_network
from pathlib import Path

import pytest
from world import WEB_2

from rig.expect import assert_admits

from .common import BOTH, FIRST, SECOND, TCP, await_served, show

pytestmark = pytest.mark.full

RANGES = 50
#: These have no common divisor, and add up to the most entries that a pool may have.
WEIGHTS = (256, 255, 250, 189, 50)
CHASSIS = ("cmp-1", "gw-1")


def costs(world, chassis):
    """Return a chassis's OpenFlow flows, and the CPU seconds of its ovn-controller."""
    summary = world.control("on", chassis, "ovs-ofctl", "dump-aggregate", "br-int")
    pid = (world.state / f"pid/{chassis}-controller").read_text().split()[0]
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return int(summary.partition("flow_count=")[2]), seconds


@contextlib.contextmanager
def measured(world, what):
    """Hold ovn-northd back during the block, so that the time is OVN's and not Octavia's."""
    world.await_flows()
    before = {chassis: costs(world, chassis) for chassis in CHASSIS}
    subprocess.check_call(["ovn-appctl", "-t", "ovn-northd", "pause"])
    try:
        yield
    finally:
        start = time.monotonic()
        subprocess.check_call(["ovn-appctl", "-t", "ovn-northd", "resume"])
    world.await_flows()
    show(f"{what}, seconds until every chassis had it", f"{time.monotonic() - start:.2f}")
    for chassis, (flows, seconds) in before.items():
        now = costs(world, chassis)
        show(f"{what}, {chassis}", f"{now[0] - flows} flows more, {now[1] - seconds:.2f} s of CPU")


@pytest.mark.parametrize("family", [4, 6], ids=["IPv4", "IPv6"])
def test_most_ranges_that_a_listener_may_have(request, world, tenant, publish, finish, family):
    paths = request.getfixturevalue(f"paths_{family}")
    lb = publish(tenant.service_of("TCP", 80, *FIRST, *SECOND))
    await_served(paths, BOTH)
    # Single addresses that lie far apart leave the most prefixes between them.
    chance, size = random.Random(1), {4: 4, 6: 16}[family]
    hosts = [path.sources[0] for path in paths]
    hosts += [chance.randbytes(size) for _ in range(RANGES - len(hosts))]
    ranges = [str(ip_network(host)) for host in hosts]
    with measured(world, f"{RANGES} IPv{family} ranges"):
        lb.nested(80)[0].update(allowed_cidrs=ranges)
    assert_admits(paths, ranges, TCP)
    finish(lb)


def test_most_weighted_entries_that_a_pool_may_have(
    world, tenant, publish, paths_4, listen, finish
):
    weights = dict(enumerate(WEIGHTS, 9000))
    for port in weights:
        listen(world.web_2, str(port), port)
    lb = publish(tenant.service_of("TCP", 80, *(tenant.member_of(WEB_2, p) for p in weights)))
    await_served(paths_4, set(map(str, weights)))
    with measured(world, f"{sum(WEIGHTS)} weighted entries"):
        members = (tenant.member_of(WEB_2, port, weight=each) for port, each in weights.items())
        lb.nested(80)[1].replace_members(*members)
    for path in paths_4:
        found = path.tally(sum(WEIGHTS))
        show(f"{path.name}, connections for weights {WEIGHTS}", [found[str(p)] for p in weights])
        assert None not in found
        # Four standard deviations of a count are at most four times the root of its mean.
        assert all(abs(found[str(p)] - mean) < 4 * mean**0.5 for p, mean in weights.items())
    finish(lb)
