"""A node as edpm-ansible prepares it for ovn-bgp-agent's container, with TLS to OVN."""

import json
import socket

from rig.leaf import NODE_AS
from rig.wait import until

KOLLA = "/var/lib/kolla/config_files"
KEY, CERTIFICATE, AUTHORITY = (
    f"/etc/pki/tls/{name}" for name in ("private/ovndb.key", "certs/ovndb.crt", "certs/ovndbca.crt")
)
CONFIG_JSON = {
    "command": "/usr/bin/ovn-bgp-agent --config-dir /etc/ovn-bgp-agent",
    "config_files": [
        {
            "source": f"{KOLLA}/src/etc/ovn-bgp-agent/*",
            "dest": "/etc/ovn-bgp-agent/",
            "merge": True,
            "preserve_properties": True,
        }
    ],
}
AGENT_CONF = f"""[DEFAULT]
debug=True
reconcile_interval=300
expose_tenant_networks=False
expose_ipv6_gua_tenant_networks=False
driver=nb_ovn_bgp_driver
bgp_AS={NODE_AS}
bgp_nic=bgp-nic
bgp_vrf=bgp-vrf
bgp_vrf_table_id=10
ovsdb_connection=tcp:127.0.0.1:6640

[ovn]
ovn_nb_private_key={KEY}
ovn_nb_certificate={CERTIFICATE}
ovn_nb_ca_cert={AUTHORITY}

[agent]
root_helper=sudo ovn-bgp-agent-rootwrap /etc/ovn-bgp-agent/rootwrap.conf
"""
MAKE_CERTIFICATES = """
request() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@"; }
cd "$0"
request -subj /CN=authority -keyout ca.key -out ca.crt
request -subj /CN=node -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE
"""


def prepare(node, directory):
    """Write the files, open the databases' ports, and return the container's volumes."""
    host = node.host
    host.run("sh", "-ec", MAKE_CERTIFICATES, str(directory))
    node.switch.db.control("ovsdb-server/add-remote", "ptcp:6640:127.0.0.1")
    # The rig's central host has no address, so a relay on the node gives its database a port.
    host.spawn(
        "relay",
        *("ovsdb-server", f"relay:OVN_Northbound:{node.central.nb.remote}"),
        *("--remote=pssl:6641:127.0.0.1", "--unixctl=/run/relay.ctl", "-vsyslog:off"),
        *(f"-p{directory}/tls.key", f"-c{directory}/tls.crt", f"-C{directory}/ca.crt"),
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 6641)) == 0

    until("the relay to listen", lambda: host.call(listens))
    configs = directory / "src/etc/ovn-bgp-agent"
    configs.mkdir(parents=True)
    (configs / "bgp-agent.conf").write_text(AGENT_CONF)
    (configs / "10-neutron-ovn.conf").write_text("[ovn]\novn_nb_connection = ssl:127.0.0.1:6641\n")
    (directory / "config.json").write_text(json.dumps(CONFIG_JSON))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind(str(directory / "log"))
    return {
        "/etc/hosts": ("/etc/hosts", "ro"),
        "/etc/localtime": ("/etc/localtime", "ro"),
        "/dev/log": (directory / "log", "rw"),
        "/etc/iproute2": ("/etc/iproute2", "rw"),
        f"{KOLLA}/config.json": (directory / "config.json", "ro"),
        f"{KOLLA}/src": (directory / "src", "ro"),
        "/run/frr": ("/run/frr", "rw"),
        "/run/openvswitch": ("/run/openvswitch", "rw"),
        AUTHORITY: (directory / "ca.crt", "ro"),
        CERTIFICATE: (directory / "tls.crt", "ro"),
        KEY: (directory / "tls.key", "ro"),
    }
