"""Octavia's options in a temporary directory, and stand-ins for what the plug-in talks to."""

import socket
from types import SimpleNamespace

import pytest
from octavia.api.drivers.driver_agent import driver_get
from octavia.common import config  # noqa: F401  (registers the options)
from oslo_config import cfg
from ovn_reconciler_octavia import neutron


@pytest.fixture(autouse=True)
def sockets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    for name in ("status", "stats", "get"):
        cfg.CONF.set_override(f"{name}_socket_path", f"{directory}/{name}.sock", "driver_agent")
    return directory


@pytest.fixture
def daemon(sockets):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(sockets / "ovn-reconciler.sock"))
        listener.setblocking(False)
        yield listener


@pytest.fixture
def database(monkeypatch):
    """What Octavia has committed: one IPv4 load balancer whose pool has one member."""
    members = [{"member_id": "old", "weight": 1}]
    pool = {"pool_id": "pool", "loadbalancer_id": "lb", "protocol": "UDP", "members": members}
    vip = {"vip_address": "10.0.1.5", "vip_subnet_id": "four", "vip_network_id": "net"}
    objects = {"pool": pool, "lb": {"loadbalancer_id": "lb", "pools": [pool], **vip}}
    monkeypatch.setattr(driver_get, "process_get", lambda asked: objects.get(asked["id"], {}))
    return objects


@pytest.fixture
def binary(tmp_path, monkeypatch):
    """Notes its arguments in the file returned, and exits with status 1. It is on PATH."""
    script, noted = tmp_path / "ovn-reconciler", tmp_path / "arguments"
    script.write_text(f'#!/bin/sh\necho "$@" >{noted}\nexit 1\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return noted


@pytest.fixture(name="config")
def config_file(tmp_path):
    file = tmp_path / "octavia.conf"
    file.touch()
    return file


@pytest.fixture
def drop_ins(tmp_path):
    """The first place where oslo.config looks for octavia.conf.d."""
    directory = tmp_path / "home/.octavia/octavia.conf.d"
    directory.mkdir(parents=True)
    return directory


class Neutron:
    """`faults` maps a port's name to an error, raised after the port has been made."""

    def __init__(self):
        self.held, self.faults = {}, {}
        self.cidrs = {"four": "10.0.1.0/24", "six": "fd00::/64"}

    def get(self, path, params):
        """List subnets, in pages of one."""
        assert path == "/subnets" and params["id"], "An empty filter lists every subnet."
        found = [{"id": i, "cidr": self.cidrs[i]} for i in params["id"] if i in self.cidrs]
        return SimpleNamespace(status_code=200, json=lambda: {"subnets": found[:1]})

    def add_interface(self, router, network_id, subnet_id, cidr, owner="network:router_interface"):
        self.cidrs[subnet_id] = cidr
        fields = {"network_id": network_id, "device_id": router, "device_owner": owner}
        self.create_port(f"{router}-{subnet_id}", [{"subnet_id": subnet_id}], **fields)

    def create_port(self, name, fixed_ips, **fields):
        fixed_ips = [{"ip_address": "10.0.1.100", **entry} for entry in fixed_ips]
        self.held[name] = SimpleNamespace(id=name, name=name, fixed_ips=fixed_ips, **fields)
        if name in self.faults:
            raise self.faults[name]
        return self.held[name]

    def get_port(self, port_id):
        return self.held[port_id]

    def ports(self, **filters):
        wanted = {k: v if isinstance(v, list) else [v] for k, v in filters.items()}
        ports = self.held.values()
        return (p for p in ports if all(vars(p).get(k) in v for k, v in wanted.items()))

    def delete_port(self, port_id):
        del self.held[port_id]


@pytest.fixture(autouse=True)
def network(monkeypatch):
    fake = Neutron()
    monkeypatch.setattr(neutron, "client", lambda: fake)
    return fake
