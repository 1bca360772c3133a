//! The configuration: one typed model, read from TOML or from ovn-bgp-agent's INI files.

pub mod ini;
