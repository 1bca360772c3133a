//! The configuration: one typed model, read from TOML or from ovn-bgp-agent's INI files.

mod advice;
mod checks;
mod connections;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
pub mod ini;
mod options;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod toml_file;
mod value;

use ini::{DEFAULT, Entry, Ini, Layer, Raw};
use options::{OVN, specs};
use table::{Spec, Users};

pub use options::{Config, Logging};
pub use sources::{EMPTY_FILE, Source, Sources, environment};
pub use toml_file::{line as toml_line, seconds as toml_seconds};

#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: Config,
    /// One line each, safe to print.
    pub warnings: Vec<String>,
    /// Those of the warnings that are about a line which would have limited tenant exposure.
    pub lost_limits: Vec<String>,
}

/// Reads and checks everything. The error has a line for each bad option.
pub fn load(sources: &Sources) -> anyhow::Result<Loaded> {
    let mut warnings = Vec::new();
    let layers = sources.read(&mut warnings)?;
    interpret(layers, &sources.env, warnings)
}

fn interpret(
    layers: Vec<Layer>,
    env: &[(String, String)],
    mut warnings: Vec<String>,
) -> anyhow::Result<Loaded> {
    let mut ini = declare(env.iter().cloned());
    let mut advice = Vec::new();
    for layer in layers {
        advice.extend(advice::about_layer(&layer));
        ini.add(layer);
    }
    advice.extend(env.iter().filter_map(|(name, _)| advice::about_variable(name)));
    warnings.extend(advice.iter().map(|warning| warning.text.clone()));

    let mut config = Config::default();
    let mut faults = Vec::new();
    for spec in specs() {
        let Some(entry) = ini.entry(spec.section, spec.key) else { continue };
        match (set(&mut config, spec, &ini, &entry), entry.doubt()) {
            (Ok(()), Some(doubt)) if spec.users != Users::Nobody => {
                warnings.push(entry.error(doubt).to_string());
            }
            (Ok(()), _) => {}
            (Err(error), Some(doubt)) => faults.push((spec, format!("{error} ({doubt})"))),
            (Err(error), None) => faults.push((spec, error.to_string())),
        }
    }

    let about = |section, key, cause: &str| match ini.entry(section, key) {
        Some(entry) => entry.error(cause).to_string(),
        None => format!("{}: {cause}", ini::label(section, key)),
    };
    // A value that could not be read has left a default behind, which is not the operator's to answer for.
    if !faults.iter().any(|(spec, _)| spec.users.include(&config)) {
        let refusals = checks::refusals(&config).into_iter();
        faults.extend(refusals.map(|(spec, cause)| (spec, about(spec.section, spec.key, &cause))));
    }
    let doubt = advice::about_scopes(&config.address_scopes);
    warnings.extend(doubt.map(|doubt| about(DEFAULT, "address_scopes", &doubt)));

    let (errors, unused): (Vec<_>, Vec<_>) =
        faults.into_iter().partition(|(spec, _)| spec.users.include(&config));
    if !errors.is_empty() {
        return Err(refusal(errors.into_iter().map(|(_, error)| error), &warnings));
    }
    for (spec, fault) in unused {
        (spec.reset)(&mut config);
        warnings.push(format!("{fault} (ignored, as this configuration does not use it)"));
    }
    let lost =
        advice.into_iter().filter(|warning| warning.lost.is_some_and(|spec| spec.is_missed_in(&config)));
    let lost_limits = lost.map(|warning| warning.text).collect();
    Ok(Loaded { config, warnings, lost_limits })
}

/// The errors, and after them the warnings, which often hold the cause: a misspelt name, or a line that
/// indentation hid.
pub fn refusal(errors: impl IntoIterator<Item = String>, warnings: &[String]) -> anyhow::Error {
    let warnings = warnings.iter().map(|warning| format!("{warning} (a warning)"));
    anyhow::anyhow!(errors.into_iter().chain(warnings).collect::<Vec<_>>().join("\n"))
}

/// A reader that knows every option's default and former name.
fn declare(env: impl Iterator<Item = (String, String)>) -> Ini {
    let mut ini = Ini::new(env);
    let defaults = Config::default();
    for spec in specs() {
        let default = (spec.get)(&defaults).as_ref().map(toml_file::plain);
        ini.declare(spec.section, spec.key, &default.unwrap_or_default());
        if spec.section == OVN {
            ini.alias((OVN, spec.key), (DEFAULT, spec.key));
        }
    }
    ini.refer_only_to_declared();
    ini
}

fn set(config: &mut Config, spec: &Spec, ini: &Ini, entry: &Entry) -> Result<(), ini::Error> {
    let text = ini.text(spec.section, entry, spec.shape)?;
    let raw = match &entry.raw {
        Raw::Template(_) => Raw::Literal(text),
        literal => literal.clone(),
    };
    (spec.set)(config, &raw).map_err(|cause| entry.error(cause))
}
