"""One rig serves the whole package: a node with one VM, which has an address of each family."""

import pytest

from rig.lab import Lab

ADDRESSES = ("203.0.113.11", "2001:db8:1::11")
#: With the packaged file, this route announces the first.
ROUTE = f"{ADDRESSES[0]}/32 dev bgp-nic table 10 metric 16777216"


def add_node_with_vm(lab):
    """Return the VM's network."""
    node = lab.add_node("node-1")
    public = lab.cloud.network("public", "203.0.113.0/24", "2001:db8:1::/64", physnet="physnet1")
    lab.boot(lab.cloud.port("vm", public, *ADDRESSES), node)
    lab.central.settle()
    return public


@pytest.fixture(scope="package")
def lab():
    with Lab() as lab:
        add_node_with_vm(lab)
        yield lab


@pytest.fixture
def node(lab):
    return lab.nodes[0]
