"""The memory that the longest lists of Neutron and Octavia take, under a cap of 1 GiB."""

import json
import os
import subprocess
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

from rig.ovsdb import Row

from . import lb_api
from .benchmark import Benchmark
from .lb_cloud import CREATED, SERVING, Cloud, Shape
from .report import Run
from .trials import Samples

LIST_BYTES = 250 << 20
CAP = 1 << 30


def numbered(number: int) -> str:
    return str(uuid.UUID(int=number + 1))


def metadata_port(number: int) -> Row:
    """Every network has one. It is listed, as old monitor ports have its owner, and not kept."""
    key = numbered(number)
    return {
        **dict.fromkeys(("id", "network_id", "project_id"), key),
        **{"name": "", "description": "", "created_at": f"{CREATED}Z"},
        **{"device_owner": "network:distributed", "device_id": f"ovnmeta-{key}"},
        "fixed_ips": [{"subnet_id": key, "ip_address": "10.0.0.2"}],
    }


def monitor_port(number: int) -> Row:
    """Each is kept. With the description, the list stays within the limit of 500,000."""
    name = f"ovn-lb-hm-{numbered(number)}"
    return metadata_port(number) | {"name": name, "device_id": name, "description": "x" * 90}


def foreign_listener(number: int) -> Row:
    """Octavia lists those of every provider together."""
    key = numbered(number)
    return {
        **SERVING,
        **dict.fromkeys(("id", "project_id", "default_pool_id"), key),
        **{"protocol": "HTTP", "protocol_port": 80, "loadbalancers": [{"id": key}]},
        **{"insert_headers": {}, "l7policies": [], "sni_container_refs": [], "tags": []},
    }


LISTS: dict[str, tuple[str, Callable[[int], Row]]] = {
    "metadata": ("ports", metadata_port),
    "monitor": ("ports", monitor_port),
    "listener": ("listeners", foreign_listener),
}


def lb_lists(benchmark: Benchmark) -> None:
    for name, (collection, make) in LISTS.items():
        count = LIST_BYTES // len(json.dumps(make(0)) + ", ")
        run, cloud = Run("lb_lists", "lb", name, count), Cloud(Shape(shared=False), 1)
        print(*run, file=sys.stderr)
        cloud.objects[collection] += map(make, range(count))
        benchmark.report.add(run, plan(cloud, benchmark.folder))


def plan(cloud: Cloud, folder: Path) -> Samples | str:
    """Plan the cloud's one load balancer, which takes every list."""
    cloud.write(folder)
    with lb_api.serving(cloud.objects) as accounts:
        (folder / "octavia.conf").write_text(accounts)
        timed = "/usr/bin/time", "--format", "%M %U %S", "prlimit", f"--data={CAP}"
        inputs = "--octavia-config", "octavia.conf", "--nb", "nb.db", "--sb", "sb.db"
        command = [*timed, os.environ["OURS"], "plan", "--format", "json", *inputs]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        return f"it exited with status {done.returncode}: {done.stderr[:300]}"
    if not all(it in json.dumps(json.loads(done.stdout)["actions"]) for it in cloud.balancers):
        return "its plan lacks the load balancer"
    kibibytes, user, system = map(float, done.stderr.splitlines()[-1].split())
    return {"memory": [kibibytes * 1024], "cpu": [user + system]}
