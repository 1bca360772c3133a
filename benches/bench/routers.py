"""What one more router costs a Southbound gateway that exposes tenant networks, and its server."""

from dataclasses import replace
from functools import partial

from rig.ovsdb import message

from .benchmark import Benchmark
from .churn import server_cpu
from .cloud import PORTS_PER_PROJECT
from .database_file import references
from .netlink import RTM_NEWADDR, Stopwatch
from .node import Writer
from .program import Agent
from .report import Run
from .trials import PAUSE, Samples, Trial, start

NEWCOMERS = 3
# The tunnel key of the first VM on each tenant network.
FIRST_VM = 10


def one_more_router(trial: Trial, stopwatch: Stopwatch) -> Samples:
    """Each tenant network has one VM that runs, so that the kernel's share stays small."""
    ovn, move, size = trial.node.ovn, trial.cloud.failover, PORTS_PER_PROJECT + 1
    name, *claims = move.come["sb"]
    addresses = [move.addresses[at : at + 2] for at in range(0, len(move.addresses), size)]
    others = [["type", "==", ""], ["tunnel_key", ">", FIRST_VM]]
    stopped = {"chassis": references(), "up": False}
    ovn.transact({"op": "update", "table": "Port_Binding", "where": others, "row": stopped})
    # A newcomer is in no group of the node's until it is claimed, so its rows are yet to be sent.
    for claim in claims[:NEWCOMERS]:
        [found] = ovn.transact({"op": "select", "table": "Port_Binding", "where": claim["where"]})
        ovn.transact(claim | {"row": {"ha_chassis_group": references()}})
        claim["row"]["ha_chassis_group"] = found["rows"][0]["ha_chassis_group"]
    ovn.transact(*claims[NEWCOMERS:])
    trial.cloud.local = [address for pair in addresses[NEWCOMERS:] for address in pair]

    agent, database = Agent(trial.program), Writer()
    start(trial, stopwatch, agent)
    samples: Samples = {"announce": [], "cpu": [], "server_cpu": []}
    for claim, awaited in zip(claims[:NEWCOMERS], addresses, strict=False):
        agent.await_quiet_servers(trial.timeout)
        cpu, server = agent.cpu_seconds(), server_cpu(trial.node)
        commit = partial(database.send, message("transact", name, claim))
        samples["announce"].append(stopwatch.time(commit, RTM_NEWADDR, awaited))
        database.confirm()
        agent.settle(trial.timeout, PAUSE)
        samples["cpu"].append(agent.cpu_seconds() - cpu)
        samples["server_cpu"].append(server_cpu(trial.node) - server)
    announced = [address for pair in addresses for address in pair]
    trial.node.check_wiring(announced, trial.program.steering, routes=list(move.routes))
    return samples


def routers(benchmark: Benchmark) -> None:
    program = replace(benchmark.program("ours", "sb"), exposes_tenants=True, steering="table")
    for ports in benchmark.options.ports * 9 // 10, benchmark.options.ports * 9:
        cloud = benchmark.gateway_cloud(ports, "ipv6")
        trial = Trial(one_more_router, cloud, program, benchmark.options.timeout)
        benchmark.once(
            Run("routers", "sb", "ours", ports // (PORTS_PER_PROJECT + 1), "ipv6"), trial
        )
