//! Reads configuration files from memory.
//!
//! The fuzz targets in `tests/kit/fuzz` call these functions, since the parsers are private to this folder.
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

use std::path::Path;

use super::ini::{self, Ini, Layer, files};
use super::node::load::interpret;
use super::{BalancerOptions, Config, Warning, toml_file};

/// Returns true if the input is a valid INI file. Each error and warning goes to `check_message`.
pub fn ini(input: &[u8], check_message: fn(&str)) -> bool {
    accepts(ini::parse, input, check_message)
}

/// Does what [`ini()`] does, for a TOML file.
pub fn toml(input: &[u8], check_message: fn(&str)) -> bool {
    accepts(toml_file::parse, input, check_message)
}

/// Converts a valid INI file to TOML.
pub fn to_toml(ini: &str) -> String {
    load(ini::parse, ini.as_bytes()).unwrap().0.to_toml()
}

type Syntax = fn(&Path, &str) -> Result<Layer, ini::Error>;

fn load(syntax: Syntax, input: &[u8]) -> anyhow::Result<(Config, Vec<Warning>)> {
    interpret(vec![syntax(Path::new("file"), &files::decode(input))?], &[], Vec::new())
}

/// What `config` prints, and what a snapshot holds, is read back as the same configuration.
fn accepts(syntax: Syntax, input: &[u8], check_message: fn(&str)) -> bool {
    let loaded = load(syntax, input).inspect_err(|error| check_message(&error.to_string()));
    let Ok((config, warnings)) = loaded else { return false };
    warnings.iter().for_each(|warning| check_message(&warning.text));
    assert_eq!(load(toml_file::parse, config.to_toml().as_bytes()).unwrap().0, config);
    assert_eq!(serde_json::from_value::<Config>(serde_json::json!(config)).unwrap(), config);
    true
}

/// Returns the options if the input is a valid `octavia.conf`. What `config` prints of them must be valid TOML.
pub fn octavia(input: &[u8]) -> Option<BalancerOptions> {
    let layer = ini::parse(Path::new("file"), &files::decode(input)).ok()?;
    let (options, _) = BalancerOptions::interpret(&Ini::new(vec![layer], &[])).ok()?;
    options.to_toml().parse::<toml::Table>().unwrap();
    Some(options)
}
