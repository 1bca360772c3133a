"""Each fault that costs packets makes the node not ready, with its cause, until it is mended."""

import contextlib
import http.client
import json

import pytest

from rig.fleet import ON_COMPUTE, ON_GATEWAY, PROVIDER_VM
from rig.leaf import NODE_AS
from rig.ovsdb import mutate, set_keys
from rig.ping import Ping
from rig.wait import until, until_equal

from .faults import suspended

PORT = 9476
DRAIN = "ovn-reconciler drain"


@pytest.fixture(scope="module")
def daemons(fleet, driver):
    fleet.settle()
    with fleet.agents(driver, metrics_listen=f"127.0.0.1:{PORT}") as agents:
        yield agents


@pytest.fixture
def agents(fleet, daemons):
    """Each test starts from nodes that serve and are ready, and must end with them."""
    expect_health(fleet)
    yield daemons
    expect_health(fleet)


def get(node, path):
    def request():
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    with contextlib.suppress(ConnectionRefusedError):
        return node.host.call(request)
    return 0, ""


def expect_health(fleet):
    fleet.settle()
    fleet.expect_service()
    for node in fleet.nodes:
        until_equal(f"{node.name} to be ready", lambda n=node: get(n, "/readyz"), (200, "ok\n"))


def expect_loss(fleet, *addresses):
    """Wait until a run of ten pings to each address has no answer."""

    def is_lost(address):
        with contextlib.closing(Ping(fleet.leaf.host, address)) as ping:
            until("ten pings", lambda: ping.send() or ping.collect() or ping.sent >= 10)
            return not ping.collect()

    until(f"{addresses} to be lost", lambda: all(map(is_lost, addresses)))


def expect_problems(agent, causes):
    """Wait until the metrics have each kind. `status` and `check` must then give its cause."""
    node = agent.node

    def missing():
        page = get(node, "/metrics")[1]
        return [kind for kind in causes if f'_problems{{kind="{kind}"}} 0' in page]

    until_equal("the kinds that the metrics lack", missing, [])
    assert get(node, "/readyz")[0] == 503
    status, check = (agent.command(it, "--format=json", check=False) for it in ("status", "check"))
    assert (status.returncode, check.returncode) == (1, 1)
    problems = json.loads(status.stdout)["problems"]
    failed = [row for row in json.loads(check.stdout)["checks"] if row["verdict"] == "problem"]
    for kind, words in causes.items():
        assert any(it["kind"] == kind and words in it["text"] for it in problems), problems
        assert words in json.dumps(failed), failed
    assert "stranded_gateway" in causes or DRAIN not in status.stdout


@contextlib.contextmanager
def controller_down(node, *, unregister):
    node.stop_controller(unregister=unregister)
    try:
        yield
    finally:
        node.start_controller()


@contextlib.contextmanager
def mapped(node, mappings):
    def write(value):
        keys = {"ovn-bridge-mappings": value}
        node.switch.change(set_keys("Open_vSwitch", None, "external_ids", keys))

    write(mappings)
    try:
        yield
    finally:
        write("physnet1:br-ex")


@contextlib.contextmanager
def vm_started_during(fleet, fault):
    """Plug a VM in while the fault lasts. What is in place already would not show its cost."""
    vm = fleet.vms["provider"]
    vm.unplug()
    fleet.leaf.expect(fleet.routes({PROVIDER_VM: None}))
    with fault:
        vm.plug()
        yield
        expect_loss(fleet, PROVIDER_VM)


def test_an_integration_bridge_without_flows_loses_everything(fleet, agents, undo):
    node = fleet.compute
    undo(node.start_controller)
    undo(node.stop_controller, unregister=False)
    node.host.run("ovs-ofctl", "del-flows", "br-int")
    expect_loss(fleet, *ON_COMPUTE)
    assert fleet.leaf.learnt() == fleet.routes()
    expect_problems(agents[node], {"integration_bridge": "br-int lacks OVN's flows"})


@pytest.mark.full
@pytest.mark.parametrize(
    ("mappings", "kind", "words"),
    [
        ("physent1:br-ex", "bridge_mapping", "lacks physnet1 (it has physent1"),
        ("physnet1=br-ex", "bridge_mapping", "which is not PHYSNET:BRIDGE"),
        ("physnet1:br-xe", "provider_bridge", "br-xe, which is not in Open vSwitch"),
    ],
)
def test_a_mistyped_mapping_loses_its_network(fleet, agents, mappings, kind, words):
    with mapped(fleet.compute, mappings):
        expect_loss(fleet, *ON_COMPUTE)
        expect_problems(agents[fleet.compute], {kind: words})


