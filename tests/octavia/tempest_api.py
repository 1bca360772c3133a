"""Run octavia-tempest-plugin's API tests, and fail unless our provider passes each one.

The replaced provider is given only the tests that ours did not pass, for comparison.
Outcomes add up in target/tempest/PROVIDER.tsv, so a long run can be made in parts.
"""

import argparse
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from reconciler import Reconciler
from world import KEYSTONE

from cloud_api import Lab

PACKAGES = ("octavia-tempest-plugin==3.5.0", "tempest==47.0.0")
VENV = Path(sys.prefix).with_name("tempest")
RESULTS = Path(__file__).parents[2] / "target/tempest"
PROVIDERS = ("ours", "replaced")
CLASSES = (
    "test_member.MemberAPITest1",
    "test_member.MemberAPITest2",
    "test_healthmonitor.HealthMonitorAPITest",
    "test_pool.PoolAPITest",
    "test_listener.ListenerAPITest",
    "test_load_balancer.LoadBalancerAPITest",
    "test_provider.ProviderAPITest",
)
# The tests insist on Nova and Glance being declared, and call neither.
CONFIG = f"""\
[DEFAULT]
log_file = tempest.log
[auth]
admin_username = admin
admin_password = {os.environ["OS_PASSWORD"]}
admin_project_name = admin
admin_domain_name = Default
[identity]
uri_v3 = {KEYSTONE}
[network]
project_networks_reachable = true
[oslo_concurrency]
lock_path = .
[service_available]
neutron = true
nova = true
glance = true
[load_balancer]
provider = ovn
enabled_provider_drivers = ovn:OVN,ovn-reconciler:OVN
log_user_roles = false
build_interval = 0.3
check_interval = 0.3
lb_build_interval = 0.3
build_timeout = 60
check_timeout = 30
lb_build_timeout = 60
"""


def install():
    if not (VENV / "bin/python").exists():
        subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", VENV])
    subprocess.check_call(
        ["uv", "pip", "install", "-q", "--python", VENV / "bin/python", *PACKAGES]
    )


def outcomes(provider):
    file = RESULTS / f"{provider}.tsv"
    return dict(line.split("\t") for line in file.read_text().splitlines()) if file.exists() else {}


def with_outcome(provider, wanted):
    return {test for test, outcome in outcomes(provider).items() if outcome == wanted}


def passed(provider):
    return with_outcome(provider, "passed")


def run(lab, provider, classes):
    lab.use_provider(provider)
    reconciler = Reconciler(lab.state)
    if provider == "ours":
        reconciler.start()
    (lab.state / "log/tempest.conf").write_text(CONFIG)

    settled = {*outcomes(provider), *passed("ours")}

    def run_class(name):
        # With IPv6 on, the member tests put IPv4 members behind an IPv6 VIP. Both providers
        # refuse that, so they run without it, and then with it for those that were skipped.
        if name.startswith("test_member."):
            run_worker(name, "false", settled)
        run_worker(name, "true", settled | passed(provider) | with_outcome(provider, "failed"))

    def run_worker(name, ipv6, done):
        worker = Path(__file__).with_name("tempest_worker.py")
        attempt = partial(
            subprocess.run,
            [VENV / "bin/python", worker, name, RESULTS / f"{provider}.tsv", *done],
            cwd=lab.state / "log",
            env={
                **os.environ,
                "TEMPEST_CONFIG_DIR": str(lab.state / "log"),
                "OS_LOAD_BALANCER__TEST_WITH_IPV6": ipv6,
            },
        )
        # When all classes start at once, Neutron now and then denies a new user's first request.
        if attempt().returncode:
            attempt(check=True)

    try:
        with ThreadPoolExecutor(len(CLASSES)) as threads:
            list(threads.map(run_class, classes))
    finally:
        reconciler.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", choices=PROVIDERS, help="only this one")
    parser.add_argument("--resume", action="store_true", help="keep the outcomes so far")
    parser.add_argument("classes", nargs="*", default=CLASSES, metavar="MODULE.CLASS")
    options = parser.parse_args()
    install()
    RESULTS.mkdir(parents=True, exist_ok=True)
    lab = Lab(Path(os.environ["CONTROL_PLANE"]))
    for provider in [options.provider] if options.provider else PROVIDERS:
        if not options.resume:
            (RESULTS / f"{provider}.tsv").unlink(missing_ok=True)
        run(lab, provider, options.classes)
    for provider in PROVIDERS:
        print(provider, dict(Counter(outcomes(provider).values())))
    if not passed("ours"):
        return "nothing passed with our provider"
    # Tempest skips many a test whose request gets a 501, so a skip counts as a failure.
    if others := set(outcomes("ours")) - passed("ours"):
        lines = (
            f"{t} (replaced provider: {outcomes('replaced').get(t, 'not run')})" for t in others
        )
        return "\n".join(["these did not pass:", *sorted(lines)])
    return 0


if __name__ == "__main__":
    sys.exit(main())
