//! Which files are read, and in which order.

use std::path::{Path, PathBuf};

use super::ini::{self, DEFAULT, Entry, Layer, Origin, Raw, files};
use super::toml_file;

pub const EMPTY_FILE: &str = "the file is empty, so it sets nothing";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// TOML if the name ends in `.toml`, else INI.
    File(PathBuf),
    /// Its `*.conf` and `*.toml` files.
    Dir(PathBuf),
    /// A flag that sets an option of `[DEFAULT]`.
    Flag { option: &'static str, value: String },
}

/// Has no `Debug`, because the environment may hold passwords.
#[derive(Clone, Default)]
pub struct Sources {
    /// In command-line order; later ones win.
    pub paths: Vec<Source>,
    /// Whether to look where ovn-bgp-agent looks, when no file or no directory is named.
    pub legacy: bool,
    pub env: Vec<(String, String)>,
}

/// This process's environment. Unlike `std::env::vars`, it does not panic on bytes that are not UTF-8.
pub fn environment() -> Vec<(String, String)> {
    std::env::vars_os()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
        .collect()
}

impl Sources {
    pub(super) fn read(&self, warnings: &mut Vec<String>) -> Result<Vec<Layer>, ini::Error> {
        let found = if self.legacy { self.search(Path::new("/etc")) } else { Vec::new() };
        let mut layers = Vec::new();
        for source in found.iter().chain(&self.paths) {
            match source {
                Source::File(path) => layers.push(read_file(&self.expand_home(path), warnings)?),
                Source::Dir(path) => {
                    let dir = self.expand_home(path);
                    if dir.is_file() {
                        let cause = "this is not a directory, so nothing is read from it; use --config-file";
                        warnings.push(Origin::File(dir).error(cause).to_string());
                        continue;
                    }
                    for path in files::list(&dir, &["conf", "toml"])? {
                        layers.push(read_file(&path, warnings)?);
                    }
                }
                Source::Flag { option, value } => {
                    let (section, key, raw) = (DEFAULT.into(), (*option).into(), Raw::Literal(value.clone()));
                    let entries = vec![Entry { section, key, raw, origin: Origin::CommandLine }];
                    layers.push(Layer { sections: Vec::new(), entries });
                }
            }
        }
        Ok(layers)
    }

    /// What ovn-bgp-agent reads without being told to.
    pub(super) fn search(&self, etc: &Path) -> Vec<Source> {
        let homes = self.variable("HOME").into_iter().flat_map(|home| [home.join(".bgp-agent"), home.into()]);
        let snaps = ["SNAP_COMMON", "SNAP"].map(|name| Some(self.variable(name)?.join("etc/bgp-agent")));
        let system = [etc.join("bgp-agent"), etc.to_owned()];
        let dirs: Vec<PathBuf> = homes.chain(system).chain(snaps.into_iter().flatten()).collect();
        let first = |name: &str| dirs.iter().map(|dir| dir.join(name)).find(|path| path.exists());
        let mut found = Vec::new();
        if !self.paths.iter().any(|source| matches!(source, Source::File(_))) {
            found.extend(
                ["bgp-agent.conf", "ovn-bgp-agent.conf"].into_iter().filter_map(first).map(Source::File),
            );
        }
        if !self.paths.iter().any(|source| matches!(source, Source::Dir(_))) {
            let names = ["bgp-agent.conf.d", "ovn-bgp-agent.conf.d"];
            found.extend(names.into_iter().filter_map(first).map(Source::Dir));
        }
        found
    }

    fn variable(&self, name: &str) -> Option<&Path> {
        self.env.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_ref())
    }

    /// The shell leaves the `~` in `--config-file=~/x` alone.
    fn expand_home(&self, path: &Path) -> PathBuf {
        let under_home = path.strip_prefix("~").ok().zip(self.variable("HOME"));
        under_home.map_or_else(|| path.to_owned(), |(rest, home)| home.join(rest))
    }
}

fn read_file(path: &Path, warnings: &mut Vec<String>) -> Result<Layer, ini::Error> {
    let text = files::read(path)?;
    if text.trim().is_empty() {
        warnings.push(Origin::File(path.to_owned()).error(EMPTY_FILE).to_string());
    }
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        toml_file::parse(path, &text)
    } else {
        ini::parse(path, &text)
    }
}
