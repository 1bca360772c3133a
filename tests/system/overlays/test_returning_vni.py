"""A VNI is wanted again while a step of its teardown is on its way to FRR."""

import signal
import time

import pytest

from rig.wait import until, until_equal
from versions import MGMTD, NORTHBOUND_GATEWAYS

from .one_vm import OneVm

pytestmark = [pytest.mark.full, NORTHBOUND_GATEWAYS]

# The kernel's steps lie between these, and are over before a pass ends.
STEPS = [
    pytest.param("no vrf", marks=MGMTD),
    pytest.param("no interface", marks=MGMTD),
    "no router bgp",
    "no vni",
    "no route-target",
    "no advertise",
    "ipv6 nd suppress-ra",
]
#: The seconds that a daemon gets for its turn. If they are too few, a test only shows less.
TURN = 0.4


@pytest.fixture(scope="module")
def mode(site):
    with OneVm(site).serving() as mode:
        mode.good = mode.read()
        yield mode


def come_back(mode):
    mode.come_back()
    until("a pass that wants the VM", lambda: any(mode.status()["node"]["addresses"].values()))


def expect_whole(mode):
    until_equal("the VNI to be whole", mode.read, mode.good)
    mode.expect_service()
    mode.expect_ready()


@MGMTD
@pytest.mark.parametrize("step", ["no vrf", "no interface"])
def test_a_vni_that_returns_after_zebra_has_approved_the_last_step_serves_again(mode, step):
    """zebra checks that the device is gone in a commit's second exchange, and acts in the third."""
    host = mode.node.host
    try:
        with mode.relay.delaying(step, mode.leave):
            host.send("zebra", signal.SIGSTOP)
        for stopped, resumed in ("mgmtd", "zebra"), ("zebra", "mgmtd"), ("mgmtd", "zebra"):
            time.sleep(TURN)
            host.send(stopped, signal.SIGSTOP)
            host.send(resumed, signal.SIGCONT)
        time.sleep(TURN)
        come_back(mode)
        time.sleep(TURN)
    finally:
        host.send("zebra", signal.SIGCONT)
        host.send("mgmtd", signal.SIGCONT)
    expect_whole(mode)


@pytest.mark.parametrize("step", STEPS)
def test_a_vni_that_returns_during_its_teardown_serves_again(mode, step):
    with mode.relay.delaying(step, mode.leave):
        come_back(mode)
    expect_whole(mode)
