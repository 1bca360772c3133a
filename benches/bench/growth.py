"""How a compute node's costs grow with the cloud."""

import json
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

from rig.host import connect
from rig.relay import Relay, unchanged
from rig.wait import until

from . import trials
from .benchmark import Benchmark
from .churn import server_cpu
from .netlink import Failed, Stopwatch
from .node import HOSTS, OVN_SOCKET
from .program import Agent
from .report import Run, p99
from .trials import PAUSE, Samples, Trial

CROWD = 10


class Tap:
    """Stands between the program and its server, and keeps the requests and counts the answers."""

    def __init__(self) -> None:
        self.path, self.requests, self.bytes = HOSTS / "tap.sock", b"", 0
        self.relay = Relay([self.path], [OVN_SOCKET])
        self.relay.to_server, self.relay.to_client = self.keep, self.count

    def keep(self, data: bytes, server: socket.socket) -> bool:
        self.requests += data
        return unchanged(data, server)

    def count(self, data: bytes, client: socket.socket) -> bool:
        self.bytes += len(data)
        return unchanged(data, client)

    def monitor_of_every_port(self) -> bytes:
        """Return the program's first request for rows, without its conditions on ports."""
        text = self.requests.decode()
        while text:
            request, end = json.JSONDecoder().raw_decode(text)
            if request.get("method") == "monitor_cond_since":
                for table in request["params"][2].keys() & {"Port_Binding", "Logical_Switch_Port"}:
                    del request["params"][2][table][0]["where"]
                return json.dumps(request).encode()
            text = text[end:].lstrip()
        raise Failed("it asked for no rows")


def size_of_reply(path: Path, request: bytes) -> int:
    """No text in the cloud has a brace, so the reply ends where they all have closed."""
    size = depth = 0
    with connect(path, timeout=None) as server:
        server.sendall(request)
        while depth or not size:
            if not (data := server.recv(1 << 20)):
                raise RuntimeError("the server closed the connection")
            size, depth = size + len(data), depth + data.count(b"{") - data.count(b"}")
    return size


def start_together(trial: Trial, agent: Agent) -> Samples:
    """Only one daemon runs on a node, so commands that ask for the same rows stand in."""
    command = [trial.program.command[0], "plan", "--check", "--no-daemon"]
    command += "--config-file", str(agent.configuration)
    before, started = server_cpu(trial.node), time.monotonic()
    crowd = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(CROWD)]
    if failures := sum(process.wait() != 0 for process in crowd):
        raise Failed(f"{failures} of {CROWD} that started together did not find the node converged")
    seconds = time.monotonic() - started
    return {"ten_starts": [seconds], "ten_starts_server_cpu": [server_cpu(trial.node) - before]}


def starting(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """The program starts, loses its connection, and then ten more start at once."""
    tap = Tap()
    agent = Agent(replace(trial.program, remote=f"unix:{tap.path}"))
    idle = server_cpu(trial.node)
    trials.start(trial, stopwatch, agent)
    sent, cpu = tap.bytes, server_cpu(trial.node) - idle
    tap.relay.disconnect_clients()
    until("the rows to come again", lambda: tap.bytes > 1.5 * sent, trial.timeout)
    agent.await_quiet_servers(trial.timeout)
    agent.settle(trial.timeout, PAUSE)
    samples: Samples = {"start_bytes": [sent], "start_server_cpu": [cpu]}
    samples["reconnect_memory"] = [agent.peak_memory()]
    samples |= start_together(trial, Agent(trial.program))
    trial.node.check_wiring(trial.cloud.local)
    return samples


def every_port(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """A plain client monitors the same columns as the program, of every port."""
    tap = Tap()
    trials.start(trial, stopwatch, Agent(replace(trial.program, remote=f"unix:{tap.path}")))
    idle = server_cpu(trial.node)
    size = size_of_reply(OVN_SOCKET, tap.monitor_of_every_port())
    return {"start_bytes": [size], "start_server_cpu": [server_cpu(trial.node) - idle]}


def growth(benchmark: Benchmark, driver: str) -> None:
    sizes = benchmark.options.ports // 10, benchmark.options.ports * 10
    small, large = (Run("growth", driver, "ours", size) for size in sizes)
    beside = {None: [], False: [small], True: [small, large]}[benchmark.options.peers_grow]
    peers = [run._replace(program="peer") for run in beside]
    benchmark.alternate(
        {run: benchmark.on_compute_node(trials.compute_node, run) for run in (small, large, *peers)}
    )
    benchmark.report.ratio("cloud_growth", "announce", (large, small), p99)
    benchmark.report.ratio(f"{driver}_memory_growth", "memory", (large, small))
    if driver == "nb":
        plain = large._replace(program="plain")
        for run, measure in (large, starting), (plain, every_port):
            benchmark.once(run, benchmark.on_compute_node(measure, large))
        benchmark.report.ratio("nb_start_bytes", "start_bytes", (plain, large))
