//! The configuration, from the files of an operator to the typed model.

mod balancers;
mod documents;
mod layering;
mod mistakes;
mod rules;
mod saved_files;
mod secrets;

use std::fs;

use tempfile::TempDir;

use super::ini::{self, DEFAULT};
use super::node::options::{self, UsedBy, specs};
use super::table::Spec;
use super::*;

/// Holds a node's configuration with the texts of its warnings.
#[derive(Debug)]
struct Loaded {
    config: Config,
    warnings: Vec<String>,
    /// The warnings of the kind `LostLimit`.
    lost_limits: Vec<String>,
}

fn load(sources: &ConfigSources) -> anyhow::Result<Loaded> {
    let (config, warnings) = super::load(sources)?;
    let lost = warnings.iter().filter(|warning| warning.kind == WarningKind::LostLimit);
    let lost_limits = lost.map(Warning::to_string).collect();
    Ok(Loaded { config, warnings: warnings.iter().map(Warning::to_string).collect(), lost_limits })
}

/// Loads the named files in order. Messages come back without the directory's name.
fn load_files(files: &[(&str, &[u8])], env: &[(&str, &str)]) -> Result<Loaded, String> {
    let dir = TempDir::new().unwrap();
    let write = |(name, bytes): &(&str, &[u8])| {
        fs::write(dir.path().join(name), bytes).unwrap();
        ConfigSource::File(dir.path().join(name))
    };
    let env = env.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let shorten = |text: String| text.replace(&format!("{}/", dir.path().display()), "");
    let loaded = load(&ConfigSources { paths: files.iter().map(write).collect(), legacy: false, env });
    let Loaded { config, warnings, lost_limits } = loaded.map_err(|error| shorten(error.to_string()))?;
    let [warnings, lost_limits] =
        [warnings, lost_limits].map(|lines| lines.into_iter().map(shorten).collect());
    Ok(Loaded { config, warnings, lost_limits })
}

/// `options` start on line 2 of `a.conf`.
fn load_ini(options: &str) -> Result<Loaded, String> {
    load_files(&[("a.conf", format!("[DEFAULT]\n{options}").as_bytes())], &[])
}

fn load_toml(text: &str) -> Result<Loaded, String> {
    load_files(&[("a.toml", text.as_bytes())], &[])
}

#[track_caller]
fn clean(loaded: Result<Loaded, String>) -> Config {
    let Loaded { config, warnings, .. } = loaded.unwrap();
    assert_eq!(warnings, [""; 0]);
    config
}

/// Sets every option to something other than its default.
const EVERYTHING: &str = include_str!("../../../fixtures/config/everything.conf");

fn everything() -> Config {
    clean(load_files(&[("a.conf", EVERYTHING.as_bytes())], &[]))
}
