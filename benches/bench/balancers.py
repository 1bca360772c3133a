"""Times both Octavia providers. It runs inside the control plane, and prints JSON."""

import argparse
import contextlib
import ipaddress
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pymysql

from cloud_api import NEUTRON, OCTAVIA, Json, Lab, Refused
from rig.wait import until

from .netlink import Failed
from .program import cpu_seconds
from .trials import Samples

MEMBERS = 100
IDLE_SECONDS = 20
# A rebuild gets this many seconds to start, on top of its limit for each load balancer.
START_SECONDS = 30
PROVIDERS = {"peer": "replaced", "ours": "ours"}
TABLES = "load_balancer", "listener", "pool", "member"
# The replaced provider looks for the driver agent's sockets only in their usual place.
APART = 'mount -t tmpfs tmpfs /run && ln -s "$0" /run/octavia && exec "$@"'


class Octavia(Lab):
    """One network with a router and ports for the members, and one provider at a time."""

    def __init__(self, timeout: float) -> None:
        super().__init__(Path(os.environ["CONTROL_PLANE"]))
        self.timeout, self.configuration = timeout, self.state / "etc/octavia.conf"
        self.database = pymysql.connect(
            unix_socket=str(self.state / "sql.sock"),
            user="root",
            database="octavia",
            autocommit=True,
        )
        self.await_maintenance()
        network = self.post(f"{NEUTRON}/networks", "network")["id"]
        cidr = ipaddress.ip_network("10.0.0.0/16")
        fields = {"network_id": network, "cidr": str(cidr), "ip_version": 4, "enable_dhcp": False}
        self.subnet = self.post(f"{NEUTRON}/subnets", "subnet", **fields)["id"]
        router = self.post(f"{NEUTRON}/routers", "router")["id"]
        self.call(
            "PUT", f"{NEUTRON}/routers/{router}/add_router_interface", {"subnet_id": self.subnet}
        )
        self.members = [str(cidr[10 + number]) for number in range(MEMBERS)]
        ports = [{"network_id": network, "fixed_ips": [{"ip_address": ip}]} for ip in self.members]
        self.call("POST", f"{NEUTRON}/ports", {"ports": ports})

    def apart(self, *command: str | Path) -> list[str | Path]:
        return ["unshare", "--mount", "sh", "-c", APART, self.state / "octavia", *command]

    def ours(self, command: str) -> list[str | Path]:
        return self.apart(os.environ["OURS"], command, "--octavia-config", self.configuration)

    @contextlib.contextmanager
    def serving(self, who: str) -> Iterator[Path | None]:
        """Yield our daemon's place in /proc, if it is our turn."""
        self.token = self.control("token").strip()
        self.use_provider(PROVIDERS[who])
        if who == "peer":
            yield None
            return
        with (self.state / "log/ovn-reconciler.log").open("a") as log:
            daemon = subprocess.Popen(self.ours("run"), stdout=log, stderr=log)
        try:
            yield Path(f"/proc/{daemon.pid}")
        finally:
            daemon.terminate()
            daemon.wait()

    def count(self, table: str, condition: str) -> int:
        """Ask Octavia's database, as polling its API would slow the provider down."""
        with self.database.cursor() as cursor:
            cursor.execute(f"select count(*) from {table} where provisioning_status {condition}")
            count: int = cursor.fetchone()[0]
        return count

    def await_settled(self) -> None:
        def is_settled() -> bool:
            return not any(self.count(table, "like 'PENDING%'") for table in TABLES)

        until("nothing to be pending", is_settled, self.timeout, pause=0.02)
        if any(self.count(table, "= 'ERROR'") for table in TABLES):
            raise Failed("something ended in ERROR")

    def create(self, members: int) -> Json:
        backends = [
            {"address": address, "protocol_port": 8080, "subnet_id": self.subnet}
            for address in self.members[:members]
        ]
        pool = {
            "name": "web",
            "protocol": "TCP",
            "lb_algorithm": "SOURCE_IP_PORT",
            "members": backends,
        }
        listener = {"protocol": "TCP", "protocol_port": 80, "default_pool": pool}
        fields = {"provider": "ovn", "vip_subnet_id": self.subnet, "listeners": [listener]}
        return self.post(f"{OCTAVIA}/loadbalancers", "loadbalancer", **fields)

    def check_rows(self, balancers: list[Json], members: int) -> None:
        """Fail unless each has one row, on the router, that sends its VIP to just its members."""
        backends = sorted(f"{address}:8080" for address in self.members[:members])
        expected = {it["id"]: {f"{it['vip_address']}:80": backends} for it in balancers}
        rows = self.rows("nb", "Load_Balancer")
        found = {
            row["name"]: {vip: sorted(text.split(",")) for vip, text in row["vips"].items()}
            for row in rows
        }
        attached = str(self.rows("nb", "Logical_Router")[0]["load_balancer"])
        if found != expected or not all(row["_uuid"] in attached for row in rows):
            raise Failed(
                f"its {len(rows)} rows are not those of the {len(balancers)} load balancers"
            )

    def lose_rows(self) -> None:
        self.transact("nb", {"op": "delete", "table": "Load_Balancer", "where": []})
        self.settle()


