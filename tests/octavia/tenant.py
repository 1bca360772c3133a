"""A tenant's calls to Octavia. Each returns when the load balancer has settled."""

import contextlib

from machine import SERVICE_PORT
from world import eventually

from cloud_api import OCTAVIA
from rig.wait import until

TIMERS = {"delay": 3, "timeout": 1, "max_retries": 1, "max_retries_down": 2}


def pool_of(protocol, **fields):
    return {"protocol": protocol, "lb_algorithm": "SOURCE_IP_PORT", **fields}


def monitor_of(protocol, **fields):
    return {"type": "TCP" if protocol in ("TCP", "HTTPS") else "UDP-CONNECT", **TIMERS, **fields}


class Tenant:
    """The recorder overrides `request` and `event` to look on."""

    def __init__(self, world):
        self.world = world

    def submit(self, method, path, body=None):
        """Without waiting."""
        return self.world.call(method, f"{OCTAVIA}/{path}", body)

    def request(self, balancer_id, method, path, body=None):
        reply = self.submit(method, path, body)
        self.settle(balancer_id or reply["loadbalancer"]["id"])
        return reply

    def event(self, text, action, *args, **fields):
        """Something that happens outside Octavia."""
        return action(*args, **fields)

    def settle(self, balancer_id):
        def settled():
            status = self.world.provisioning_status(balancer_id)
            assert not status.startswith("PENDING"), f"{balancer_id} is {status}"
            return status

        assert eventually(settled) != "ERROR", f"{balancer_id} is in ERROR"
        # The replaced provider reports ACTIVE with each change of health, even in mid-request.
        # It can also leave a child pending for good, so this wait is short.
        if (self.world.state / "provider-name").read_text().strip() == "replaced":
            with contextlib.suppress(TimeoutError):
                until("its children", lambda: not self.has_pending_child(balancer_id), 10, 0.3)

    def has_pending_child(self, balancer_id):
        urls = (
            f"{OCTAVIA}/{kind}?loadbalancer_id={balancer_id}" for kind in ("pools", "listeners")
        )
        children = (child for url in urls for child in self.world.get(url))
        return any(child["provisioning_status"].startswith("PENDING") for child in children)

    def member_of(self, address, port=SERVICE_PORT, **fields):
        subnet = self.world.subnet_of(address)["id"]
        member = {"address": address, "protocol_port": port, "subnet_id": subnet, **fields}
        return {key: value for key, value in member.items() if value is not None}

    def service_of(self, protocol, port, *members, monitored=False, **pool):
        """A listener with its pool, for a single-call create. A member may be just an address."""
        members = [self.member_of(m) if isinstance(m, str) else m for m in members]
        pool = pool_of(protocol, name=f"{protocol}-{port}", members=members, **pool)
        if monitored:
            pool["healthmonitor"] = monitor_of(protocol)
        return {"protocol": protocol, "protocol_port": port, "default_pool": pool}

    def balancer_of(self, vip, *services, more=(), provider="ovn", **fields):
        fields.update(provider=provider, project_id=self.world.project)
        if vip:
            fields.update(vip_address=vip, vip_subnet_id=self.world.subnet_of(vip)["id"])
        if more:
            fields["additional_vips"] = self.world.fixed_ips(*more)
        if services:
            fields["listeners"] = list(services)
        return {"loadbalancer": fields}

    def balancer(self, vip, *services, **fields):
        body = self.balancer_of(vip, *services, **fields)
        created = self.request(None, "POST", "loadbalancers", body)["loadbalancer"]
        return Balancer(self, created["id"], "loadbalancers", created)


class Item:
    def __init__(self, tenant, balancer_id, collection, fields):
        self.tenant, self.balancer_id, self.fields = tenant, balancer_id, fields
        self.id = fields["id"]
        self.path = f"{collection}/{self.id}"
        self.kind = collection.rsplit("/", 1)[-1].removesuffix("s")

    def send(self, method, path, body=None):
        return self.tenant.request(self.balancer_id, method, path, body)

    def add(self, cls, collection, kind, fields):
        created = self.send("POST", collection, {kind: fields})[kind]
        return cls(self.tenant, self.balancer_id, collection, created)

    def read(self):
        return self.tenant.world.get(f"{OCTAVIA}/{self.path}")

    def update(self, **fields):
        self.send("PUT", self.path, {self.kind: fields})

    def disable_and_enable(self):
        self.update(admin_state_up=False)
        self.update(admin_state_up=True)

    def delete(self):
        self.send("DELETE", self.path)


class Pool(Item):
    def member(self, address, port=SERVICE_PORT, **fields):
        member = self.tenant.member_of(address, port, **fields)
        return self.add(Item, f"{self.path}/members", "member", member)

    def members(self):
        """By address."""
        collection = f"{self.path}/members"
        found = self.tenant.world.get(f"{OCTAVIA}/{collection}")
        return {m["address"]: Item(self.tenant, self.balancer_id, collection, m) for m in found}

    def replace_members(self, *members):
        self.send("PUT", f"{self.path}/members", {"members": members})

    def monitor(self, **fields):
        monitor = monitor_of(self.fields["protocol"], pool_id=self.id, **fields)
        return self.add(Item, "healthmonitors", "healthmonitor", monitor)


class Balancer(Item):
    def listener(self, protocol, port, **fields):
        fields.update(loadbalancer_id=self.id, protocol=protocol, protocol_port=port)
        return self.add(Item, "listeners", "listener", fields)

    def pool(self, protocol, listener=None, **fields):
        parent = {"listener_id": listener.id} if listener else {"loadbalancer_id": self.id}
        return self.add(Pool, "pools", "pool", pool_of(protocol, **parent, **fields))

    def nested(self, port):
        """The listener on `port` and its pool, from a single-call create."""
        listener = next(x for x in self.fields["listeners"] if x["protocol_port"] == port)
        pool = next(x for x in self.fields["pools"] if x["id"] == listener["default_pool_id"])
        return (
            Item(self.tenant, self.id, "listeners", listener),
            Pool(self.tenant, self.id, "pools", pool),
        )

    def cascade(self):
        self.send("DELETE", f"{self.path}?cascade=true")
