"""On cloud alpha, `apply` leaves what ovn-bgp-agent 7.0.0 leaves, but for stated differences."""

import configparser
import os
import signal
from pathlib import Path

import pytest

from rig import state
from rig.agent import Agent, Peer
from rig.lab import Lab
from rig.wait import until_equal

FIXTURES = Path(__file__).parents[3] / "fixtures"
ALPHA, RECORDINGS = FIXTURES / "clouds/alpha", FIXTURES / "peer"
RUNS = ["sb-default", "sb-tenant"]


@pytest.fixture(scope="module", params=["cmp-1", "gw-2"])
def chassis(request):
    """Yield the node, and its state before any agent."""
    with Lab(frozen=ALPHA) as lab:
        node = lab.add_node(request.param)
        node.copy_patch_ports(ALPHA / "ovs" / f"{node.name}.db")
        # The old agent would draw the number at random.
        node.host.path("/etc/iproute2/rt_tables").write_text("200 br-ex\n")
        yield node, state.read(node)


def options(run):
    parser = configparser.ConfigParser()
    parser.optionxform = str
    parser.read(ALPHA / "runs" / run / "agent.conf")
    return dict(parser.defaults())


def changes(node, pristine):
    """Return what an agent added, and what FRR would announce as a result."""
    found = state.read(node)
    announced = {state.Item("announced", prefix, "-") for prefix in node.frr.paths()}
    return (found - pristine) | announced


def differences(run, node):
    """Return our (`+`) and the peer's (`-`) lines under this case's `= RUN CHASSIS` headings."""
    lines, applies = {"+": [], "-": []}, False
    for line in (RECORDINGS / "differences.txt").read_text().splitlines():
        if line.startswith("="):
            applies = f"{run}/{node.name}" in line.split()
        elif applies and line[:1] in lines:
            lines[line[0]].append(line[1:])
    return state.items("\n".join(lines["+"])), state.items("\n".join(lines["-"]))


@pytest.mark.parametrize("run", RUNS)
def test_apply_leaves_what_the_old_agent_leaves(chassis, run):
    node, pristine = chassis
    recorded = state.items((RECORDINGS / run / f"{node.name}.txt").read_text())
    only_ours, only_peers = differences(run, node)
    assert only_peers <= recorded
    assert not only_ours & recorded

    state.restore(node, pristine)
    agent = Agent(node, **options(run))
    agent.command("apply")
    expected = (recorded - only_peers) | only_ours
    until_equal("the node's state", lambda: changes(node, pristine), expected, timeout=30)
    agent.command("plan", "--check")
    listed = (ALPHA / "runs" / run / f"{node.name}.txt").read_text().split()
    assert sorted(node.frr.paths()) == listed


@pytest.mark.full
@pytest.mark.parametrize("run", RUNS)
def test_the_recording_is_what_the_old_agent_leaves(chassis, run):
    node, pristine = chassis
    recording = RECORDINGS / run / f"{node.name}.txt"
    state.restore(node, pristine)
    with Peer(node, **options(run), reconcile_interval=5) as peer:
        # The second sync cleans up after the first, and gives FRR time to catch up.
        peer.wait_for_syncs(2)
        peer.stop(signal.SIGKILL)
    assert "Traceback" not in peer.log()
    if os.environ.get("RECORD_PEER"):
        recording.parent.mkdir(exist_ok=True)
        recording.write_text(state.render(changes(node, pristine)))
    assert changes(node, pristine) == state.items(recording.read_text())
