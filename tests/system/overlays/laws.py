"""What holds in every mode. A module has a fixture `mode`, and inherits from `Laws`."""

import contextlib
import json
import signal

import pytest

from rig import recorder, state
from rig.agent import WITH_ADDRESSES, WITH_ROUTES, Agent
from rig.cloud import host_prefix
from rig.wait import until, until_equal


class Mode:
    """A cloud that one mode serves. A subclass has `build` and `expect_service`."""

    driver, options = "nb", {}
    #: A flow or route of ours that nothing calls for.
    stale_object = "flow br-ex cookie=0x3e7,priority=900,ip,in_port=999 actions=NORMAL"
    #: The VNI whose VRF the operator makes use of.
    vni = None
    #: What `check` rightly says of the sound node.
    usual_findings = ()

    def __init__(self, site, node=None):
        self.site, self.cloud, self.node = site, site.cloud, node or site.node
        self.agent = self.make_agent()
        self.vms = []

    def make_agent(self):
        agent = Agent(self.node, self.driver, **self.options)
        agent.set_rules("# No rules.\n")
        return agent

    @contextlib.contextmanager
    def serving(self):
        """Yield once the node is fully built, since many tests begin by noting its state."""
        self.agent.command("apply")
        self.idle = self.read()
        self.node.host.log(self.agent.daemon).write_text("")
        try:
            with self.agent:
                self.build()
                self.expect_service()
                self.expect_nothing_to_do()
                yield self
        finally:
            self.clear()
            until("the node to be cleared", self.apply_what_ovn_has_done)
            # The next mode may have no use for the leak, and would not restore it after a restart.
            if any(item[:2] == ("frr", "bgp-vrf") for item in state.read(self.node)):
                self.node.host.stop("bgpd")
                self.node.frr.start()

    @contextlib.contextmanager
    def with_routes(self, *addresses):
        """Have routes announce these addresses in the block, and then leave no trace of that."""
        self.expect_nothing_to_do()
        before = self.read()
        routes = {state.announcement(host_prefix(address), "route") for address in addresses}
        self.agent.reload(**WITH_ROUTES)
        try:
            until_equal("the routes", lambda: state.announcements(self.read()), routes)
            self.expect_nothing_to_do()
            yield
        finally:
            self.agent.reload(**WITH_ADDRESSES)
        until_equal("the addresses", self.read, before)

    def apply_what_ovn_has_done(self):
        """A young ovn-controller keeps old patch ports for a while, and they hold our removals."""
        self.site.lab.central.settle()
        return self.agent.command("apply", check=False).returncode == 0

    def boot(self, name, network, *ips):
        self.vms.append(self.site.lab.boot(self.cloud.port(name, network, *ips), self.node))
        return self.vms[-1]

    def router(self, name, outside, ips, inside):
        router = self.cloud.router(name, outside, *ips)
        self.cloud.attach(router, inside)
        self.cloud.schedule(router, self.node)
        return router

    def clear(self):
        while self.vms:
            self.vms.pop().destroy()
        self.cloud.clear()

    def read(self):
        """Return all that a mode can write except sysctls, which are never set back."""
        found = {item for item in state.read(self.node) if item.kind != "sysctl"}
        ports = (row["name"] for row in self.node.switch.db.select("Port", "name"))
        found |= {state.Item("port", name, "") for name in ports if not name.startswith("patch-")}
        block = None
        for line in self.node.frr.zebra_config().splitlines():
            block = (
                line
                if line.startswith(("vrf ", "interface "))
                else block
                if line.startswith(" ")
                else None
            )
            # No mode writes this block, but `write memory` does.
            if block and block != "vrf bgp-vrf":
                found.add(state.Item("zebra", block, line))
        return found

    def versions(self):
        """Return a value that changes with each write to a database of the node."""
        return self.node.switch.db.select("Port", "_version")

    def expect_nothing_to_do(self):
        def is_empty():
            # A question would make the daemon look again, and so hide a repair that it had missed.
            plan = self.agent.command("plan", "--no-daemon", check=False)
            return plan.stdout.endswith("No changes.\n")

        until("an empty plan", is_empty)

    def expect_findings(self, *expected):
        """Wait until `check` has just these to say, each a verdict, a check and a text."""

        def findings():
            checks = json.loads(self.agent.command("check", "--format=json", check=False).stdout)
            rows = ((row["verdict"], row["check"], row["text"]) for row in checks["checks"])
            return {" ".join(row) for row in rows if row[0] != "ok"}

        until_equal("the findings", findings, {*expected, *self.usual_findings})

    def status(self):
        return json.loads(self.agent.command("status", "--format=json", check=False).stdout)

    def expect_problem(self, text):
        """Wait until `status` and `check` both fail, and each has a problem with this text."""

        def in_status():
            result = self.agent.command("status", "--format=json", check=False)
            problems = json.loads(result.stdout or "{}").get("problems", [])
            return result.returncode == 1 and any(text in row["text"] for row in problems)

        until(f"status to report: {text}", in_status)
        self.expect_check_to_report(text)

    def expect_check_to_report(self, text):
        def in_check():
            result = self.agent.command("check", "--format=json", check=False)
            rows = json.loads(result.stdout)["checks"]
            found = any(row["verdict"] == "problem" and text in row["text"] for row in rows)
            return result.returncode == 1 and found

        until(f"check to report: {text}", in_check)

    def expect_ready(self):
        until("readiness", lambda: self.agent.command("status", check=False).returncode == 0)


