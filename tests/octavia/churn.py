"""Tenants that change load balancers at random, and write down what Octavia accepted."""

import random
from dataclasses import dataclass, field
from functools import partial

from tenant import monitor_of, pool_of
from world import NEAR, WEB_1, WEB_2

from cloud_api import OCTAVIA, Refused

ADDRESSES = (WEB_1, WEB_2, NEAR)
# HTTPS gives a load balancer a second pool in its TCP row.
PORTS = {"TCP": 80, "UDP": 53, "HTTPS": 443}
RANGES = ["0.0.0.0/1"]


@dataclass
class Listener:
    enabled: bool = True
    has_ranges: bool = False


@dataclass
class Member:
    enabled: bool = True
    weight: int = 1
    backup: bool = False


@dataclass
class Pool:
    # By address.
    members: dict = field(default_factory=dict)
    # The monitor's, if there is one.
    delay: int | None = None
    algorithm: str = "SOURCE_IP_PORT"
    enabled: bool = True


@dataclass
class Model:
    """A load balancer. Each protocol has at most one listener and one pool, which are linked."""

    id: str
    vip: str
    listeners: dict
    pools: dict
    enabled: bool = True


class Client:
    """Changes one load balancer at a time, as fast as it settles."""

    def __init__(self, tenant):
        self.tenant, self.dice = tenant, None
        self.model, self.made, self.accepted, self.refused = None, [], [], []

    def run(self, seed, finished):
        self.dice, pauses = random.Random(seed), random.Random(seed)
        while not finished.wait(pauses.uniform(0.3, 1.5)):
            settled = "ACTIVE" if self.model else "DELETED"
            if self.made and self.tenant.world.provisioning_status(self.made[-1]) != settled:
                continue
            call = self.dice.choice(list(self.calls()))
            try:
                call()
                self.accepted.append(call.func.__name__)
            except Refused as refused:
                # While Neutron is away, Octavia itself says that subnets do not exist.
                assert refused.status in (400, 404, 500, 503), f"VIOLATION: {refused}"
                self.refused.append(f"{call.func.__name__} {refused.status}")

    def calls(self):
        model = self.model
        if not model:
            yield partial(self.create)
            return
        yield partial(self.cascade)
        yield partial(self.switch, model, "loadbalancer")
        for protocol in PORTS:
            if listener := model.listeners.get(protocol):
                yield partial(self.switch, listener, "listener", protocol)
                yield partial(self.delete, "listener", protocol)
                yield partial(self.ranges, protocol)
            else:
                yield partial(self.add_listener, protocol)
            if pool := model.pools.get(protocol):
                yield partial(self.switch, pool, "pool", protocol)
                yield partial(self.delete, "pool", protocol)
                for call in (self.algorithm, self.batch, self.member, self.member, self.monitor):
                    yield partial(call, protocol)
            else:
                yield partial(self.add_pool, protocol)

    def find(self, kind, protocol):
        found = self.tenant.world.get(f"{OCTAVIA}/{kind}s?loadbalancer_id={self.model.id}")
        [one] = [item for item in found if item["protocol"] == protocol]
        return one

    def path(self, kind, protocol=None):
        return f"{kind}s/{self.find(kind, protocol)['id'] if protocol else self.model.id}"

    def some_members(self):
        chosen = self.dice.sample(ADDRESSES, self.dice.randint(1, 3))
        return {address: self.some_member() for address in chosen}

    def some_member(self):
        dice = self.dice
        return Member(dice.random() < 0.8, dice.choice([0, 1, 1, 1, 3]), dice.random() < 0.2)

    def fields(self, member):
        return {"admin_state_up": member.enabled, "weight": member.weight, "backup": member.backup}

    def bodies(self, members):
        return [self.tenant.member_of(a, **self.fields(member)) for a, member in members.items()]

    def create(self):
        pools = {p: Pool(self.some_members(), self.dice.choice([None, 3, 4])) for p in PORTS}
        services = [self.tenant.service_of(p, port) for p, port in PORTS.items()]
        for service, (protocol, pool) in zip(services, pools.items(), strict=True):
            service["default_pool"]["members"] = self.bodies(pool.members)
            if pool.delay:
                service["default_pool"]["healthmonitor"] = monitor_of(protocol, delay=pool.delay)
        subnet = self.tenant.world.subnet_of(NEAR)["id"]
        provider = self.dice.choice(["ovn", "ovn-reconciler"])
        body = self.tenant.balancer_of(None, *services, vip_subnet_id=subnet, provider=provider)
        made = self.tenant.submit("POST", "loadbalancers", body)["loadbalancer"]
        self.model = Model(made["id"], made["vip_address"], {p: Listener() for p in PORTS}, pools)
        self.made.append(made["id"])

    def cascade(self):
        self.tenant.submit("DELETE", f"{self.path('loadbalancer')}?cascade=true")
        self.model = None

    def switch(self, item, kind, protocol=None):
        body = {kind: {"admin_state_up": not item.enabled}}
        self.tenant.submit("PUT", self.path(kind, protocol), body)
        item.enabled = not item.enabled

    def delete(self, kind, protocol):
        self.tenant.submit("DELETE", self.path(kind, protocol))
        del getattr(self.model, f"{kind}s")[protocol]

    def add_listener(self, protocol):
        fields = {"loadbalancer_id": self.model.id, "protocol": protocol}
        if protocol in self.model.pools:
            fields["default_pool_id"] = self.find("pool", protocol)["id"]
        fields["protocol_port"] = PORTS[protocol]
        self.tenant.submit("POST", "listeners", {"listener": fields})
        self.model.listeners[protocol] = Listener()

    def add_pool(self, protocol):
        parent = {"loadbalancer_id": self.model.id}
        if protocol in self.model.listeners:
            parent = {"listener_id": self.find("listener", protocol)["id"]}
        self.tenant.submit("POST", "pools", {"pool": pool_of(protocol, **parent)})
        self.model.pools[protocol] = Pool()

    def ranges(self, protocol):
        listener = self.model.listeners[protocol]
        body = {"listener": {"allowed_cidrs": [] if listener.has_ranges else RANGES}}
        self.tenant.submit("PUT", self.path("listener", protocol), body)
        listener.has_ranges = not listener.has_ranges

    def algorithm(self, protocol):
        pool = self.model.pools[protocol]
        [other] = {"SOURCE_IP", "SOURCE_IP_PORT"} - {pool.algorithm}
        self.tenant.submit("PUT", self.path("pool", protocol), {"pool": {"lb_algorithm": other}})
        pool.algorithm = other

    def batch(self, protocol):
        members = self.some_members()
        path = f"{self.path('pool', protocol)}/members"
        self.tenant.submit("PUT", path, {"members": self.bodies(members)})
        self.model.pools[protocol].members = members

    def member(self, protocol):
        """Add one, delete it or change it."""
        members, address = self.model.pools[protocol].members, self.dice.choice(ADDRESSES)
        path, coin = f"{self.path('pool', protocol)}/members", self.dice.random() < 0.5
        new = self.some_member()
        if address not in members:
            self.tenant.submit("POST", path, {"member": self.bodies({address: new})[0]})
            members[address] = new
            return
        [found] = [m for m in self.tenant.world.get(f"{OCTAVIA}/{path}") if m["address"] == address]
        if coin:
            self.tenant.submit("DELETE", f"{path}/{found['id']}")
            del members[address]
        else:
            self.tenant.submit("PUT", f"{path}/{found['id']}", {"member": self.fields(new)})
            members[address] = new

    def monitor(self, protocol):
        """Add it, delete it or change its delay."""
        pool, found = self.model.pools[protocol], self.find("pool", protocol)
        path, delay = f"healthmonitors/{found.get('healthmonitor_id')}", self.dice.randint(3, 6)
        if not pool.delay:
            fields = monitor_of(protocol, pool_id=found["id"], delay=delay)
            self.tenant.submit("POST", "healthmonitors", {"healthmonitor": fields})
        elif self.dice.random() < 0.5:
            self.tenant.submit("PUT", path, {"healthmonitor": {"delay": delay}})
        else:
            self.tenant.submit("DELETE", path)
            delay = None
        pool.delay = delay
