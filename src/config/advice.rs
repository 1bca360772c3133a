//! Warnings about text that is valid, but is unlikely to mean what its writer meant.

use super::ini::names::{self, did_you_mean, nearest};
use super::ini::{DEFAULT, Entry, Layer, MOST_WARNINGS, Origin, variable};
use super::options::{IGNORED_OPTIONS, IGNORED_SECTIONS, OVN, RETIRED_OPTIONS, sections, spec, specs};
use super::table::Spec;

/// Options of octavia.conf in a section that the node's files have too. Both read the same variables.
const OCTAVIA_OVN_OPTIONS: [&str; 3] =
    ["ovsdb_connection_timeout", "ovsdb_probe_interval", "ovsdb_retry_max_interval"];

pub(super) struct Warning {
    pub text: String,
    /// The option that the line was meant to set, and does not.
    pub lost: Option<&'static Spec>,
}

impl Warning {
    fn at(origin: &Origin, cause: impl Into<String>, lost: Option<&'static Spec>) -> Self {
        Self { text: origin.error(cause).to_string(), lost }
    }
}

/// Unknown and deprecated names, and options that indentation hides.
pub(super) fn about_layer(layer: &Layer) -> Vec<Warning> {
    let known = sections();
    let is_unknown = |section: &str| !known.contains(&section) && !IGNORED_SECTIONS.contains(&section);
    let of_sections =
        layer.sections.iter().filter(|(section, _)| is_unknown(section)).map(|(section, origin)| {
            let guess = did_you_mean(nearest(section, known.iter().map(|name| (name, format!("[{name}]")))));
            (origin.clone(), format!("unknown section [{section}] is ignored{guess}"), None)
        });
    let of_entries = layer.entries.iter().flat_map(|entry| {
        let advice =
            if known.contains(&entry.section.as_str()) { about_name(entry) } else { stranded(entry) };
        advice.map(|(cause, lost)| (entry.origin.clone(), cause, lost)).into_iter().chain(hidden_lines(entry))
    });
    let mut all = of_sections.chain(of_entries);
    let first = all.by_ref().take(MOST_WARNINGS);
    let mut warnings: Vec<_> = first.map(|(origin, cause, lost)| Warning::at(&origin, cause, lost)).collect();
    let more = all.next();
    warnings
        .extend(more.map(|(origin, ..)| Warning::at(&origin, "from here on, warnings are left out", None)));
    warnings
}

type Advice = (String, Option<&'static Spec>);

fn hidden_lines(entry: &Entry) -> impl Iterator<Item = (Origin, String, Option<&'static Spec>)> {
    names::indented(entry).into_iter().filter_map(move |(origin, name)| {
        let lost = specs().find(|spec| spec.key == name).or_else(|| tenant_limit_like(name));
        let is_section = sections().iter().any(|section| name.eq_ignore_ascii_case(&format!("[{section}]")));
        (lost.is_some() || is_section).then(|| (origin, names::hidden_in(entry), lost))
    })
}

fn tenant_limit_like(name: &str) -> Option<&'static Spec> {
    specs().find(|spec| spec.limits_tenants() && names::is_slip(name, spec.key))
}

/// The warning about an unknown section speaks for its options, but one that limits tenants gets its own.
fn stranded(entry: &Entry) -> Option<Advice> {
    let spec = tenant_limit_like(&entry.key)?;
    Some((misplaced(entry, spec), Some(spec)))
}

fn misplaced(entry: &Entry, spec: &Spec) -> String {
    format!("{} is ignored in [{}]; move it to [{}]", spec.key, entry.section, spec.section)
}

fn about_name(entry: &Entry) -> Option<Advice> {
    let (section, key) = (entry.section.as_str(), entry.key.as_str());
    if spec(section, key).is_some() || is_ignored(section, key) {
        return None;
    }
    if section == DEFAULT && spec(OVN, key).is_some() {
        return Some((format!("{key} is deprecated in [DEFAULT]; move it to [{OVN}]"), None));
    }
    if let Some(spec) = specs().find(|spec| spec.key == key) {
        return Some((misplaced(entry, spec), Some(spec)));
    }
    let (own, others): (Vec<_>, Vec<_>) = specs().partition(|spec| spec.section == section);
    let meant = nearest(key, own.into_iter().chain(others).map(|spec| (spec.key, spec)));
    let guess = did_you_mean(meant.map(|spec| match spec.section == section {
        true => spec.key.to_owned(),
        false => format!("[{}] {}", spec.section, spec.key),
    }));
    Some((names::unknown(entry, meant.map(|spec| spec.key)) + &guess, meant))
}

fn is_ignored(section: &str, key: &str) -> bool {
    let matches = |pattern: &&str| match pattern.split_once('*') {
        Some((start, end)) => key.starts_with(start) && key.ends_with(end),
        None => key == *pattern,
    };
    RETIRED_OPTIONS.contains(&(section, key)) || section == DEFAULT && IGNORED_OPTIONS.iter().any(matches)
}

/// A variable that is meant for one of our sections, but names no option.
pub(super) fn about_variable(name: &str) -> Option<Warning> {
    let upper = name.to_uppercase();
    let (section, key) = sections()
        .into_iter()
        .find_map(|section| Some((section, upper.strip_prefix(&variable(section, ""))?.to_lowercase())))?;
    let is_real = specs().any(|spec| variable(spec.section, spec.key) == name);
    if is_real || is_ignored(section, &key) || section == OVN && OCTAVIA_OVN_OPTIONS.contains(&key.as_str()) {
        return None;
    }
    let meant = nearest(&key, specs().map(|spec| (spec.key, spec)));
    let guess = did_you_mean(meant.map(|spec| variable(spec.section, spec.key)));
    let origin = Origin::Variable(name.to_owned());
    Some(Warning::at(&origin, format!("names no option, and is ignored{guess}"), meant))
}

/// A scope that can match nothing keeps its networks unannounced, with no other sign.
pub(super) fn about_scopes(scopes: &[String]) -> Option<String> {
    let is_id = |scope: &str| uuid::Uuid::try_parse(scope).is_ok_and(|id| id.to_string() == scope);
    let odd = scopes.iter().find(|scope| !is_id(scope))?;
    Some(format!("{odd:?} is not a Neutron id; give lower-case UUIDs, separated by commas"))
}
