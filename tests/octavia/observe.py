"""Load balancers as OVN and Octavia hold them, in a shape that is easy to assert on."""

import json

from world import eventually

from cloud_api import as_list, plain

TABLES = ("Load_Balancer", "Load_Balancer_Health_Check", "Logical_Switch", "Logical_Router")
# The names of the rows to which no client connects end in these.
HIDDEN = ("-probes", "-draining")
JSON_KEYS = ("ls_refs", "neutron:member_status", "octavia:healthmonitors")


def rows(world, name=None):
    """The rows that serve."""
    found = all_rows(world).items()
    return {k: row for k, row in found if name in (None, k[0]) and not k[0].endswith(HIDDEN)}


def all_rows(world):
    results = world.transact("nb", *({"op": "select", "table": t, "where": []} for t in TABLES))
    tables = (
        [{column: plain(value) for column, value in row.items()} for row in result["rows"]]
        for result in results
    )
    return assemble(*tables)


def port_groups(world):
    """Ours, by name, each with its ports and the matches of its ACLs."""
    acls = {acl["_uuid"]: acl["match"] for acl in world.rows("nb", "ACL")}
    return {
        group["name"]: (set(as_list(group["ports"])), {acls[a] for a in as_list(group["acls"])})
        for group in world.rows("nb", "Port_Group")
        if group["name"].startswith("ovn_reconciler_")
    }


def assemble(balancers, checks, switches, routers):
    """Rows by (name, protocol), with their checks and the names of what they are attached to."""
    found = {}
    for row in balancers:
        key = row["name"], row["protocol"] or ""
        assert key not in found, f"two rows for {key}"
        ids = row["external_ids"]
        ids.update({k: json.loads(ids[k]) for k in JSON_KEYS if k in ids})
        row["selection_fields"] = set(as_list(row["selection_fields"]))
        own = [check for check in checks if check["_uuid"] in as_list(row["health_check"])]
        row["checks"] = {c["vip"]: (c["options"], c["external_ids"]) for c in own}
        row["health_check"] = {check["_uuid"] for check in own}
        row["attached"] = {
            x["external_ids"].get("neutron:router_name")
            or x["external_ids"]["neutron:network_name"]
            for x in switches + routers
            if row["_uuid"] in as_list(x["load_balancer"])
        }
        found[key] = row
    return found


def destroy(world, *balancers):
    names = (lb.id + role for lb in balancers for role in ("", "-by-source", *HIDDEN))
    where = ([["name", "==", name]] for name in names)
    world.transact("nb", *({"op": "delete", "table": "Load_Balancer", "where": w} for w in where))


def without(found, *columns):
    return {key: {c: v for c, v in row.items() if c not in columns} for key, row in found.items()}


def row_of(balancer, protocol="tcp"):
    found = rows(balancer.tenant.world, balancer.id)
    assert (balancer.id, protocol) in found, found
    return found[balancer.id, protocol]


def backends(row):
    """By each key that leads to any."""
    return {front: set(value.split(",")) for front, value in row["vips"].items() if value}


def await_backends(balancer, expected):
    """A monitored member is listed only once it has passed a probe."""

    def listed():
        assert backends(row_of(balancer)) == expected

    eventually(listed)


def at_8080(*addresses):
    return {f"[{a}]:8080" if ":" in a else f"{a}:8080" for a in addresses}


def assert_all_active(world, balancer_id=None):
    tree = world.tree(balancer_id)
    others = {
        (kind, item["id"]): item["provisioning_status"]
        for kind, items in tree.items()
        for item in items
        if item["provisioning_status"] != "ACTIVE"
    }
    assert not others
    return tree


def assert_operating(expected):
    found = {item.path: item.read()["operating_status"] for item in expected}
    assert found == {item.path: status for item, status in expected.items()}


def assert_nothing_left(world):
    assert not any(world.tree().values())
    assert (all_rows(world), port_groups(world)) == ({}, {})
    assert world.provider_ports() == []
