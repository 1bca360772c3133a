//! Reads and checks a node's files and variables.

use anyhow::Result;

use super::options::{Config, IGNORED_SECTIONS, OVN, UsedBy, is_ignored, spec, specs};
use super::validate::validate;
use crate::config::balancers::load::reads_variable;
use crate::config::ini::{self, DEFAULT, Entry, Ini, Layer};
use crate::config::rules;
use crate::config::sources::ConfigSources;
use crate::config::table::Reader;
use crate::config::toml_file::to_text;
use crate::config::warnings::{KnownNames, OptionName, Warning, error_with_warnings};

/// The options that can keep a tenant's network from being announced.
const TENANT_LIMITS: &[&str] = &[
    "expose_tenant_networks",
    "expose_ipv6_gua_tenant_networks",
    "require_snat_disabled_for_tenant_networks",
    "address_scopes",
    "protected_prefixes",
];

/// Returns the configuration and the warnings about it. The error has a line for each bad option.
pub fn load(sources: &ConfigSources) -> Result<(Config, Vec<Warning>)> {
    let mut warnings = Vec::new();
    let layers = sources.read(&mut warnings)?;
    interpret(layers, &sources.env, warnings)
}

pub(crate) fn interpret(
    layers: Vec<Layer>,
    env: &[(String, String)],
    mut warnings: Vec<Warning>,
) -> Result<(Config, Vec<Warning>)> {
    let mut ini = Ini::new(layers, env);
    declare_options(&mut ini);

    let mut reader = Reader::<Config>::default();
    let mut doubts = Vec::new();
    for spec in specs() {
        let entry = ini.entry(spec.section, spec.key);
        let doubt = entry.and_then(|entry| reader.set(spec, &ini, spec.section, &entry));
        doubts.extend(doubt.filter(|_| spec.used_by != Some(UsedBy::Nobody)));
    }
    let about = |section, key, cause: &str| match ini.entry(section, key) {
        Some(entry) => entry.error(cause).to_string(),
        None => format!("{}: {cause}", ini::label(section, key)),
    };
    // A value that could not be parsed has left a default behind, and a complaint about that would mislead.
    if !reader.faults.iter().any(|(spec, _)| spec.is_used_in(&reader.options)) {
        let refused = validate(&reader.options).into_iter();
        reader.faults.extend(refused.map(|(spec, cause)| (spec, about(spec.section, spec.key, &cause))));
    }

    let names = known_names(&reader.options);
    warnings.extend(ini.layers.iter().flat_map(|layer| names.check_file(layer)));
    // Both roles read the same environment, and both have a section [ovn].
    let variables = ini.env.keys().filter(|name| !reads_variable(name));
    warnings.extend(variables.filter_map(|name| names.check_variable(name)));
    warnings.extend(doubts);
    let odd_scope = odd_scope(&reader.options.address_scopes);
    warnings.extend(odd_scope.map(|cause| Warning::new(about(DEFAULT, "address_scopes", &cause))));

    let mut errors = Vec::new();
    let mut config = reader.finish(&mut errors, &mut warnings);
    match rules::read(&ini.layers, &config.settings(), &mut warnings) {
        Ok(rules) => config.rules = rules,
        Err(faults) => errors.extend(faults.iter().map(ToString::to_string)),
    }
    if errors.is_empty() { Ok((config, warnings)) } else { Err(error_with_warnings(errors, &warnings)) }
}

/// Tells `ini` the default of every option, for `$` references, and that `[ovn]` was once part of `[DEFAULT]`.
fn declare_options(ini: &mut Ini) {
    let defaults = Config::default();
    for spec in specs() {
        let default = (spec.get)(&defaults).as_ref().map(to_text);
        ini.declared.insert((spec.section.into(), spec.key.into()), default.unwrap_or_default());
    }
    ini.moved.extend(specs().filter(|spec| spec.section == OVN).map(|spec| (spec.key, OVN)));
}

fn known_names(config: &Config) -> KnownNames {
    // A lost line for a switch that is off anyway exposes nothing.
    let is_needed = |key: &&str| match *key {
        "expose_tenant_networks" => config.expose_tenant_networks,
        "expose_ipv6_gua_tenant_networks" => config.expose_ipv6_gua_tenant_networks,
        _ => true,
    };
    KnownNames {
        options: specs().map(|spec| OptionName { section: spec.section, key: spec.key }).collect(),
        common_options: Vec::new(),
        own_section: None,
        ignored_sections: IGNORED_SECTIONS,
        is_ignored,
        remark: |Entry { section, key, .. }| {
            (section == DEFAULT && spec(OVN, key).is_some())
                .then(|| format!("{key} is deprecated in [DEFAULT]; move it to [{OVN}]"))
        },
        limits: TENANT_LIMITS,
        needed_limits: TENANT_LIMITS.iter().copied().filter(is_needed).collect(),
    }
}

/// Points out an address scope that can match nothing. Its networks would stay unannounced with no other sign.
fn odd_scope(scopes: &[String]) -> Option<String> {
    let is_id = |scope: &str| uuid::Uuid::try_parse(scope).is_ok_and(|id| id.to_string() == scope);
    let odd = scopes.iter().find(|scope| !is_id(scope))?;
    Some(format!("{odd:?} is not a Neutron id; give lower-case UUIDs, separated by commas"))
}
