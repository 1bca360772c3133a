"""Concurrent clients, while leaders die and dependencies stop."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from observe import assert_all_active, at_8080, backends, rows
from scenarios import web
from world import NEAR, WEB_1, WEB_2, eventually

from cloud_api import NEUTRON, Refused

ADDRESSES = (WEB_1, WEB_2, NEAR)
PORTS = {"TCP": 80, "UDP": 53}


class Client:
    """Changes one load balancer at a time, as fast as it settles."""

    def __init__(self, tenant, seed):
        self.tenant, self.random = tenant, random.Random(seed)
        self.balancer_id, self.accepted = None, 0

    def some_members(self):
        return self.random.sample(ADDRESSES, self.random.randint(1, 3))

    def create(self):
        services = [
            self.tenant.service_of(p, port, *self.some_members(), monitored=self.coin())
            for p, port in PORTS.items()
        ]
        subnet = self.tenant.world.subnet_of(NEAR)["id"]
        body = self.tenant.balancer_of(None, *services, vip_subnet_id=subnet)
        self.balancer_id = self.tenant.submit("POST", "loadbalancers", body)["loadbalancer"]["id"]

    def coin(self):
        return self.random.random() < 0.6

    def change(self):
        own = f"loadbalancers/{self.balancer_id}"
        balancer = self.tenant.submit("GET", own)["loadbalancer"]
        listener = f"listeners/{self.random.choice(balancer['listeners'])['id']}"
        members = [self.tenant.member_of(address) for address in self.some_members()]
        calls = [
            ("DELETE", f"{own}?cascade=true"),
            ("PUT", own, {"loadbalancer": {"admin_state_up": self.coin()}}),
            ("PUT", listener, {"listener": {"admin_state_up": self.coin()}}),
        ]
        for pool in balancer["pools"]:
            calls.append(("PUT", f"pools/{pool['id']}/members", {"members": members}))
        if len(balancer["pools"]) == 2:
            calls.append(("DELETE", f"pools/{balancer['pools'][0]['id']}"))
        self.tenant.submit(*self.random.choice(calls))

    def run(self, finished):
        while not finished.wait(self.random.uniform(0.2, 1)):
            world = self.tenant.world
            status = world.provisioning_status(self.balancer_id) if self.balancer_id else "DELETED"
            assert status != "ERROR", self.balancer_id
            if status.startswith("PENDING"):
                continue
            try:
                self.create() if status == "DELETED" else self.change()
                self.accepted += 1
            except Refused as refused:
                # While Neutron is away, Octavia itself says that subnets do not exist.
                assert refused.status in (400, 404, 500, 503), refused


def assert_rows_match_octavia(world):
    tree = assert_all_active(world)
    expected = {}
    for lb in tree["loadbalancers"]:
        for listener in (x for x in tree["listeners"] if {"id": x["id"]} in lb["listeners"]):
            pool = listener["default_pool_id"]
            members = at_8080(*(m["address"] for m in tree["members"] if m["pool_id"] == pool))
            serves = members and lb["admin_state_up"] and listener["admin_state_up"]
            front = f"{lb['vip_address']}:{listener['protocol_port']}"
            expected[lb["id"], listener["protocol"].lower()] = {front: members} if serves else {}
    assert {key: backends(row) for key, row in rows(world).items()} == expected

    monitored = {pool["id"] for pool in tree["pools"] if pool.get("healthmonitor_id")}
    subnets = {m["subnet_id"] for m in tree["members"] if m["pool_id"] in monitored}
    names = [f"ovn-lb-vip-{lb['id']}" for lb in tree["loadbalancers"]]
    names += [f"ovn-lb-hm-{subnet}" for subnet in subnets]
    assert sorted(port["name"] for port in world.provider_ports()) == sorted(names)


def progress(clients):
    """Wait until the clients have had some more calls accepted."""
    goal = sum(client.accepted for client in clients) + 4

    def reached():
        assert sum(client.accepted for client in clients) >= goal, "the clients are stuck"

    eventually(reached)


def test_eight_clients_outlast_killed_leaders_and_outages(world, tenant, reconciler, request):
    seed = int(os.environ.get("SEED", "1"))
    print(f"SEED={seed}")
    dice = random.Random(seed)
    faults = ["leader"] * 5 + ["ovsdb-nb", "neutron-api", "octavia-driver-agent"]
    faults *= 4 if request.config.getoption("--full") else 1
    dice.shuffle(faults)
    reconciler.start()
    clients, finished = [Client(tenant, dice.random()) for _ in range(8)], threading.Event()
    with ThreadPoolExecutor(len(clients)) as threads:
        running = [threads.submit(client.run, finished) for client in clients]
        try:
            for fault in faults:
                progress(clients)
                time.sleep(dice.uniform(0, 1))
                if fault == "leader":
                    reconciler.kill(eventually(reconciler.leader))
                    reconciler.start()
                else:
                    with world.outage(fault):
                        time.sleep(dice.uniform(2, 5))
            progress(clients)
        finally:
            finished.set()
    for future in running:
        future.result()
    print("accepted calls:", [client.accepted for client in clients])
    assert all(client.accepted for client in clients)

    eventually(lambda: assert_all_active(world))
    # A port made for a request that then failed is only known to be stray after an hour.
    world.sql("update neutron.standardattributes set created_at = created_at - interval 2 hour")
    reconciler.run("apply")
    eventually(lambda: assert_rows_match_octavia(world))
    eventually(reconciler.nothing_to_do)


def test_delete_stays_pending_while_the_driver_agent_is_away(world, tenant, finish):
    lb, _, _ = web(tenant)
    with world.outage("octavia-driver-agent"):
        tenant.submit("DELETE", f"{lb.path}?cascade=true")

        def removed():
            assert world.get(f"{NEUTRON}/ports?id={lb.fields['vip_port_id']}") == []

        eventually(removed)
        assert world.provisioning_status(lb.id) == "PENDING_DELETE"
    finish()


@pytest.mark.full
def test_descriptors_and_threads_stay_flat_as_requests_add_up(world, tenant, reconciler):
    master = (world.state / "pid/octavia-api").read_text().split()[0]
    api = Path(f"/proc/{master}/task/{master}/children").read_text().split()[0]
    pids = api, reconciler.leader().process.pid
    _, _, pool = web(tenant)

    def usage_after(rounds):
        for _ in range(rounds):
            pool.member(NEAR).delete()
        return [len(os.listdir(f"/proc/{pid}/{what}")) for pid in pids for what in ("fd", "task")]

    warm, later = usage_after(10), usage_after(40)
    assert all(after < before + 15 for before, after in zip(warm, later, strict=True)), (
        warm,
        later,
    )
