# shellcheck shell=bash
# The configuration files of Keystone, Neutron and Octavia.

write_config() {
    # The faster driver needs a compiler, which the environments of old releases do without.
    local driver=mysqldb
    [ "$OCTAVIA" = "$NEWEST_OCTAVIA" ] || driver=pymysql
    local login="auth_type = password
auth_url = $KEYSTONE_URL/v3
username = admin
password = $PASSWORD
project_name = admin
user_domain_name = Default
project_domain_name = Default"
    awk '{print "export OS_" toupper($1) "=" $3}' <<<"$login" >"$STATE/openrc"
    cat >"$STATE/etc/keystone.conf" <<END
[DEFAULT]
transport_url = fake:/
[database]
connection = mysql+mysqldb://root@localhost/keystone?unix_socket=$STATE/sql.sock
[oslo_messaging_notifications]
driver = noop
[cache]
backend = oslo_cache.dict
[identity]
password_hash_rounds = 4
[token]
expiration = 86400
[fernet_tokens]
key_repository = $STATE/keys
[fernet_receipts]
key_repository = $STATE/keys
[credential]
key_repository = $STATE/keys
END
    cat >"$STATE/etc/neutron.conf" <<END
[DEFAULT]
host = controller.example.org
core_plugin = ml2
service_plugins = ovn-router,port_forwarding,segments,trunk
auth_strategy = keystone
api_paste_config = $VENV/etc/neutron/api-paste.ini
state_path = $STATE/tmp
transport_url = fake:/
rpc_workers = 0
dhcp_agent_notification = false
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
[keystone_authtoken]
www_authenticate_uri = $KEYSTONE_URL/v3
$login
[database]
connection = mysql+mysqldb://root@localhost/neutron?unix_socket=$STATE/sql.sock
[oslo_concurrency]
lock_path = $STATE/tmp
[oslo_messaging_notifications]
driver = noop
[quotas]
quota_driver = neutron.db.quota.driver_null.DbQuotaDriverNull
[ml2]
mechanism_drivers = ovn
type_drivers = flat,vlan,geneve
tenant_network_types = geneve
project_network_types = geneve
extension_drivers = port_security
[ml2_type_flat]
flat_networks = *
[ml2_type_vlan]
network_vlan_ranges = physnet1,physnet2,rack1,rack2
[ml2_type_geneve]
vni_ranges = 1:1000
max_header_size = 38
[ovn]
ovn_nb_connection = $OVN_NB_DB
ovn_sb_connection = $OVN_SB_DB
enable_distributed_floating_ip = ${DISTRIBUTED_FIP:-true}
logical_switch_per_vlan_segment = ${SEGMENT_SWITCHES:-false}
ovn_metadata_enabled = true
dns_servers = 192.0.2.53,2001:db8::53
END
    cat >"$STATE/etc/octavia.conf" <<END
[DEFAULT]
host = controller.example.org
transport_url = fake:/
[api_settings]
auth_strategy = keystone
enabled_provider_drivers = ovn:OVN,ovn-reconciler:OVN
default_provider_driver = ovn
[keystone_authtoken]
www_authenticate_uri = $KEYSTONE_URL/v3
$login
[database]
connection = mysql+$driver://root@localhost/octavia?unix_socket=$STATE/sql.sock
[oslo_messaging]
topic = octavia
[oslo_messaging_notifications]
driver = noop
[certificates]
cert_manager = local_cert_manager
[controller_worker]
network_driver = allowed_address_pairs_driver
compute_driver = compute_noop_driver
[driver_agent]
enabled_provider_agents = ovn
status_socket_path = $STATE/octavia/status.sock
get_socket_path = $STATE/octavia/get.sock
stats_socket_path = $STATE/octavia/stats.sock
[service_auth]
$login
[neutron]
$login
[ovn]
ovn_nb_connection = $OVN_NB_DB
ovn_sb_connection = $OVN_SB_DB
END
    # The applications parse sys.argv, which under gunicorn is gunicorn's.
    local app
    for app in keystone neutron octavia; do
        cat >"$STATE/etc/${app}_app.py" <<END
import sys
sys.argv[1:] = ["--config-file", "$STATE/etc/$app.conf"]
END
    done
    for app in keystone neutron; do
        echo "from $app.wsgi.api import application" >>"$STATE/etc/${app}_app.py"
    done
    printf '%s\n' 'from octavia.api import app' 'application = app.setup_app(argv=sys.argv)' \
        >>"$STATE/etc/octavia_app.py"
}