class Laws:
    def test_check_finds_nothing_wrong(self, mode):
        mode.expect_service()
        mode.expect_findings()

    def test_status_shows_every_announced_address_as_advertised(self, mode):
        def unadvertised():
            node = json.loads(mode.agent.command("status", "--format=json", check=False).stdout)[
                "node"
            ]
            return node["addresses"]["announced"] - (node["bgp"] or {}).get("advertised", 0)

        until_equal("the addresses that are not advertised", unadvertised, 0)

    def test_a_second_plan_is_empty_and_a_restart_writes_nothing(self, mode):
        mode.expect_service()
        mode.expect_nothing_to_do()
        mode.agent.stop(signal.SIGKILL)
        good, versions = mode.read(), mode.versions()
        # Its removal shows that the new daemon has read its sources.
        [stale] = state.items(mode.stale_object)
        state.add(mode.node, [stale])
        with recorder.writes(mode.node) as writes:
            mode.agent.start()
            until_equal("the stale object to go", mode.read, good)
            mode.expect_service()
        assert [write.kind for write in writes] == [stale.kind], writes
        assert mode.versions() == versions

    @pytest.mark.parametrize("service", ["frr", "switch"])
    def test_a_restart_of_frr_or_ovs_vswitchd_is_repaired(self, mode, service):
        good = mode.read()
        getattr(mode.node, service).stop()
        getattr(mode.node, service).start()
        until_equal("the repair", mode.read, good)
        mode.expect_service()

    def test_the_last_network_takes_all_of_ours_with_it_and_nothing_of_the_operators(self, mode):
        node, table, vrf = mode.node, mode.vni or 10, f"vrf-{mode.vni}"
        before = mode.read()
        node.host.ip(
            "link add br-7 up type bridge",
            f"route add blackhole 198.18.99.0/24 table {table} proto static",
        )
        if mode.vni:
            node.frr.configure(f"router bgp 64999 vrf {vrf}", "neighbor 198.18.99.1 remote-as 1")
        operators = mode.read() - before
        assert len(operators) == 2 + bool(mode.vni)
        # The operator's neighbour needs its VRF and its instance.
        holders = (
            f"link {vrf} ",
            f"zebra vrf {vrf} vrf ",
            f"frr {vrf} router ",
            f"frr {vrf} bgp router-id ",
        )
        needed = {item for item in before if repr(item).startswith(holders)}
        try:
            mode.clear()
            until_equal("all of ours to go", mode.read, mode.idle | operators | needed)
        finally:
            node.host.ip("link del br-7", f"route del 198.18.99.0/24 table {table}")
            if mode.vni:
                node.frr.configure(f"router bgp 64999 vrf {vrf}", "no neighbor 198.18.99.1")
        mode.agent.stop()
        mode.agent.command("apply")
        assert mode.read() == mode.idle
