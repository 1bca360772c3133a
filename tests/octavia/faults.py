"""Every kind of fault, and a run that injects them in rounds while clients change things."""

import collections
import contextlib
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import proxy
from checker import Checker
from churn import Client
from observe import destroy, port_groups, rows
from world import eventually

from cloud_api import OCTAVIA
from rig.ovsdb import Connection, message
from rig.wait import until

LOCK = "neutron_ovn_octavia_event_lock"
SPOILERS = {
    **{str(status): partial(proxy.refuse, status) for status in (401, 429, 500, 503)},
    "slow-pages": proxy.slow_pages,
    "cut-pages": proxy.cut_pages,
    "short-lists": proxy.short_lists,
    "lost-answers": proxy.lost_answers,
}
# A round begins its faults in this order and ends them in reverse, so each finds what it needs.
KINDS = {}


def kind(function):
    KINDS[function.__name__.replace("_", "-")] = contextlib.contextmanager(function)


def spoiling(service, spoil, run):
    return run.proxy.spoiling(service, run.dice.choice([0.2, 0.5, 1]), spoil)


for service in ("octavia", "neutron"):
    KINDS |= {f"{service}-{name}": partial(spoiling, service, s) for name, s in SPOILERS.items()}


@kind
def expired_tokens(run):
    run.proxy.expire_tokens()
    yield


@kind
def expired_tokens_without_keystone(run):
    with run.proxy.spoiling("keystone", 1, SPOILERS["503"]):
        run.proxy.expire_tokens()
        yield


@kind
def dead_status_socket(run):
    """It lasts until a report is due, unless other faults keep one from coming."""

    def report_is_due():
        balancers = run.world.get(f"{OCTAVIA}/loadbalancers")
        pending = {lb["id"] for lb in balancers if lb["provisioning_status"] != "ACTIVE"}
        return pending & {name for name, _ in rows(run.world)}

    run.status_socket.unlink()
    try:
        yield
        with contextlib.suppress(TimeoutError):
            until("a report to be due", report_is_due, timeout=20, pause=0.5)
        time.sleep(3)
    finally:
        run.status_socket.symlink_to("status.sock")


@kind
def member_down(run):
    run.world.web_1.stop()
    yield
    run.world.web_1.start()


@kind
def leader_killed(run):
    run.reconciler.kill(eventually(run.reconciler.leader))
    run.reconciler.start()
    yield


@kind
def leader_stopped(run):
    run.reconciler.stop(eventually(run.reconciler.leader))
    run.reconciler.start()
    yield


@kind
def all_killed(run):
    for daemon in list(run.reconciler.daemons):
        run.reconciler.kill(daemon)
    run.reconciler.start()
    run.reconciler.start()
    yield


@kind
def rows_destroyed(run):
    destroy(run.world, *filter(None, (client.model for client in run.clients)))
    yield


@kind
def port_groups_damaged(run):
    for name in port_groups(run.world):
        where = {"table": "Port_Group", "where": [["name", "==", name]]}
        emptied = {"op": "update", "row": {run.dice.choice(["ports", "acls"]): ["set", []]}}
        run.world.transact("nb", where | run.dice.choice([{"op": "delete"}, emptied]))
    yield


@kind
def probe_results_lost(run):
    run.world.transact("sb", {"op": "delete", "table": "Service_Monitor", "where": []})
    yield


@kind
def leader_frozen(run):
    process = eventually(run.reconciler.leader).process
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@kind
def lock_stolen(run):
    with contextlib.closing(Connection(run.world.database_socket("nb"))) as thief:
        thief.send(message("steal", LOCK))
        assert thief.receive()["locked"]
        yield


def outage(process, run):
    return run.world.outage(process)


for process in ("octavia-driver-agent", "neutron-api", "ovsdb-sb", "ovsdb-nb"):
    KINDS[f"{process}-outage"] = partial(outage, process)


def schedule(seed, count, kinds):
    """Rounds of up to five faults. No kind comes again before all the others have."""
    dice, deck = random.Random(seed), []
    while count:
        deck = deck or dice.sample(kinds, len(kinds))
        faults = deck[: min(count, dice.randint(1, 5))]
        deck, count = deck[len(faults) :], count - len(faults)
        yield faults


class Run:
    """Two daemons behind the proxy, eight clients and the checker."""

    def __init__(self, tenant, reconciler, seed):
        self.world, self.reconciler, self.seed = tenant.world, reconciler, seed
        self.dice, self.proxy = random.Random(seed), proxy.Proxy(seed)
        self.clients = [Client(tenant) for _ in range(8)]
        self.status_socket = self.world.state / "octavia/link.sock"
        self.status_socket.unlink(missing_ok=True)
        self.status_socket.symlink_to("status.sock")
        self.checker = None
        url = self.proxy.url
        self.options = f"[driver_agent]\nstatus_socket_path = {self.status_socket}\n" + "".join(
            f"[{section}]\nauth_url = {url}/keystone\nendpoint_override = {url}/{service}\n"
            for section, service in (("service_auth", "octavia"), ("neutron", "neutron"))
        )

    def play(self, rounds):
        print(f"\nseed {self.seed}")
        self.world.use_provider("ours")
        with self.proxy, self.reconciler.configured(self.options):
            try:
                self.reconciler.start()
                self.reconciler.start()
                self.checker = Checker(self.clients[0].tenant, self.clients)
                for number, faults in enumerate(rounds, 1):
                    self.round(number, faults)
                self.sweep()
            finally:
                self.proxy.shutdown()
        for outcome in ("accepted", "refused"):
            calls = collections.Counter(c for x in self.clients for c in getattr(x, outcome))
            print(f"{calls.total()} calls {outcome}:", dict(calls))
        assert sum(len(client.accepted) for client in self.clients) > len(rounds)
        faults = [fault for faults in rounds for fault in faults]
        print(f"{len(faults)} faults of {len(set(faults))} kinds, and no violation")

    def round(self, number, faults):
        print(f"round {number}: {', '.join(faults)}", end="", flush=True)
        finished, spoiled = threading.Event(), self.proxy.spoiled
        with ThreadPoolExecutor(len(self.clients)) as threads:
            running = [threads.submit(c.run, self.dice.random(), finished) for c in self.clients]
            try:
                with contextlib.ExitStack() as begun:
                    time.sleep(1)
                    for fault in sorted(faults, key=list(KINDS).index):
                        time.sleep(self.dice.uniform(0, 0.7))
                        begun.enter_context(KINDS[fault](self))
                    time.sleep(self.dice.uniform(3, 6))
            finally:
                finished.set()
        for future in running:
            future.result()
        ended = time.monotonic()
        eventually(self.checker.nothing_is_pending)
        settled = time.monotonic() - ended
        eventually(self.checker.all_is_as_modelled)
        self.checker.nothing_else_was_touched()
        print(f"; {self.proxy.spoiled - spoiled} requests spoiled; settled in {settled:.0f} s")

    def sweep(self):
        # A port made for a request that then failed is only known to be stray after an hour.
        table = "neutron.standardattributes"
        self.world.sql(f"update {table} set created_at = created_at - interval 2 hour")
        self.reconciler.run("apply")
        eventually(partial(self.checker.all_is_as_modelled, swept=True))
        self.checker.nothing_else_was_touched()
