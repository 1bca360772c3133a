"""Thousands of load balancers, with real database servers and a stand-in for OpenStack's APIs.

`python -m bench.lb_growth SIZE TIMEOUT [shared] [plain] [exposed]` is one trial. It must run in
new namespaces, and prints JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cloud_api import as_list
from rig import ovsdb
from rig.host import ISOLATED
from rig.wait import until

from . import lb_api
from .benchmark import Benchmark
from .lb_cloud import MACHINES, PROBE_SOURCE, Cloud, Shape
from .netlink import Failed
from .program import IDLE, cpu_seconds, kibibytes
from .report import Run
from .trials import Samples

#: The options of each layout that the scenario measures.
LAYOUTS = {"own": [], "shared": ["shared", "exposed"]}
SERVERS = {"nb": ("OVN_Northbound", 6641), "sb": ("OVN_Southbound", 6642)}
CHANGES = 50
CLAIM = (
    "{:,} monitored load balancers are rebuilt over TCP, with the server's default probe,"
    " without losing the lock"
)
CONFIGURATION = """
[ovn]
ovn_nb_connection = tcp:127.0.0.1:6641
ovn_sb_connection = tcp:127.0.0.1:6642
[driver_agent]
status_socket_path = {folder}/status.sock
[ovn_reconciler]
poll_interval = 3600
audit_interval = 3600
"""


def lb_growth(benchmark: Benchmark) -> None:
    report, options, large = benchmark.report, benchmark.options, []
    for layout, words in LAYOUTS.items():
        sizes = options.monitored // 10, options.monitored
        runs = [Run("lb_growth", layout, "ours", size) for size in sizes]
        # A small run is over in half a second, so it takes more of them to be steady.
        for run in [runs[0], runs[1], runs[0]] * options.repeats:
            if run not in report.failures:
                print(*run, file=sys.stderr)
                trial = [sys.executable, "-m", __name__, str(run.size), str(options.timeout)]
                report.add(run, json.loads(subprocess.check_output([*ISOLATED, *trial, *words])))
        report.ratio("lb_growth", "rebuild_cpu", (runs[1], runs[0]))
        large.append(runs[1])
    report.claims[CLAIM.format(options.monitored)] = all(run in report.samples for run in large)


def answers(control: Path) -> bool:
    """A server makes its socket a moment before it listens there."""
    try:
        ovsdb.request(control, "version")
    except (FileNotFoundError, ConnectionRefusedError):
        return False
    return True


class Site:
    """The servers have ovsdb-server's default inactivity probe, of 5 seconds."""

    def __init__(self, cloud: Cloud, accounts: str, folder: Path, timeout: float) -> None:
        self.cloud, self.folder, self.timeout = cloud, folder, timeout
        self.servers: list[Path] = []
        cloud.write(folder)
        subprocess.check_call(["ip", "link", "set", "lo", "up"])
        for name, (_, port) in SERVERS.items():
            remotes = f"--remote=ptcp:{port}:127.0.0.1", f"--remote=punix:{folder}/{name}.sock"
            control = f"--unixctl={folder}/{name}.ctl"
            server = self.start(
                name, "ovsdb-server", f"{name}.db", *remotes, control, "-vsyslog:off"
            )
            self.servers.append(Path(f"/proc/{server.pid}"))
            until(f"{name}.ctl", partial(answers, folder / f"{name}.ctl"), timeout)
        (folder / "octavia.conf").write_text(accounts + CONFIGURATION.format(folder=folder))
        arguments = "run", "--octavia-config", "octavia.conf", "--state-dir", f"{folder}/state"
        self.daemon = self.start("daemon", os.environ["OURS"], *arguments)
        self.process = Path(f"/proc/{self.daemon.pid}")

    def start(self, name: str, *command: str) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("w") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)

    def transact(self, name: str, *operations: ovsdb.Row) -> list[ovsdb.Row]:
        return ovsdb.transact(self.folder / f"{name}.sock", SERVERS[name][0], *operations)

    def rows(self, table: str, *columns: str) -> list[ovsdb.Row]:
        selection = {"op": "select", "table": table, "where": [], "columns": ["_uuid", *columns]}
        rows = self.transact("nb", selection)[0]["rows"]
        return [{key: ovsdb.decode(value, str) for key, value in row.items()} for row in rows]

    def is_idle(self, seconds: float) -> bool:
        before = cpu_seconds(self.process)
        time.sleep(seconds)
        return cpu_seconds(self.process) - before < IDLE * seconds

    def cost(self, work: Callable[[], object]) -> float:
        """Return the daemon's processor time for what follows from `work`."""
        before = cpu_seconds(self.process)
        work()
        until("the daemon to be idle", lambda: self.is_idle(0.5), self.timeout, pause=0)
        return cpu_seconds(self.process) - before

    def check_logs(self) -> None:
        if (status := self.daemon.poll()) is not None:
            raise Failed(f"it exited with status {status}")
        log = (self.folder / "daemon.log").read_text()
        if log.count("now the leader") > 1 or "standing by" in log:
            raise Failed("it lost the lock")
        server_logs = "".join((self.folder / f"{name}.log").read_text() for name in SERVERS)
        if "wait for a database" in log or "inactivity probe" in server_logs:
            raise Failed("it lost a connection")
        if " WARN " in log:
            raise Failed("it logged a warning")

    def is_rebuilt(self) -> bool:
        is_idle = self.is_idle(0.5)
        self.check_logs()
        return is_idle and len(self.rows("Load_Balancer")) >= len(self.cloud.balancers)

    def check_rows(self) -> None:
        """Fail unless each has one row, with its backends and checks, on its switch and router."""
        shape, places = self.cloud.shape, {}
        for table in "Logical_Switch", "Logical_Router":
            for row in self.rows(table, "name", "load_balancer"):
                places[row["name"]] = set(as_list(row["load_balancer"]))
        rows = self.rows("Load_Balancer", "name", "vips", "health_check", "ip_port_mappings")
        if sorted(row["name"] for row in rows) != sorted(self.cloud.balancers):
            raise Failed(f"its {len(rows)} rows are not those of the load balancers")
        for row in rows:
            network, frontends, port = self.cloud.balancers[row["name"]]
            backends = [f"{address}:{port}" for address in MACHINES]
            probed = network.machines.items() if shape.monitors else ()
            if (
                {vip: sorted(text.split(",")) for vip, text in row["vips"].items()}
                != {f"{address}:80": backends for address in frontends}
                or row["ip_port_mappings"] != {it: f"{name}:{PROBE_SOURCE}" for it, name in probed}
                or len(as_list(row["health_check"])) != len(frontends) * shape.monitors
                or not all(
                    row["_uuid"] in places[it["name"]] for it in (network.switch, network.router)
                )
            ):
                raise Failed(f"a row is wrong: {row}")
        if len(self.rows("Port_Group")) != 2 * len(rows) * shape.exposed:
            raise Failed("a port group is missing")

    def change_one_at_a_time(self) -> None:
        """A port comes on a load balancer's network, and one of its members passes a probe."""
        for network, _, port in list(self.cloud.balancers.values())[:CHANGES]:
            new = ovsdb.insert("Logical_Switch_Port", "new", name=self.cloud.id())
            link = "insert", [ovsdb.Ref("new")]
            self.transact(
                "nb", new, ovsdb.mutate("Logical_Switch", network.switch["name"], "ports", link)
            )
            time.sleep(0.02)
            target = {
                "logical_port": network.machines[MACHINES[0]],
                "ip": MACHINES[0],
                "port": port,
            }
            self.transact("sb", ovsdb.insert("Service_Monitor", "new", status="online", **target))
            time.sleep(0.02)


def measure(site: Site) -> Samples:
    site.cost(lambda: until("every row", site.is_rebuilt, site.timeout, pause=0))
    rebuild, server = cpu_seconds(site.process), sum(map(cpu_seconds, site.servers))
    change = site.cost(site.change_one_at_a_time) / (2 * min(CHANGES, len(site.cloud.balancers)))
    site.check_rows()
    site.check_logs()
    memory = kibibytes(site.process / "status")["VmHWM"] * 1024
    return {
        "rebuild_cpu": [rebuild],
        "server_cpu": [server],
        "change_cpu": [change],
        "memory": [memory],
    }


def main() -> None:
    size, timeout, *words = sys.argv[1:]
    cloud = Cloud(Shape("shared" in words, "plain" not in words, "exposed" in words), int(size))
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        lb_api.serving(cloud.objects) as accounts,
    ):
        site = Site(cloud, accounts, Path(folder), int(timeout))
        try:
            print(json.dumps(measure(site)))
        except (Failed, TimeoutError) as failure:
            for name in "daemon", *SERVERS:
                print((site.folder / f"{name}.log").read_text()[-2000:], file=sys.stderr)
            print(json.dumps(str(failure)))


if __name__ == "__main__":
    main()
