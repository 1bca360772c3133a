"""The paths to a load balancer, and the members that a test adds for itself."""

import contextlib

import pytest
from scenarios import FIP, VIP, VIP6

from rig.traffic import Service


@pytest.fixture
def paths_4(world):
    clients = world.clients
    return [clients.same_switch(VIP), clients.through_router(VIP), clients.outside(FIP)]


@pytest.fixture
def paths_6(world):
    clients = world.clients
    return [clients.same_switch(VIP6), clients.through_router(VIP6), clients.outside(VIP6)]


@pytest.fixture
def paths(paths_4, paths_6):
    return paths_4 + paths_6


@pytest.fixture
def publish(world, tenant):
    """Make a load balancer with a VIP of each family and a floating IP."""

    def create(*services, **fields):
        balancer = tenant.balancer(VIP, *services, more=[VIP6], **fields)
        world.floating_ip(FIP, balancer.fields["vip_port_id"])
        return balancer

    return create


@pytest.fixture
def undo():
    with contextlib.ExitStack() as stack:
        yield stack.callback


@pytest.fixture
def boot(world, undo):
    """Make a machine that lasts until the end of the test."""

    def create(*args, **fields):
        machine = world.machine(*args, **fields)
        undo(world.remove_machine, machine)
        return machine

    return create


@pytest.fixture
def listen(undo):
    """Start one more service on a machine, until the end of the test."""

    def start(machine, name, port):
        service = Service(machine.namespace, name, port=port)
        service.start()
        undo(service.stop)
        return service

    return start
