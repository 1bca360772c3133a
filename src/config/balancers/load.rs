//! Reads and checks `octavia.conf`, and fills in what one section takes from another.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use super::options::{
    ACCOUNT, AccountOptions, BalancerOptions, DRIVER_AGENT, GENERAL, Lookup, NEUTRON, NO_LOGIN, OVN, OWN,
    SERVICE_AUTH,
};
use crate::config::ini::{DEFAULT, Entry, Ini, Origin, Raw, Shape, label, screen, variable};
use crate::config::sources::{environment, read_octavia_files};
use crate::config::table::Reader;
use crate::config::warnings::{KnownNames, OptionName, Warning, error_with_warnings};

/// Python's HTTP library takes the first of these in place of the system's CA certificates.
const CA_VARIABLES: [&str; 2] = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
const PUBLIC: &str = "public";

impl BalancerOptions {
    /// Returns the options and the warnings about them. The error has a line for each bad option.
    pub fn load(paths: &[PathBuf]) -> Result<(Self, Vec<Warning>)> {
        let (mut options, warnings) = Self::interpret(&Ini::new(read_octavia_files(paths)?, &environment()))?;
        for account in [&mut options.octavia, &mut options.neutron] {
            account.files = paths.to_vec();
            account.take_ca_from_environment()?;
        }
        Ok((options, warnings))
    }

    pub(crate) fn interpret(ini: &Ini) -> Result<(Self, Vec<Warning>)> {
        let names = known_names();
        let mut warnings: Vec<_> = ini.layers.iter().flat_map(|layer| names.check_file(layer)).collect();
        warnings.extend(ini.env.keys().filter_map(|name| names.check_variable(name)));

        let (mut reader, mut errors) = (Reader::<Self>::default(), Vec::new());
        for spec in GENERAL {
            let entry = first_set(ini, &[spec.section], spec.keys);
            warnings.extend(entry.and_then(|entry| reader.set(spec, ini, spec.section, &entry)));
        }
        let mut options = reader.finish(&mut errors, &mut warnings);
        options.octavia = read_account(ini, SERVICE_AUTH, &mut warnings).finish(&mut errors, &mut warnings);
        options.neutron = read_account(ini, NEUTRON, &mut warnings).finish(&mut errors, &mut warnings);
        options.complete();

        // Both accounts may have read the same line.
        let errors = errors.into_iter().unique().collect_vec();
        let warnings = warnings.into_iter().unique().collect_vec();
        if errors.is_empty() { Ok((options, warnings)) } else { Err(error_with_warnings(errors, &warnings)) }
    }

    /// Gives the options that depend on others, or have limits, their effective values.
    fn complete(&mut self) {
        // ovn-octavia-provider has one TLS setting for both databases, so a file given for one serves the other.
        for (nb, sb) in [
            (&mut self.ovn_nb_private_key, &mut self.ovn_sb_private_key),
            (&mut self.ovn_nb_certificate, &mut self.ovn_sb_certificate),
            (&mut self.ovn_nb_ca_cert, &mut self.ovn_sb_ca_cert),
        ] {
            *nb = nb.take().or_else(|| sb.clone());
            *sb = sb.take().or_else(|| nb.clone());
        }
        if self.probe_milliseconds > 0 {
            self.probe_milliseconds = self.probe_milliseconds.max(1000);
        }
        let limit = Self::default().max_retry_seconds;
        if !(1..=limit).contains(&self.max_retry_seconds) {
            self.max_retry_seconds = limit;
        }

        // Octavia never calls itself, so deployment tools give the region and the interface only in [neutron].
        let Self { octavia, neutron, .. } = self;
        octavia.region_name = octavia.region_name.take().or_else(|| neutron.region_name.clone());
        if neutron.valid_interfaces.is_empty() {
            neutron.valid_interfaces.push(PUBLIC.to_owned());
        }
        if octavia.valid_interfaces.is_empty() {
            octavia.valid_interfaces =
                neutron.valid_interfaces.iter().cloned().chain([PUBLIC.to_owned()]).unique().collect();
        }
    }
}

impl AccountOptions {
    /// Reads this account's credentials again from its files. Returns `None` if that is not possible.
    pub(crate) fn read_again(&self) -> Option<Self> {
        // Opening a pipe for the second time would block.
        let are_files = self.files.iter().all(|path| path.is_file() || path.is_dir());
        let layers = are_files.then(|| read_octavia_files(&self.files))?.ok()?;
        let (mut errors, mut warnings) = (Vec::new(), Vec::new());
        let reader = read_account(&Ini::new(layers, &environment()), self.section, &mut warnings);
        Some(reader.finish(&mut errors, &mut warnings)).filter(|_| errors.is_empty())
    }