@pytest.mark.full
def test_a_chassis_that_has_left_binds_no_vm(fleet, agents, driver):
    node = fleet.compute
    words = "has no chassis cmp-1" if driver == "sb" else "OVN has lost this chassis"
    with vm_started_during(fleet, controller_down(node, unregister=True)):
        expect_problems(agents[node], {"chassis": words, "ovn_controller": "is not running"})


@pytest.mark.full
def test_a_killed_ovn_controller_binds_no_vm(fleet, agents):
    with vm_started_during(fleet, controller_down(fleet.compute, unregister=False)):
        expect_problems(agents[fleet.compute], {"ovn_controller": "is not running"})


@pytest.mark.full
@pytest.mark.parametrize(
    ("daemon", "kind", "words"),
    [
        ("ovn-controller", "ovn_controller", "ovn-controller does not answer"),
        ("zebra", "zebra", "zebra does not answer"),
        ("bgpd", "source", "restart bgpd if it hangs"),
    ],
)
def test_a_daemon_that_hangs_keeps_a_new_vm_off_the_network(fleet, agents, daemon, kind, words):
    with vm_started_during(fleet, suspended(fleet.compute.host, daemon)):
        expect_problems(agents[fleet.compute], {kind: words})


@pytest.mark.full
def test_a_database_that_hangs_keeps_a_new_vm_off_the_network(fleet, agents, driver):
    database = getattr(fleet.lab.central, driver)
    with vm_started_during(fleet, suspended(database.host, database.name)):
        expect_problems(agents[fleet.compute], {"source": str(database.path)})


@pytest.mark.full
def test_a_switch_that_hangs_loses_what_the_datapath_has_not_cached(fleet, agents):
    node = fleet.compute
    with suspended(node.host, "ovs-vswitchd"):
        node.host.run("ovs-dpctl", "del-flows")
        expect_loss(fleet, *ON_COMPUTE)
        expect_problems(agents[node], {"ovs_vswitchd": "ovs-vswitchd does not answer"})


@contextlib.contextmanager
def frr_stopped(fleet):
    fleet.active.frr.stop()
    try:
        yield {"source": "check that FRR runs"}
    finally:
        fleet.active.frr.start()


@contextlib.contextmanager
def sessions_dropped(fleet):
    peers = ("100.64.1.1", "2001:db8:ffff:1::1")
    lines = [f"neighbor {peer} shutdown" for peer in peers]
    fleet.active.frr.configure(f"router bgp {NODE_AS}", *lines)
    try:
        yield {"bgp_session": "session is established"}
    finally:
        fleet.active.frr.configure(f"router bgp {NODE_AS}", *(f"no {line}" for line in lines))


@contextlib.contextmanager
def provider_bridge_gone(fleet):
    switch = fleet.active.switch
    [row] = switch.db.select("Bridge", "_uuid", "other_config", name="br-ex")
    switch.change(mutate("Open_vSwitch", None, "bridges", ("delete", row["_uuid"])))
    try:
        yield {"provider_bridge": "br-ex, which is not in Open vSwitch"}
    finally:
        switch.add_bridge("br-ex", row["other_config"]["hwaddr"])


@pytest.mark.parametrize(
    "fault",
    [
        provider_bridge_gone,
        pytest.param(frr_stopped, marks=pytest.mark.full),
        pytest.param(sessions_dropped, marks=pytest.mark.full),
    ],
)
def test_a_gateway_that_cannot_serve_advises_the_drain_that_mends_it(fleet, agents, fault, undo):
    agent = agents[fleet.active]
    with fault(fleet) as causes:
        expect_loss(fleet, *ON_GATEWAY)
        expect_problems(agent, causes | {"stranded_gateway": DRAIN})
        assert DRAIN in get(fleet.active, "/readyz")[1]
        assert fleet.active.holds(fleet.router.redirect_port)

        undo(agent.command, "undrain")
        agent.command("drain", check=False)
        fleet.expect_service(dict.fromkeys(ON_GATEWAY, fleet.standby))
        until("the advice to go", lambda: DRAIN not in get(fleet.active, "/readyz")[1])
        early = agent.command("undrain", "--timeout=2", "--format=json", check=False)
        assert early.returncode == 1 and not json.loads(early.stdout)["actions"]
