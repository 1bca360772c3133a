"""The versions that the guest has, and marks for the tests that need newer ones."""

import functools
import subprocess

import pytest

PACKAGES = {"OVN": "ovn-central", "Open vSwitch": "openvswitch-switch", "FRR": "frr"}

NORTHBOUND_GATEWAYS = pytest.mark.needs(
    "OVN", "23.09", "before it, the Northbound database does not say where a gateway is active"
)
STAND_INS = pytest.mark.needs(
    "FRR", "10.0", "before it, a change of attributes can withdraw addresses for a moment"
)
MGMTD = pytest.mark.needs("FRR", "10.0", "before it, zebra keeps its own configuration")


def _numbers(version):
    return [int(part) for part in version.split(".")[:2]]


@functools.cache
def installed(component):
    query = ["dpkg-query", "-W", "-f=${source:Upstream-Version}", PACKAGES[component]]
    return subprocess.run(query, check=True, capture_output=True, text=True).stdout


def has(component, version):
    return _numbers(installed(component)) >= _numbers(version)
