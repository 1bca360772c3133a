"""Compares Octavia, Neutron and OVN with the clients' models. It never asks the program."""

import json
import re
import subprocess
import uuid
from collections import Counter

from churn import Listener, Member, Model, Pool
from expected import expected_facts, expected_objects, probed
from observe import TABLES, assemble, port_groups
from scenarios import VIP, web
from world import WEB_1, WEB_2

from cloud_api import NEUTRON, OCTAVIA, plain

DROP = re.compile(r"ip4.dst == \{(.*)} && (tcp|udp).dst == \{0, (.*)} && ip4.src == \{(.*)}$")


def listed(program, *tables):
    words = [word for table in tables for word in ("--", "list", table)]
    output = subprocess.check_output([program, "--timeout=60", "--format=json", *words], text=True)
    return [
        [dict(zip(table["headings"], map(plain, row), strict=True)) for row in table["data"]]
        for table in map(json.loads, output.splitlines())
    ]


def require_equal(what, found, expected):
    keys = sorted(found.keys() | expected.keys())
    wrong = [key for key in keys if found.get(key) != expected.get(key)]
    lines = [f"\n  {key}: {found.get(key)}, and not {expected.get(key)}" for key in wrong]
    assert not wrong, f"VIOLATION: {what}" + "".join(lines)


def found_objects(tree):
    def place(item):
        return item["loadbalancers"][0]["id"], item["protocol"]

    pools = {pool["id"]: place(pool) for pool in tree["pools"]}
    keyed = [
        *(((item["id"],), item) for item in tree["loadbalancers"]),
        *(((*place(item), "listener"), item) for item in tree["listeners"]),
        *(((*place(item), "pool"), item) for item in tree["pools"]),
        *(((*pools[item["pool_id"]], item["address"]), item) for item in tree["members"]),
        *(((*pools[item["pools"][0]["id"]], "monitor"), item) for item in tree["healthmonitors"]),
    ]
    assert len(dict(keyed)) == len(keyed), "VIOLATION: a deleted object is beside its successor"
    fields = "admin_state_up", "provisioning_status", "operating_status"
    return {key: tuple(item[field] for field in fields) for key, item in keyed}


def found_facts(rows, groups):
    """Where connections go, what is probed and who is kept out, by load balancer and protocol."""
    facts = {}
    for (name, transport), row in rows.items():
        balancer, role, mappings = name[:36], name[36:], row["ip_port_mappings"]
        lists = {front: value.split(",") for front, value in row["vips"].items() if value}
        if role in ("", "-probes", "-draining"):
            usual = {"": row["attached"], "-probes": set(), "-draining": {"main"}}[role]
            assert row["attached"] == usual, f"VIOLATION: {name} is on {row['attached']}"
            assert (balancer, transport) in rows, f"VIOLATION: {name} is left over"
        if not role:
            facts[balancer, transport, "attached"] = row["attached"]
        for front, entries in lists.items():
            check = row["checks"].get(front)
            mapped = {a: mappings.get(a) for a in (entry.split(":")[0] for entry in entries)}
            if role == "-probes":
                facts |= {
                    (balancer, transport, f"probes {a}:8080"): check and m
                    for a, m in mapped.items()
                }
            elif role != "-draining":
                assert (balancer, transport, front) not in facts, (
                    f"VIOLATION: {front} is there twice"
                )
                facts[balancer, transport, front] = {
                    "entries": Counter(entries),
                    "attached": row["attached"],
                    "hashes ports": "tp_src" in row["selection_fields"],
                    "check": check and (check[0]["interval"], mapped),
                }
    for name, (ports, matches) in groups.items():
        balancer, _, side = name.removeprefix("ovn_reconciler_").rpartition("_")
        assert ports and matches, f"VIOLATION: {name} is empty"
        for match in matches:
            vip, transport, numbers, denied = DROP.search(match).groups()
            for port in numbers.split(", "):
                facts[balancer.replace("_", "-"), transport, f"{side} {vip}:{port}"] = denied
    return facts


