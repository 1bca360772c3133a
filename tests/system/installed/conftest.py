"""One rig serves the whole package: a node with one VM, which has an address of each family."""

import os
from pathlib import Path

import pytest

from operations.conftest import add_node_with_vm
from rig import state
from rig.lab import Lab


@pytest.fixture(scope="package")
def packages():
    assert os.environ["PACKAGES"], "run these tests with tests/run packages"
    return Path(os.environ["PACKAGES"])


@pytest.fixture(scope="package")
def lab():
    with Lab() as lab:
        lab.public = add_node_with_vm(lab)
        yield lab


@pytest.fixture(scope="module")
def control_groups(lab):
    """crun wants to see them, even if it is to use none."""
    lab.nodes[0].host.run("mount", "-t", "cgroup2", "none", "/sys/fs/cgroup")
    yield
    lab.nodes[0].host.run("umount", "/sys/fs/cgroup")


@pytest.fixture
def node(lab):
    """Each test leaves it as it was before any agent ran."""
    [node] = lab.nodes
    pristine = state.read(node)
    yield node
    state.restore(node, pristine)
    lab.leaf.expect({})
