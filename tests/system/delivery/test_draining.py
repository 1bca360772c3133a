"""A drain takes a gateway's packets to its standby, and an undrain brings them back."""

import contextlib
import json
import signal

import pytest

from rig import recorder
from rig.cloud import host_prefix
from rig.fleet import ON_COMPUTE, ON_GATEWAY, bfd_states
from rig.wait import TIMEOUT, until, until_equal


def run(agent, *arguments, status=0, timeout=TIMEOUT * 0.8):
    done = agent.command(*arguments, "--format=json", f"--timeout={timeout:.0f}", check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def kinds(entries):
    return {entry["kind"] for entry in entries}


def own_routes(node):
    """Return the prefixes that the node's FRR originates."""
    paths = node.frr.paths().items()
    return {prefix for prefix, each in paths if any(p["peerId"] == "(unspec)" for p in each)}


def restart(agent):
    agent.stop()
    agent.start()
    until("the daemon to be ready", lambda: not agent.command("status", check=False).returncode)


@pytest.fixture
def on_standby(fleet, undo):
    """Return the addresses' places during a drain. The gateway is put back whatever happens."""
    undo(fleet.settle)
    undo(fleet.cloud.schedule, fleet.router, fleet.active, fleet.standby)
    wipe = {"op": "update", "table": "HA_Chassis_Group", "where": []}
    undo(fleet.lab.central.nb.transact, wipe | {"row": {"external_ids": ["map", []]}})
    return dict.fromkeys(ON_GATEWAY, fleet.standby)


def test_the_gateway_leaves_and_returns_only_when_told(fleet, agents, on_standby):
    agent = agents[fleet.active]
    assert own_routes(fleet.active) == set(map(host_prefix, ON_GATEWAY))
    with fleet.lossless(*ON_COMPUTE):
        with recorder.updates(fleet.leaf) as updates, fleet.lossless(*ON_GATEWAY):
            restart(agent)
        assert updates == []

        drained = run(agent, "drain")
        assert own_routes(fleet.active) == set()
        assert drained["on_node"] and [move["to"] for move in drained["moved"]] == ["gw-2"]
        fleet.expect_service(on_standby)

        with recorder.updates(fleet.leaf) as updates, fleet.lossless(*ON_GATEWAY):
            restart(agent)
            assert run(agent, "drain")["actions"] == []
        assert updates == []

        run(agent, "undrain")
        assert own_routes(fleet.active) == set(map(host_prefix, ON_GATEWAY))
        fleet.expect_service()


@pytest.mark.full
def test_a_drained_node_stops_without_loss_and_is_undrained_from_elsewhere(
    fleet, agents, on_standby
):
    node, agent = fleet.active, agents[fleet.active]
    run(agent, "drain")
    fleet.expect_service(on_standby)
    assert kinds(run(agents[fleet.standby], "drain", status=1)["staying"]) == {"no_standby"}
    assert kinds(run(agents[fleet.compute], "drain", status=1)["staying"]) == {"vm"}
    # OVN may hand the gateway back for a moment when the controller starts, so that is left out.
    with contextlib.ExitStack() as restart_after, fleet.lossless(*ON_COMPUTE, *ON_GATEWAY):
        node.stop_controller(unregister=True)
        restart_after.callback(node.start_controller)
        agent.stop()
        assert kinds(run(agent, "undrain", status=1, timeout=1)["unfinished"]) == {"chassis_unfit"}
    until_equal("BFD", lambda: bfd_states(node), ["up", "up"])
    fleet.lab.central.settle()
    assert kinds(run(agent, "undrain", status=1, timeout=10)["unfinished"]) == {"cannot_announce"}
    fleet.expect_service(on_standby)
    agent.start()
    assert not run(agents[fleet.compute], "undrain", node.hostname)["on_node"]
    fleet.expect_service()


@pytest.mark.full
def test_a_node_that_still_announces_is_not_safe_to_stop(fleet, agents, on_standby):
    agent = agents[fleet.active]
    agent.stop(signal.SIGKILL)
    # The second run finds the gateway gone, and must still find its addresses.
    for _ in range(2):
        unfinished = run(agent, "drain", status=1, timeout=12)["unfinished"]
        assert kinds(unfinished) == {"still_announced"}
        assert {entry["text"].split()[0] for entry in unfinished} == own_routes(fleet.active)
    agent.start()
    run(agent, "drain")
    assert own_routes(fleet.active) == set()
    fleet.expect_service(on_standby)


@pytest.mark.full
def test_no_gateway_is_given_to_a_standby_whose_controller_is_dead(fleet, agents, on_standby, undo):
    fleet.standby.stop_controller(unregister=False)
    undo(fleet.standby.start_controller)
    with fleet.lossless(*ON_GATEWAY):
        [entry] = run(agents[fleet.active], "drain", status=1, timeout=16)["staying"]
    assert "gw-2 does not answer" in entry["text"]


@pytest.mark.full
def test_a_drain_restores_service_when_frr_has_stopped(fleet, agents, on_standby, undo):
    fleet.active.frr.stop()
    undo(fleet.active.frr.start)
    fleet.expect_service(dict.fromkeys(ON_GATEWAY))
    run(agents[fleet.active], "drain")
    fleet.expect_service(on_standby)
