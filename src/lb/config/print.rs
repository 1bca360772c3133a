//! The options of load balancers as `config` prints them.

use std::path::Path;

use toml::Value;

use super::{Config, OWN};
use crate::config::{toml_line as line, toml_seconds as seconds};
use crate::ovsdb::Options;

impl Config {
    /// Each option with its effective value, under its name in `octavia.conf`. Secrets are left out.
    pub fn to_toml(&self) -> String {
        let mut ovn = [database("nb", &self.nb), database("sb", &self.sb)].concat();
        let probe = self.nb.probe.map_or(0, |probe| probe.as_millis().try_into().unwrap_or(i64::MAX));
        ovn += &line("ovsdb_connection_timeout", Some(seconds(self.nb.timeout)));
        ovn += &line("ovsdb_probe_interval", Some(probe.into()));
        ovn += &line("ovsdb_retry_max_interval", Some(seconds(self.nb.max_backoff)));
        let own = [
            ("poll_interval", self.poll_interval),
            ("audit_interval", self.audit_interval),
            ("report_timeout", self.report_timeout),
        ];
        let sections = [
            ("ovn", ovn),
            ("service_auth", self.octavia.to_toml()),
            ("neutron", self.neutron.to_toml()),
            ("driver_agent", line("status_socket_path", Some(path(&self.status_socket)))),
            (OWN, own.map(|(name, time)| line(name, Some(seconds(time)))).concat()),
        ];
        sections.map(|(name, lines)| format!("[{name}]\n{lines}")).join("\n")
    }
}

fn database(name: &str, options: &Options) -> String {
    let tls = options.tls.as_ref();
    let values = [
        ("connection", Some(options.remotes.to_string().into())),
        ("private_key", tls.map(|tls| path(&tls.private_key))),
        ("certificate", tls.map(|tls| path(&tls.certificate))),
        ("ca_cert", tls.map(|tls| path(&tls.ca_cert))),
    ];
    values.map(|(option, value)| line(&format!("ovn_{name}_{option}"), value)).concat()
}

fn path(path: &Path) -> Value {
    path.display().to_string().into()
}