def create(octavia: Octavia, who: str, repeats: int) -> Samples:
    """Time from the API's reply until nothing of the tree is pending. Round one only warms up."""
    samples: Samples = {}
    with octavia.serving(who) as daemon:
        for repeat in range(repeats + 1):
            members = MEMBERS if repeat else 1
            octavia.settle()
            called = time.perf_counter()
            balancer = octavia.create(members)
            replied, before = time.perf_counter(), cpu_seconds(daemon) if daemon else 0
            octavia.await_settled()
            figures = {"lb_create": time.perf_counter() - replied, "api_call": replied - called}
            figures |= {"cpu": cpu_seconds(daemon) - before} if daemon else {}
            octavia.check_rows([balancer], members)
            octavia.call("DELETE", f"{OCTAVIA}/loadbalancers/{balancer['id']}?cascade=true")
            octavia.await_settled()
            for name, value in figures.items() if repeat else ():
                samples.setdefault(name, []).append(value)
        log = octavia.state / "log/octavia-api.log"
        octavia.settle()
        before = log.read_text().count(' HTTP/1.1" ')
        time.sleep(IDLE_SECONDS)
        requests = log.read_text().count(' HTTP/1.1" ') - before
        samples["idle_requests"] = [requests * 60 / IDLE_SECONDS]
    return samples


def populate(octavia: Octavia, count: int) -> list[Json]:
    with octavia.serving("ours"), ThreadPoolExecutor(3) as pool:
        balancers = list(pool.map(octavia.create, [2] * count))
        octavia.await_settled()
    return balancers


def rebuild(octavia: Octavia, who: str, repeats: int, balancers: list[Json], limit: int) -> Samples:
    octavia.use_provider(PROVIDERS[who])
    provider = octavia.state / "provider"
    tool = f"PYTHONPATH={provider}", sys.executable, provider / "bin/octavia-ovn-db-sync-util"
    sync = octavia.apart("env", *tool, "--config-file", octavia.configuration)
    samples: Samples = {"lb_rebuild": [], "cpu": []}
    # The peer's tool sleeps 15 s for each missing load balancer, so once is enough.
    for _ in range(1 if who == "peer" else repeats):
        octavia.lose_rows()
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        with (octavia.state / f"log/rebuild-{who}.log").open("w") as log:
            command = sync if who == "peer" else octavia.ours("apply")
            try:
                subprocess.run(command, stdout=log, stderr=log, check=True, timeout=limit)
            except subprocess.TimeoutExpired:
                done = len(octavia.rows("nb", "Load_Balancer"))
                raise Failed(f"it had made {done} of {len(balancers)} rows in {limit} s") from None
        samples["lb_rebuild"].append(time.perf_counter() - started)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        samples["cpu"].append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
        octavia.check_rows(balancers, 2)
    return samples


def attempt(measure: Callable[..., Samples], *arguments: Any) -> Samples | str:
    print(measure.__name__, arguments[1], file=sys.stderr)
    try:
        return measure(*arguments)
    except (Failed, TimeoutError, Refused, subprocess.SubprocessError) as failure:
        return str(failure)


def measure(options: argparse.Namespace) -> Iterator[tuple[str, str, int, Samples | str]]:
    """Yield each run's scenario, program, size and outcome. Ours comes before the peer's."""
    octavia = Octavia(options.timeout)
    if "lb_create" in options.scenarios:
        for who in "ours", "peer":
            yield "lb_create", who, MEMBERS, attempt(create, octavia, who, options.repeats)
    if "lb_rebuild" in options.scenarios:
        sizes = {options.balancers: ["ours", "peer"]}
        sizes.setdefault(max(options.balancers, options.balancers_alone), ["ours"])
        balancers: list[Json] = []
        for size, programs in sizes.items():
            balancers += populate(octavia, size - len(balancers))
            arguments = options.repeats, balancers, START_SECONDS + options.sync_limit * size
            for who in programs:
                yield "lb_rebuild", who, size, attempt(rebuild, octavia, who, *arguments)


def main() -> None:
    print(json.dumps(list(measure(argparse.Namespace(**json.loads(sys.argv[1]))))))


if __name__ == "__main__":
    main()