class Checker:
    """Sets up what nothing may touch: Neutron's row, a look-alike and a load balancer at rest."""

    def __init__(self, tenant, clients):
        self.world, self.clients = tenant.world, clients
        world, alike = self.world, str(uuid.uuid4())
        world.forward(world.floating_ip("203.0.113.70"), world.web_1.port)
        switch = f"neutron-{world.networks['front']['id']}"
        words = f"lb-add {alike} 10.0.1.9:80 {WEB_1}:8080 -- ls-lb-add {switch} {alike}"
        subprocess.check_call(["ovn-nbctl", *words.split()])
        pool = Pool({WEB_1: Member(), WEB_2: Member()})
        self.steady = Model(web(tenant)[0].id, VIP, {"TCP": Listener()}, {"TCP": pool})
        self.untouched = self.rows()
        self.mentions = self.count_mentions()
        self.other_ports = {port["id"]: port for port in self.ports()}

    def rows(self):
        return assemble(*listed("ovn-nbctl", *TABLES))

    def ports(self):
        fields = ("id", "name", "device_owner", "device_id", "fixed_ips")
        return self.world.get(f"{NEUTRON}/ports?fields={'&fields='.join(fields)}")

    def count_mentions(self):
        """The database's file shows a write even if it was undone. Compaction only shortens it."""
        log = (self.world.state / "central/nb.db").read_text()
        return {key: log.count(row["_uuid"]) for key, row in self.untouched.items()}

    def nothing_else_was_touched(self):
        before, self.mentions = self.mentions, self.count_mentions()
        written = [key for key, count in self.mentions.items() if count > before[key]]
        assert not written, f"VIOLATION: rows that were right or foreign were written: {written}"
        rows, ports = self.rows(), {port["id"]: port for port in self.ports()}
        require_equal("other rows", {key: rows.get(key) for key in self.untouched}, self.untouched)
        require_equal("other ports", {i: ports.get(i) for i in self.other_ports}, self.other_ports)

    def nothing_is_pending(self):
        listed = self.world.get(f"{OCTAVIA}/loadbalancers")
        found = {lb["id"]: lb["provisioning_status"] for lb in listed}
        require_equal("load balancers", found, {model.id: "ACTIVE" for model in self.models()})

    def models(self):
        return [self.steady, *(client.model for client in self.clients if client.model)]

    def all_is_as_modelled(self, swept=False):
        """A port whose creation was never acknowledged may stay until an audit has `swept`."""
        models, ports = self.models(), self.ports()
        objects = {k: v for model in models for k, v in expected_objects(model).items()}
        require_equal("Octavia's objects", found_objects(self.world.tree()), objects)

        owners = {ip["ip_address"]: port for port in ports for ip in port["fixed_ips"]}
        foreign = {key for key in self.untouched if key[0] != self.steady.id}
        rows = {key: row for key, row in self.rows().items() if key not in foreign}
        mappings = (m for row in rows.values() for m in row["ip_port_mappings"].values())
        in_use = {mapping.rpartition(":")[2] for mapping in mappings}
        sources = {owners[address]["name"]: address for address in in_use & owners.keys()}

        def source_name(address):
            return f"ovn-lb-hm-{self.world.subnet_of(address)['id']}"

        def mapping(address):
            return f"{owners[address]['id']}:{sources.get(source_name(address))}"

        facts = {k: v for model in models for k, v in expected_facts(model, mapping).items()}
        require_equal("rows", found_facts(rows, port_groups(self.world)), facts)

        needed = {f"ovn-lb-vip-{model.id}" for model in models}
        needed |= {source_name(a) for m in models for p in m.pools.values() for a in probed(p)}
        known = needed | {f"ovn-lb-vip-{made}" for client in self.clients for made in client.made}
        names = [port["name"] for port in ports if port["name"].startswith("ovn-lb-")]
        counts = {
            name: names.count(name) if swept else 1 for name in names if swept or name in known
        }
        require_equal("ports", counts, dict.fromkeys(needed, 1))
