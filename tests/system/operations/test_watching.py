"""What `status`, `/readyz` and the alert rules show while BGP is at fault."""

import http.client
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from rig import ping
from rig.agent import Agent
from rig.leaf import LEAF_AS
from rig.wait import until

from .conftest import ADDRESSES

RULES = Path(__file__).parents[3] / "packaging/prometheus/alerts.yml"
PORT = 9476


def get(node, path):
    def request():
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    return node.host.call(request)


def status(agent):
    return json.loads(agent.command("status", "--format=json", check=False).stdout or "{}")


def until_advertised(agent):
    def advertised():
        now = status(agent)
        return now.get("ready") and now["node"]["bgp"]["advertised"] == len(ADDRESSES)

    until("every address to be advertised", advertised)


def alert_case(node, *firing):
    """Return a promtool case: if the metrics stay as they are now, exactly these alerts fire."""
    lines = [line for line in get(node, "/metrics")[1].splitlines() if not line.startswith("#")]
    samples = [line.rsplit(" ", 1) for line in lines]
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": f"{value}x20"} for name, value in samples],
        "promql_expr_test": [{"expr": query, "eval_time": "15m", "exp_samples": expected}],
    }


@pytest.fixture(scope="module")
def agent(lab):
    with Agent(lab.nodes[0], "nb", metrics_listen=f"127.0.0.1:{PORT}") as agent:
        until_advertised(agent)
        yield agent


def test_a_session_that_is_down_shows_everywhere_and_then_clears(lab, node, agent, tmp_path):
    router, shutdown = f"router bgp {LEAF_AS}", ["neighbor v4 shutdown", "neighbor v6 shutdown"]
    lab.leaf.frr.configure(router, *shutdown)
    try:
        until("readiness to go", lambda: get(node, "/readyz")[0] == 503)
        until("both sessions to go", lambda: "no BGP session" in get(node, "/readyz")[1])
        assert [problem["kind"] for problem in status(agent)["problems"]] == ["bgp_session"]
        down = alert_case(node, "OvnReconcilerNoBgpSession")
    finally:
        lab.leaf.frr.configure(router, *(f"no {line}" for line in shutdown))
    until_advertised(agent)
    assert get(node, "/readyz") == (200, "ok\n")

    assert shutil.which("promtool"), "install the package prometheus outside the guest"
    cases = tmp_path / "cases.yml"
    cases.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [down, alert_case(node)]}))
    subprocess.run(["promtool", "test", "rules", cases], check=True)


@pytest.mark.full
def test_an_address_that_zebra_has_no_route_for_is_announced_again(lab, node, agent):
    """zebra makes no connected route for an address with this flag, just as if it had missed it."""
    address = f"{ADDRESSES[0]}/32"
    agent.stop()
    node.host.ip(
        f"address del {address} dev bgp-nic", f"address add {address} dev bgp-nic noprefixroute"
    )
    until("the leaf to lose it", lambda: address not in lab.leaf.learnt())
    agent.command("plan", "--check", "--no-daemon")

    agent.start()
    with ping.lossless(lab.leaf.host, ADDRESSES[1]):
        until_advertised(agent)
    ping.reach(lab.leaf.host, ADDRESSES[0])
    assert status(agent)["node"]["counters"]["reannouncements"] == 1
    assert "FRR has missed an announcement" in agent.log()
