"""Removals that would cost the operator a route, or a customer an address."""

import pytest

from rig.ovsdb import Database

from .site import DRIVERS

# Each is what the plan names, how the operator makes it, and how it is taken away.
DEPENDENTS = [
    (
        "route 10.20.0.0/16 dev br-ex.110",
        "route add 10.20.0.0/16 nexthop dev br-ex nexthop dev br-ex.110",
        "route del 10.20.0.0/16",
    ),
    (
        "route 2001:db8:20::/64 table 77 via fe80::2 dev br-ex.111",
        "route add 2001:db8:20::/64 table 77"
        " nexthop via fe80::1 dev br-ex nexthop via fe80::2 dev br-ex.111",
        "route del 2001:db8:20::/64 table 77",
    ),
    (
        "route 10.21.0.0/16 dev br-ex.112",
        "route add 10.21.0.0/16 dev br-ex.112",
        "route del 10.21.0.0/16",
    ),
    ("nexthop id 9000 dev br-ex.113", "nexthop add id 9000 dev br-ex.113", "nexthop del id 9000"),
    ("link upper dev br-ex.114", "link add upper link br-ex.114 type macvlan", "link del upper"),
]


def test_an_unneeded_vlan_device_stays_while_something_of_the_operators_uses_it(site):
    agent, host = site.agent("sb"), site.node.host
    agent.command("apply")
    for tag, (_, make, _) in enumerate(DEPENDENTS, 110):
        host.ip(
            f"link add br-ex.{tag} up link br-ex type vlan id {tag}",
            f"address add 169.254.1.{tag}/32 dev br-ex.{tag}",
            make,
        )
    try:
        plan = agent.command("apply").stdout
        assert "No changes." in plan
        assert [name for name, *_ in DEPENDENTS if f"{name} would go with it" not in plan] == []
    finally:
        # Each of these fails if its object has gone.
        host.ip(*(remove for *_, remove in DEPENDENTS))
        agent.command("apply")
    assert "br-ex.11" not in host.ip("link show")


@pytest.mark.full
@pytest.mark.parametrize("driver", DRIVERS)
def test_an_old_backup_costs_newer_vms_no_ping(site, driver):
    lab, cloud, agent = site.lab, site.cloud, site.agent(driver)
    live, server = getattr(lab.central, driver), lab.add_host(f"old-{driver}")
    backup = Database(server, live.name, live.file, server.directory / "db.sock")
    newer = ("203.0.113.41", "203.0.113.42")
    vms = [lab.boot(cloud.port(f"newer {ip}", site.public, ip), site.node) for ip in newer]
    try:
        lab.central.settle()
        with agent:
            site.reach(*newer)
        result = agent.command("apply", f"--{driver}", backup.remote, check=False)
        assert result.returncode == 1, result
        assert "No changes." in result.stdout
        assert all(vm.port.id in result.stdout for vm in vms)
        site.reach(*newer)
    finally:
        for vm in vms:
            vm.destroy()
            cloud.delete_port(vm.port)
        lab.central.settle()
    agent.command("apply")
    site.expect_service()
