//! Fuzzing of configuration files.
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

use std::path::Path;

use super::ini::{self, Ini, Layer, files};
use super::{Config, Loaded, interpret, toml_file};
use crate::fuzz::{Parser, assert_inert};

pub const INI: Parser = Parser {
    name: "INI",
    rounds: 300,
    seeds: || {
        let utf16 = "\u{feff}[DEFAULT]\r\ndebug = on\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        vec![EVERYTHING.into(), REFERENCES.into(), utf16.collect()]
    },
    accepts: |input| accepts(ini::parse, input),
};
pub const TOML: Parser = Parser {
    name: "TOML",
    rounds: 300,
    seeds: || {
        let everything = load(ini::parse, EVERYTHING.as_bytes()).unwrap().config.to_toml();
        vec![
            everything.into(),
            "bgp_AS = 1.10\nbgp_vrf_table_id = 0x10\novn = { ovn_sb_connection = ['tcp:a'] }".into(),
        ]
    },
    accepts: |input| accepts(toml_file::parse, input),
};
pub const OCTAVIA: Parser =
    Parser { name: "octavia.conf", rounds: 300, seeds: || vec![OCTAVIA_CONF.into()], accepts: octavia };

const EVERYTHING: &str = include_str!("../../fixtures/config/everything.conf");
const REFERENCES: &str = "[DEFAULT]\nlog_dir: '/a$$b\\$c'\nlog_file = ${log_dir}/$bgp_nic\naddress_scopes = a,\n  b\n\
    ; comment\novn_sb_connection = unix:$state_dir/a,b, tcp:[fe80::1%a]\n[OVN]\novn_nb_connection = ${ovn.ovn_sb_connection}\n";
const OCTAVIA_CONF: &str = "[service_auth]\nauth_type = password\nauth_url = http://[::1]:5000/v3\nusername = a\n\
    password = b$$\nproject_name = c\ndefault_domain_id = d\nvalid_interfaces = internal,public\ntimeout = 1.5\n\
    [neutron]\nauth_section = other\nendpoint_override = https://example.org/\n\
    [other]\nauth_type = v3applicationcredential\nauth_url = ${service_auth.auth_url}\n\
    application_credential_id = e\napplication_credential_secret = f\n\
    [ovn]\novn_nb_connection = ssl:a:1\novsdb_probe_interval = 1_000\novsdb_retry_max_interval = 3\n\
    [ovn_reconciler]\npoll_interval = 0.5\n";

type Syntax = fn(&Path, &str) -> Result<Layer, ini::Error>;

fn load(syntax: Syntax, input: &[u8]) -> anyhow::Result<Loaded> {
    interpret(vec![syntax(Path::new("file"), &files::decode(input))?], &[], Vec::new())
}

/// What `config` prints, and what a snapshot holds, is read back as the same configuration.
fn accepts(syntax: Syntax, input: &[u8]) -> bool {
    let loaded = load(syntax, input).inspect_err(|error| assert_inert(&error.to_string()));
    let Ok(Loaded { config, warnings, .. }) = loaded else { return false };
    warnings.iter().for_each(|warning| assert_inert(warning));
    assert_eq!(load(toml_file::parse, config.to_toml().as_bytes()).unwrap().config, config);
    assert_eq!(serde_json::from_value::<Config>(serde_json::json!(config)).unwrap(), config);
    true
}

fn octavia(input: &[u8]) -> bool {
    let mut ini = Ini::default();
    ini.add_text(Path::new("file"), &files::decode(input)).is_ok()
        && crate::lb::Config::from_ini(&ini)
            .inspect(|config| drop(config.to_toml().parse::<toml::Table>().unwrap()))
            .is_ok()
}
