//! Warnings about `octavia.conf`. Most of the file is Octavia's own, so outside our section only a name
//! that nearly matches one that we read is pointed out.

use super::OWN;
use crate::config::ini::names::{self, did_you_mean, is_slip, nearest};
use crate::config::ini::{DEFAULT, Entry, Error, Ini, MOST_WARNINGS, Origin, Raw, label, variable};
use crate::openstack::ACCOUNT_OPTIONS;

const OWN_OPTIONS: &[&str] = &["poll_interval", "audit_interval", "report_timeout"];
const OVN_OPTIONS: &[&str] = &[
    "ovn_nb_connection",
    "ovn_nb_private_key",
    "ovn_nb_certificate",
    "ovn_nb_ca_cert",
    "ovn_sb_connection",
    "ovn_sb_private_key",
    "ovn_sb_certificate",
    "ovn_sb_ca_cert",
    "ovsdb_connection_timeout",
    "ovsdb_probe_interval",
    "ovsdb_retry_max_interval",
];
const SECTIONS: [(&str, &[&str]); 5] = [
    (OWN, OWN_OPTIONS),
    ("ovn", OVN_OPTIONS),
    ("service_auth", ACCOUNT_OPTIONS),
    ("neutron", ACCOUNT_OPTIONS),
    ("driver_agent", &["status_socket_path"]),
];
/// OpenStack's own options and sections that are spelt nearly like one of ours.
const LOOKALIKES: [&str; 3] = ["ovs", "stats_socket_path", "auth_uri"];

pub(super) fn warnings(ini: &Ini) -> Vec<String> {
    let of_files = ini.layers().iter().flat_map(|layer| {
        let of_sections = layer.sections.iter().filter_map(|(name, origin)| about_section(name, origin));
        let of_entries = layer.entries.iter().flat_map(|entry| {
            about_entry(entry).map(|cause| entry.origin.error(cause)).into_iter().chain(hidden_lines(entry))
        });
        of_sections.chain(of_entries).take(MOST_WARNINGS)
    });
    of_files.chain(ini.variables().filter_map(about_variable)).map(|warning| warning.to_string()).collect()
}

fn options_of(section: &str) -> &'static [&'static str] {
    SECTIONS.iter().find(|(name, _)| *name == section).map_or(&[], |(_, options)| options)
}

fn about_section(written: &str, origin: &Origin) -> Option<Error> {
    let (meant, _) = SECTIONS.iter().find(|(name, _)| is_slip(written.trim(), name))?;
    (*meant != written && !LOOKALIKES.contains(&written))
        .then(|| origin.error(format!("unknown section [{written}] is ignored; did you mean [{meant}]?")))
}

fn about_entry(entry: &Entry) -> Option<String> {
    let (section, key) = (entry.section.as_str(), entry.key.as_str());
    let options = options_of(section);
    if options.contains(&key) {
        return about_value(entry).map(|doubt| format!("{}: {doubt}", label(section, key)));
    }
    if section == DEFAULT && key == "config_source" {
        return Some("config_source is not followed; put the options that it supplies in a file".to_owned());
    }
    if let Some((home, _)) = SECTIONS.iter().take(2).find(|(_, options)| options.contains(&key)) {
        return Some(format!("{key} is ignored in [{section}]; move it to [{home}]"));
    }
    let meant = match section {
        OWN => nearest(key, options.iter().map(|name| (name, *name))),
        _ if LOOKALIKES.contains(&key) => return None,
        _ => Some(*options.iter().find(|name| is_slip(key, name))?),
    };
    Some(names::unknown(entry, meant) + &did_you_mean(meant))
}

fn about_value(entry: &Entry) -> Option<&'static str> {
    let is_blank_remote = entry.key.ends_with("_connection") && entry.raw == Raw::Template(String::new());
    entry.doubt().or(is_blank_remote.then_some("it is empty, so the server is looked for on this host"))
}

fn hidden_lines(entry: &Entry) -> impl Iterator<Item = Error> {
    let is_ours = |name: &str| {
        options_of(&entry.section).contains(&name)
            || SECTIONS.iter().any(|(section, _)| name.eq_ignore_ascii_case(&format!("[{section}]")))
    };
    let hidden = names::indented(entry).into_iter().filter(move |(_, name)| is_ours(name));
    hidden.map(|(origin, _)| origin.error(names::hidden_in(entry)))
}

fn about_variable(name: &str) -> Option<Error> {
    let upper = name.to_uppercase();
    let key = upper.strip_prefix(&variable(OWN, ""))?;
    let real = OWN_OPTIONS.iter().map(|option| (option, variable(OWN, option)));
    real.clone().all(|(_, real)| real != name).then(|| {
        let guess = did_you_mean(nearest(key, real));
        Origin::Variable(name.to_owned()).error(format!("names no option, and is ignored{guess}"))
    })
}
