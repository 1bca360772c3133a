"""What is on a node, read with the system's own tools, as a set of lines that can be replayed."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .leaf import NODE_AS
from .node import Node

# The kernel and FRR make the routes of these protocols for themselves.
DERIVED_PROTOCOLS = {"2", "186"}
ROUTE_TYPES = {"1": "", "6": " type blackhole", "7": " type unreachable"}
# Objects can be added in this order.
IP_KINDS = ("link", "address", "neighbour", "route", "rule")
# Each IP version has this default prefix and this length of an address.
FAMILIES = {4: ("0.0.0.0/0", 32), 6: ("::/0", 128)}
PROXY_SYSCTLS = {"net/ipv4/conf": "proxy_arp", "net/ipv6/conf": "proxy_ndp"}
#: The subject of FRR's statements that belong to no VRF.
POLICY = "-"
#: The address that bgp-nic has while routes announce.
LINK_LOCAL = "169.254.255.1/32"


class Item(NamedTuple):
    """One object. For the kinds of `ip`, `detail` is in the words of `ip KIND add`.

    The other kinds are `flow BRIDGE FLOW`, `sysctl PATH VALUE`, `table NUMBER NAME` and
    `frr VRF [FAMILY /] STATEMENT`. Route maps and prefix lists are `frr - [ENTRY /] STATEMENT`.
    """

    kind: str
    subject: str
    detail: str

    def __repr__(self) -> str:
        return " ".join(self)


def items(text: str) -> set[Item]:
    """Parse one item from each line that is not empty or a comment."""
    lines = (line.strip() for line in text.splitlines())
    return {Item(*line.split(" ", 2)) for line in lines if line and not line.startswith("#")}


def render(state: Iterable[Item]) -> str:
    return "".join(f"{item}\n" for item in sorted(state))


def announcement(prefix: str, form: str, table: int = 10) -> Item:
    """Return what announces a host, in the `form` that `announce_with` names."""
    if form == "address":
        return Item("address", prefix, "dev bgp-nic scope 0")
    scope = "" if ":" in prefix else " scope 253"
    return Item("route", prefix, f"dev bgp-nic table {table} proto 3 metric 16777216{scope}")


def announcements(state: Iterable[Item]) -> set[Item]:
    """Return the addresses of hosts on bgp-nic, and the routes to hosts through it."""
    return {
        item
        for item in state
        if item.subject.endswith("/128" if ":" in item.subject else "/32")
        and item.detail.startswith("dev bgp-nic ")
        and item.subject != LINK_LOCAL
    }


def read(node: Node) -> set[Item]:
    return {*_kernel(node), *_files(node), *_flows(node), *_frr(node)}


def _words(row: dict[str, Any], **names: str) -> str:
    """Return `word value` for each of the JSON keys that the row has."""
    return " ".join(f"{word} {row[key]}" for word, key in names.items() if key in row)


def _kernel(node: Node) -> Iterator[Item]:
    # Without a family, `ip` shows both, except that it shows only the rules of IPv4.
    shows = ("address", "route show table all", "neighbour", "neighbour show proxy", "rule")
    options = ("-Numeric", "-details", "-json")
    output = node.host.ip(*shows, options=options) + node.host.ip("rule", options=("-6", *options))
    devices, routes, neighbours, proxies, *rules = map(json.loads, output.splitlines())
    yield from map(_link, devices)
    for device in devices:
        for address in device.get("addr_info", []):
            if "local" in address and not address["local"].startswith("fe80:"):
                prefix = f"{address['local']}/{address['prefixlen']}"
                yield Item("address", prefix, f"dev {device['ifname']} scope {address['scope']}")
    for version, rows in zip((4, 6), rules, strict=True):
        # The kernel adds the l3mdev rule with the first VRF and never removes it.
        yield from (_rule(rule, version) for rule in rows if "l3mdev" not in rule)
    yield from (_route(route) for route in routes if route["protocol"] not in DERIVED_PROTOCOLS)
    for neighbour in neighbours:
        if "PERMANENT" in neighbour["state"]:
            words = _words(neighbour, dev="dev", lladdr="lladdr")
            yield Item("neighbour", neighbour["dst"], f"{words} nud permanent")
    for proxy in proxies:
        yield Item("neighbour", proxy["dst"], f"dev {proxy['dev']} proxy")


def _rule(rule: dict[str, Any], version: int) -> Item:
    anywhere, length = FAMILIES[version]
    to = f"{rule['dst']}/{rule.get('dstlen', length)}" if "dst" in rule else anywhere
    source = "" if rule["src"] == "all" else f"from {rule['src']}/{rule.get('srclen', length)} "
    words = _words(rule, pref="priority", iif="iif", fwmark="fwmark", table="table")
    return Item("rule", to, source + words)


def _route(route: dict[str, Any]) -> Item:
    # Every IPv6 route has a router preference, and no IPv4 route has one.
    anywhere, length = FAMILIES[6 if "pref" in route else 4]
    to = route["dst"].replace("default", anywhere)
    words = _words(
        route, via="gateway", dev="dev", table="table", proto="protocol", metric="metric"
    )
    scope = f" scope {route['scope']}" if route["scope"] != "0" else ""
    kind = ROUTE_TYPES.get(route["type"], f" type {route['type']}")
    return Item("route", to if "/" in to else f"{to}/{length}", words + scope + kind)


def _link(link: dict[str, Any]) -> Item:
    info = link.get("linkinfo", {})
    words = [
        "up" if "UP" in link["flags"] else "down",
        _words(link, link="link", master="master"),
        _words(info, type="info_kind"),
        _words(info.get("info_data", {}), id="id", table="table"),
    ]
    return Item("link", link["ifname"], " ".join(filter(None, words)))


def proxy_sysctls() -> list[str]:
    """Return the proxy ARP and NDP sysctls of each device. Call it inside a host."""
    return [
        f"{folder}/{device}/{name}"
        for folder, name in PROXY_SYSCTLS.items()
        for device in os.listdir(f"/proc/sys/{folder}")
    ]


def _proxy_values() -> dict[str, str]:
    values = {}
    for key in proxy_sysctls():
        # Its device may be going.
        with contextlib.suppress(FileNotFoundError), open(f"/proc/sys/{key}", "rb", 0) as file:
            values[key] = file.read(16).decode().strip()
    return values


def _files(node: Node) -> Iterator[Item]:
    for key, value in node.host.call(_proxy_values).items():
        if value != "0":
            yield Item("sysctl", key, value)
    tables = node.host.path("/etc/iproute2/rt_tables")
    for line in tables.read_text().splitlines() if tables.exists() else []:
        match line.split():
            case [number, name] if number.isdigit() and 0 < int(number) < 253:
                yield Item("table", number, name)


def _flows(node: Node) -> Iterator[Item]:
    for bridge in node.switch.bridges():
        if bridge != "br-int":
            yield from (Item("flow", bridge, flow) for flow in node.switch.flows(bridge))


def _frr(node: Node) -> Iterator[Item]:
    vrf, block = None, ""
    for line in node.frr.command("show running-config").splitlines():
        words = line.split()
        if line.startswith("router bgp"):
            vrf, block = words[4] if len(words) > 3 else "default", ""
            yield Item("frr", vrf, line)
        elif line.startswith(("route-map ", "ip prefix-list ", "ipv6 prefix-list ")):
            vrf, block = POLICY, f"{line} / "
            yield Item("frr", vrf, line)
        elif not line.startswith(" "):
            vrf = None
        elif words[0] == "address-family":
            block = f"{line.strip()} / "
        elif words[0] == "exit-address-family":
            block = ""
        elif vrf and words[0] != "!":
            yield Item("frr", vrf, block + line.strip())


def add(node: Node, state: Iterable[Item]) -> None:
    _change(node, set(state), adding=True)


def remove(node: Node, state: Iterable[Item]) -> None:
    _change(node, set(state), adding=False)


def _ip_command(item: Item, verb: str) -> str:
    detail, _, kind = item.detail.partition(" type ")
    if item.kind == "link":
        return (
            f"link add {item.subject} {item.detail}"
            if verb == "add"
            else f"link del {item.subject}"
        )
    if item.kind == "rule":
        return f"rule {verb} to {item.subject} {item.detail}"
    if item.kind == "neighbour" and detail.endswith(" proxy"):
        return f"neighbour {verb} proxy {item.subject} {detail.removesuffix(' proxy')}"
    if (item.kind, verb) == ("neighbour", "add"):
        # The kernel makes an entry of its own as soon as a packet needs one.
        verb = "replace"
    return f"{item.kind} {verb} {kind} {item.subject} {detail}"


def _change(node: Node, state: set[Item], *, adding: bool) -> None:
    def of(kind: str) -> list[Item]:
        return sorted(item for item in state if item.kind == kind)

    if not adding:
        for item in of("sysctl"):
            node.host.sysctl(item.subject, "0")
    # A route needs the route to its next hop, and a device needs its master.
    ordered = sorted(
        (item for kind in IP_KINDS for item in of(kind)),
        key=lambda i: (IP_KINDS.index(i.kind), "via " in i.detail or "master " in i.detail),
        reverse=not adding,
    )
    for version in ("-4", "-6") if adding else ("-6", "-4"):
        mine = [item for item in ordered if (":" in item.subject) == (version == "-6")]
        if mine:
            verb = "add" if adding else "del"
            node.host.ip(*(_ip_command(item, verb) for item in mine), options=(version,))
    if adding:
        for item in of("sysctl"):
            node.host.sysctl(item.subject, item.detail)
    for bridge in {item.subject for item in of("flow")}:
        flows = [item.detail for item in of("flow") if item.subject == bridge]
        lines = [f"add {flow}" if adding else _flow_deletion(flow) for flow in flows]
        node.host.run("ovs-ofctl", "add-flows", bridge, "-", stdin="\n".join(lines))
    # Entering a route map's entry to remove a line would make the entry again.
    for item in sorted(of("frr"), key=lambda item: not adding and " / " not in item.detail):
        *blocks, statement = item.detail.split(" / ")
        if item.subject != POLICY:
            blocks.insert(
                0, f"router bgp {NODE_AS} vrf {item.subject}".removesuffix(" vrf default")
            )
        negated = statement[3:] if statement.startswith("no ") else f"no {statement}"
        node.frr.configure(*blocks, statement if adding else negated)


def _flow_deletion(flow: str) -> str:
    fields = flow.partition(" actions=")[0].split(",")
    return "delete_strict " + ",".join(f for f in fields if not f.startswith("cookie="))


def restore(node: Node, earlier: set[Item]) -> None:
    """Remove what has been added since `earlier`, as a reboot would. bgpd starts afresh."""
    extra = read(node) - earlier
    if not extra:
        return
    node.host.stop("bgpd")
    existed = {item.subject for item in earlier if item.kind == "link"}
    kept = {item for item in extra if item.kind == "link" and item.subject in existed}
    remove(node, {item for item in extra - kept if item.kind != "frr"})
    node.host.ip(*(f"link set {item.subject} down" for item in kept))
    if not any(item.kind == "table" for item in earlier):
        node.host.path("/etc/iproute2/rt_tables").unlink(missing_ok=True)
    node.frr.start()
