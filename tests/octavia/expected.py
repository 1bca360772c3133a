"""What a client's model says of Octavia's objects and of OVN's rows, once all faults have ended.

Both web servers then pass their probes. NEAR's port is not bound, so OVN never probes it.
"""

import math
from collections import Counter

from churn import PORTS
from world import NEAR

REACH = {"main", "front", "back", "clients"}
TRANSPORTS = {"TCP": "tcp", "HTTPS": "tcp", "UDP": "udp"}


def worst(statuses):
    return next((bad for bad in ("ERROR", "DEGRADED") if bad in statuses), "ONLINE")


def status_of(pool, address):
    member = pool.members[address]
    if not (member.enabled and member.weight):
        return "DRAINING" if member.enabled else "OFFLINE"
    return ("ERROR" if address == NEAR else "ONLINE") if pool.delay else "NO_MONITOR"


def expected_objects(model):
    objects, listeners = {}, []

    def add(enabled, status, *key):
        objects[(model.id, *key)] = enabled, "ACTIVE", status if enabled else "OFFLINE"
        return objects[(model.id, *key)][2]

    for protocol in PORTS:
        listener, pool = model.listeners.get(protocol), model.pools.get(protocol)
        status = "ONLINE"
        if pool:
            shown = {
                add(m.enabled, status_of(pool, a), protocol, a) for a, m in pool.members.items()
            }
            if "ERROR" in shown:
                status = "DEGRADED" if "ONLINE" in shown else "ERROR"
            status = add(pool.enabled, status, protocol, "pool")
            if not (listener or pool.members):
                add(pool.enabled, "OFFLINE", protocol, "pool")
            if pool.delay:
                add(True, "ONLINE", protocol, "monitor")
        if listener:
            listeners.append(add(listener.enabled, worst([status]), protocol, "listener"))
    add(model.enabled, worst(listeners))
    return objects


def probed(pool):
    return [address for address, member in pool.members.items() if member.enabled and pool.delay]


def shares(model, protocol):
    """The entries that each address has in `vips`."""
    listener, pool = model.listeners.get(protocol), model.pools.get(protocol)
    if not (model.enabled and listener and listener.enabled and pool and pool.enabled):
        return {}
    able = {a: m for a, m in pool.members.items() if status_of(pool, a) in ("ONLINE", "NO_MONITOR")}
    chosen = {a: m for a, m in able.items() if not m.backup} or able
    divisor = math.gcd(*(member.weight for member in chosen.values()))
    return {address: member.weight // divisor for address, member in chosen.items()}


def expected_facts(model, mapping):
    """What `found_facts` must give for this load balancer."""
    facts = {}
    protocols = model.listeners.keys() | model.pools.keys()
    for transport in {TRANSPORTS[protocol] for protocol in protocols} or [""]:
        facts[model.id, transport, "attached"] = REACH
    for protocol in protocols:
        transport, port = TRANSPORTS[protocol], PORTS[protocol]
        pool, served = model.pools.get(protocol), shares(model, protocol)
        if served:
            facts[model.id, transport, f"{model.vip}:{port}"] = {
                "entries": Counter({f"{address}:8080": count for address, count in served.items()}),
                "attached": REACH,
                "hashes ports": pool.algorithm == "SOURCE_IP_PORT",
                "check": pool.delay and (str(pool.delay), {a: mapping(a) for a in served}),
            }
        for address in set(probed(pool) if pool else []) - served.keys():
            facts[model.id, transport, f"probes {address}:8080"] = mapping(address)
        if protocol in model.listeners and model.listeners[protocol].has_ranges:
            for side in ("inside", "outside"):
                facts[model.id, transport, f"{side} {model.vip}:{port}"] = "128.0.0.0/1"
    return facts
