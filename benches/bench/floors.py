"""What the kernel and the database take by themselves, for the same changes as the agents make."""

import os
import socket
import struct
import subprocess
from functools import partial
from pathlib import Path

from rig.ovsdb import message

from . import node
from .cloud import PORTS
from .netlink import RTM_DELADDR, RTM_NEWADDR, Stopwatch
from .program import Agent
from .trials import PAUSE, Samples, Trial, come_and_go, warm_up

# The kinds of message that add and delete each object.
ROUTE, NEIGHBOUR, RULE, ADDRESS = (24, 25), (28, 29), (32, 33), (RTM_NEWADDR, RTM_DELADDR)
REQUEST_WITH_ACK, CREATE = 0x5, 0x600


def batch(addresses: list[str], driver: str) -> list[str]:
    """Return the `ip` command that makes what this driver makes for the addresses."""
    lines = [
        f"route add {{}} dev br-ex table {node.TABLE}\n",
        f"rule add pref 32000 to {{}} lookup {node.TABLE}\n",
        *["neighbour add {} lladdr fa:16:3e:00:00:01 dev br-ex\n"] * (driver == "nb"),
        f"address add {{}}/32 dev {node.NIC}\n",
    ]
    file = Path("/run/batch")
    file.write_text("".join(line.format(address) for line in lines for address in addresses))
    return ["ip", "-batch", str(file)]


def failover(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """Time `ip -batch` as it makes the objects of a failover."""
    addresses = trial.cloud.failover.addresses
    command = partial(os.posix_spawnp, "ip", batch(addresses, trial.program.driver), os.environ)
    seconds = stopwatch.time(command, RTM_NEWADDR, addresses)
    trial.node.check_wiring(addresses)
    return {"failover": [seconds]}


def bodies(address: str, driver: str) -> dict[tuple[int, int], bytes]:
    """Return netlink messages for one address, without their headers, in the order of adding."""

    def attributes(*pairs: tuple[int, bytes]) -> bytes:
        return b"".join(
            struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
            for kind, value in pairs
        )

    ip, number = socket.inet_aton(address), struct.Struct("I").pack
    bridge, nic = map(socket.if_nametoindex, ("br-ex", node.NIC))
    family, boot, link, unicast, to_table, permanent = socket.AF_INET, 3, 253, 1, 1, 0x80
    found = {
        ROUTE: struct.pack("8B4x", family, 32, 0, 0, node.TABLE, boot, link, unicast)
        + attributes((1, ip), (4, number(bridge))),
        RULE: struct.pack("8B4x", family, 32, 0, 0, node.TABLE, 0, 0, to_table)
        + attributes((1, ip), (6, number(32000))),
        NEIGHBOUR: struct.pack("B3xIH2x", family, bridge, permanent)
        + attributes((1, ip), (2, bytes.fromhex("fa163e000001"))),
        ADDRESS: struct.pack("BB2xI", family, 32, nic) + attributes((1, ip), (2, ip)),
    }
    return {kinds: body for kinds, body in found.items() if driver == "nb" or kinds != NEIGHBOUR}


def announce(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """One VM starts and stops, on a node that has its other addresses, with the minimal client."""
    driver, (address,) = trial.program.driver, trial.cloud.new_port.addresses
    subprocess.check_call(batch(trial.cloud.local, driver))
    objects = list(bodies(address, driver).items())
    for name, verb, flags, order in ("up", 0, CREATE, objects), ("down", 1, 0, objects[::-1]):
        for number, (kinds, body) in enumerate(order):
            header = struct.pack("IHH8x", 16 + len(body), kinds[verb], REQUEST_WITH_ACK | flags)
            Path(f"/run/{name}-{number}").write_bytes(header + body)
    database, table = PORTS[driver]
    monitor = [database, 0, {table: {"columns": ["up"], "select": {"initial": False}}}]
    # Before it starts, as it would take any port for its own. It loads no table.
    warm_up(trial)
    agent = Agent(trial.program)
    agent.launch(str(node.OVN_SOCKET), message("monitor", *monitor).decode(), "/run")
    stopwatch.check_alive = agent.check_alive
    agent.settle(trial.timeout, PAUSE)
    return come_and_go(trial, stopwatch, agent, trial.cloud.local)