    fn take_ca_from_environment(&mut self) -> Result<()> {
        let mut set = CA_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        if let (None, Some((name, path))) = (&self.cafile, set.find(|(_, path)| !path.is_empty())) {
            screen::refuse_secret(&path.to_string_lossy())
                .map_err(|why| Origin::Variable(name.to_owned()).error(why))?;
            (self.cafile, self.ca_variable) = (Some(path.into()), Some(name));
        }
        Ok(())
    }
}

fn read_account(ini: &Ini, own: &'static str, warnings: &mut Vec<Warning>) -> Reader<AccountOptions> {
    // These values only steer the search. A bad one is reported when the loop below reads it.
    let peek = |sections: &[&str], key| {
        let entry = first_set(ini, sections, &[key])?;
        Some(ini.text(&entry.section, &entry, Shape::Secret).unwrap_or_default())
    };
    let stands_alone = peek(&[own], "auth_url").is_some()
        || peek(&[own], "auth_type").is_some_and(|auth_type| NO_LOGIN.contains(&auth_type.as_str()));
    let login_section = if stands_alone { own } else { SERVICE_AUTH };
    // Only credentials come from an auth_section: in [keystone_authtoken], the region is Keystone's own.
    let auth_section = peek(&[own, login_section], "auth_section").map(|name| name.to_lowercase());
    let credentials = auth_section.as_deref().map_or(vec![own, login_section], |name| vec![name]);

    let service_type = if own == NEUTRON { "network" } else { "load-balancer" }.to_owned();
    let options = AccountOptions { section: own, login_section, service_type, ..AccountOptions::default() };
    let mut reader = Reader { options, faults: Vec::new() };
    for spec in ACCOUNT {
        let sections = match spec.section {
            Lookup::Own => vec![own],
            Lookup::Inherited => vec![own, login_section],
            Lookup::Credential => credentials.clone(),
            Lookup::AuthType => [&credentials[..], &[SERVICE_AUTH]].concat(),
        };
        let entry = first_set(ini, &sections, spec.keys);
        warnings.extend(entry.and_then(|entry| reader.set(spec, ini, &entry.section, &entry)));
    }
    // The credentials of that section are now the account's own.
    reader.options.auth_section = None;
    reader
}

/// Finds an option under any of its keys, in the first section that sets it. An empty value counts as none.
fn first_set(ini: &Ini, sections: &[&str], keys: &[&str]) -> Option<Entry> {
    let mut entries =
        sections.iter().flat_map(|section| keys.iter().filter_map(|key| ini.entry(section, key)));
    let is_blank =
        |key: &str, text: &str| if screen::names_secret(key) { text } else { text.trim() }.is_empty();
    entries.find(|entry| {
        !ini.text(&entry.section, entry, Shape::Secret).is_ok_and(|text| is_blank(&entry.key, &text))
    })
}

/// Tells whether the environment variable sets an option of the load balancers, other than an account's.
pub(crate) fn reads_variable(name: &str) -> bool {
    GENERAL.iter().any(|spec| variable(spec.section, spec.key) == name)
}

fn known_names() -> KnownNames {
    let general = GENERAL.iter().map(|spec| OptionName { section: spec.section, key: spec.key });
    let (mut common_options, options): (Vec<_>, _) = general.partition(|it| it.section == DRIVER_AGENT);
    for section in [SERVICE_AUTH, NEUTRON] {
        common_options
            .extend(ACCOUNT.iter().flat_map(|spec| spec.keys).map(|key| OptionName { section, key }));
    }
    KnownNames {
        options,
        common_options,
        own_section: Some(OWN),
        // OpenStack has a section and two options that are spelt nearly like ours.
        ignored_sections: &["ovs"],
        is_ignored: |section, key| section != OWN && matches!(key, "stats_socket_path" | "auth_uri"),
        remark,
        limits: &[],
        needed_limits: Vec::new(),
    }
}

fn remark(Entry { section, key, raw, .. }: &Entry) -> Option<String> {
    match (section.as_str(), key.as_str(), raw) {
        (DEFAULT, "config_source", _) => {
            Some("config_source is not followed; put the options that it supplies in a file".to_owned())
        }
        (OVN, "ovn_nb_connection" | "ovn_sb_connection", Raw::Template(text) | Raw::Literal(text))
            if text.is_empty() =>
        {
            Some(format!("{}: it is empty, so the server is looked for on this host", label(section, key)))
        }
        _ => None,
    }
}
