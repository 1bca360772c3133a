//! Decides which files are read, and in which order.

use std::path::{Path, PathBuf};

use super::ini::{self, DEFAULT, Entry, Layer, Origin, Raw, files};
use super::toml_file;
use super::warnings::{Warning, WarningKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    /// A file, which is TOML if its name ends in `.toml`, and INI otherwise.
    File(PathBuf),
    /// A directory, whose `*.conf` and `*.toml` files are read.
    Dir(PathBuf),
    /// A flag that sets an option of `[DEFAULT]`.
    Flag { option: &'static str, value: String },
}

/// Lists where a node's options come from. It has no `Debug`, because the environment may hold passwords.
#[derive(Clone, Default)]
pub struct ConfigSources {
    /// They are in the order of the command line, and later ones win.
    pub paths: Vec<ConfigSource>,
    /// If it is set, ovn-bgp-agent's usual places are searched when no file or no directory is named.
    pub legacy: bool,
    pub env: Vec<(String, String)>,
}

/// Returns this process's environment. Unlike `std::env::vars`, it does not panic on bytes that are not UTF-8.
pub(crate) fn environment() -> Vec<(String, String)> {
    std::env::vars_os()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
        .collect()
}

impl ConfigSources {
    pub(super) fn read(&self, warnings: &mut Vec<Warning>) -> Result<Vec<Layer>, ini::Error> {
        let found = if self.legacy { self.search(Path::new("/etc")) } else { Vec::new() };
        let mut layers = Vec::new();
        for source in found.iter().chain(&self.paths) {
            match source {
                ConfigSource::File(path) => layers.push(read_node_file(&self.expand_home(path), warnings)?),
                ConfigSource::Dir(path) => {
                    let dir = self.expand_home(path);
                    if dir.is_file() {
                        let cause = "this is not a directory, so nothing is read from it; use --config-file";
                        warnings.push(Origin::File(dir).error(cause).into());
                        continue;
                    }
                    for path in files::list(&dir, &["conf", "toml"])? {
                        layers.push(read_node_file(&path, warnings)?);
                    }
                }
                ConfigSource::Flag { option, value } => {
                    let (section, key, raw) = (DEFAULT.into(), (*option).into(), Raw::Literal(value.clone()));
                    let entries = vec![Entry { section, key, raw, origin: Origin::CommandLine }];
                    layers.push(Layer { entries, ..Layer::default() });
                }
            }
        }
        Ok(layers)
    }

    /// Finds what ovn-bgp-agent reads without being told to.
    pub(super) fn search(&self, etc: &Path) -> Vec<ConfigSource> {
        let homes = self.variable("HOME").into_iter().flat_map(|home| [home.join(".bgp-agent"), home.into()]);
        let snaps = ["SNAP_COMMON", "SNAP"].map(|name| Some(self.variable(name)?.join("etc/bgp-agent")));
        let system = [etc.join("bgp-agent"), etc.to_owned()];
        let dirs: Vec<PathBuf> = homes.chain(system).chain(snaps.into_iter().flatten()).collect();
        let first = |name: &str| dirs.iter().map(|dir| dir.join(name)).find(|path| path.exists());
        let mut found = Vec::new();
        if !self.paths.iter().any(|source| matches!(source, ConfigSource::File(_))) {
            let names = ["bgp-agent.conf", "ovn-bgp-agent.conf"];
            found.extend(names.into_iter().filter_map(first).map(ConfigSource::File));
        }
        if !self.paths.iter().any(|source| matches!(source, ConfigSource::Dir(_))) {
            let names = ["bgp-agent.conf.d", "ovn-bgp-agent.conf.d"];
            found.extend(names.into_iter().filter_map(first).map(ConfigSource::Dir));
        }
        found
    }

    fn variable(&self, name: &str) -> Option<&Path> {
        self.env.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_ref())
    }

    /// Expands a leading `~`, which the shell leaves alone in `--config-file=~/x`.
    fn expand_home(&self, path: &Path) -> PathBuf {
        let under_home = path.strip_prefix("~").ok().zip(self.variable("HOME"));
        under_home.map_or_else(|| path.to_owned(), |(rest, home)| home.join(rest))
    }
}

fn read_node_file(path: &Path, warnings: &mut Vec<Warning>) -> Result<Layer, ini::Error> {
    let text = files::read(path)?;
    if text.trim().is_empty() {
        let error = Origin::File(path.to_owned()).error("the file is empty, so it sets nothing");
        warnings.push(Warning { kind: WarningKind::EmptyFile, ..error.into() });
    }
    parse(path, &text)
}

/// Reads each path as a file, or as a directory of `*.conf` files. Like oslo.config, it also reads the directory
/// `FILE.d` after each file, unless a directory is named.
pub(super) fn read_octavia_files(paths: &[PathBuf]) -> Result<Vec<Layer>, ini::Error> {
    let names_directory = paths.iter().any(|path| path.is_dir());
    let mut found = Vec::new();
    for path in paths {
        found.extend(if path.is_dir() { files::list(path, &["conf"])? } else { vec![path.clone()] });
        let mut drop_ins = path.clone().into_os_string();
        drop_ins.push(".d");
        if !names_directory && Path::new(&drop_ins).is_dir() {
            found.extend(files::list(drop_ins.as_ref(), &["conf"])?);
        }
    }
    found.iter().map(|path| parse(path, &files::read(path)?)).collect()
}

fn parse(path: &Path, text: &str) -> Result<Layer, ini::Error> {
    let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    if is_toml { toml_file::parse(path, text) } else { ini::parse(path, text) }
}
