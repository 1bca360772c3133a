//! Fuzzes configuration files.

use ovn_reconciler::config::fuzz;
use ovn_reconciler::openstack::Account;

use super::{Parser, assert_inert};

pub const INI: Parser = Parser {
    name: "INI",
    rounds: 300,
    seeds: || {
        let utf16 = "\u{feff}[DEFAULT]\r\ndebug = on\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        vec![EVERYTHING.into(), REFERENCES.into(), utf16.collect()]
    },
    accepts: |input| fuzz::ini(input, assert_inert),
};
pub const TOML: Parser = Parser {
    name: "TOML",
    rounds: 300,
    seeds: || {
        let everything = fuzz::to_toml(EVERYTHING);
        vec![
            everything.into(),
            RULES.into(),
            "bgp_AS = 1.10\nbgp_vrf_table_id = 0x10\novn = { ovn_sb_connection = ['tcp:a'] }".into(),
        ]
    },
    accepts: |input| fuzz::toml(input, assert_inert),
};
pub const OCTAVIA: Parser = Parser {
    name: "octavia.conf",
    rounds: 300,
    seeds: || vec![OCTAVIA_CONF.into()],
    accepts: |input| fuzz::octavia(input).is_some_and(|options| Account::both(&options).is_ok()),
};

const EVERYTHING: &str = include_str!("../../../../fixtures/config/everything.conf");
const RULES: &str = "[communities]\na = '1:2'\n[[announce]]\nname = 'b'\nannounce = false\n\
    match = { role = ['vm'], family = 'ipv6', prefix = '2001:db8::/32', physnet = 'c' }\n[[announce]]\n\
    match.project = '0123456789abcdef0123456789abcdef'\n\
    set = { communities = ['a', 'no-export', '3:4:5'], local_preference = 6, med = 7, prepend = 8 }\n";
const REFERENCES: &str = "[DEFAULT]\nlog_dir: '/a$$b\\$c'\nlog_file = ${log_dir}/$bgp_nic\naddress_scopes = a,\n  b\n\
    ; comment\novn_sb_connection = unix:$state_dir/a,b, tcp:[fe80::1%a]\n[OVN]\novn_nb_connection = ${ovn.ovn_sb_connection}\n";
const OCTAVIA_CONF: &str = "[service_auth]\nauth_type = password\nauth_url = http://[::1]:5000/v3\nusername = a\n\
    password = b$$\nproject_name = c\ndefault_domain_id = d\nvalid_interfaces = internal,public\ntimeout = 1.5\n\
    [neutron]\nauth_section = other\nendpoint_override = https://example.org/\n\
    [other]\nauth_type = v3applicationcredential\nauth_url = ${service_auth.auth_url}\n\
    application_credential_id = e\napplication_credential_secret = f\n\
    [ovn]\novn_nb_connection = ssl:a:1\novsdb_probe_interval = 1_000\novsdb_retry_max_interval = 3\n\
    [ovn_reconciler]\npoll_interval = 0.5\n";
