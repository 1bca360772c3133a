//! Loads the configuration, and works out which roles the command line asks for.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tracing::warn;

use super::args::Flags;
use super::asking::{Asking, ConfigOrigin};
use super::balancers::BalancerRole;
use super::node::{NodeRole, NodeSnapshot};
use super::snapshot_file::SnapshotFile;
use crate::config::{self, BalancerOptions, Config, ConfigSource, ConfigSources, Warning};
use crate::status;

/// Where the package puts the configuration, so that a command sees what the service sees.
pub const INSTALLED_CONFIG: &str = "/etc/ovn-reconciler/ovn-reconciler.toml";
/// The default `state_dir` of a daemon that has only load balancers: one host may run both services.
const BALANCERS_STATE_DIR: &str = "/run/ovn-reconciler-octavia";

/// Adds the installed configuration file, if the command line names no other source of options.
pub fn with_installed_config(mut paths: Vec<ConfigSource>, flags: &Flags) -> Vec<ConfigSource> {
    let names_none = paths.is_empty() && flags.octavia_config.is_empty() && flags.from.is_none();
    // A file that may be there and cannot be seen is an error, not a reason to use the defaults.
    if names_none && Path::new(INSTALLED_CONFIG).try_exists().unwrap_or(true) {
        paths.push(ConfigSource::File(INSTALLED_CONFIG.into()));
    }
    paths
}

/// Loads the node's configuration, and applies the flags that override it.
fn load_config(flags: &Flags, sources: &ConfigSources) -> Result<(Config, Vec<Warning>)> {
    let (mut config, warnings) = config::load(sources)?;
    let only_balancers = sources.paths.is_empty() && !flags.octavia_config.is_empty();
    if only_balancers && config.state_dir == Config::default().state_dir {
        config.state_dir = PathBuf::from(BALANCERS_STATE_DIR);
    }
    config.state_dir = flags.state_dir.clone().unwrap_or_else(|| config.state_dir.clone());
    config.metrics_listen = flags.metrics_listen.or(config.metrics_listen);
    config.logging.use_stderr |= only_balancers;
    Ok((config, warnings))
}

/// Lists the directories in which `status` looks for a daemon.
pub fn state_dirs(flags: &Flags, sources: &ConfigSources) -> Vec<PathBuf> {
    let usual = Config::default().state_dir;
    // A bad file must not stop the question, because the daemon may have refused that very file.
    let configured = load_config(flags, sources).inspect_err(|error| warn!("{error:#}"));
    match (flags.state_dir.clone(), configured.map_or(usual.clone(), |(config, _)| config.state_dir)) {
        // If the node's service has never started here, the question is about the load balancers' service.
        (None, dir) if dir == usual && !usual.exists() => {
            vec![dir, BALANCERS_STATE_DIR.into(), provider_agents_state_dir(flags)]
        }
        (None, dir) if dir == Path::new(BALANCERS_STATE_DIR) => vec![dir, provider_agents_state_dir(flags)],
        (Some(dir), _) | (None, dir) => vec![dir],
    }
}

/// Returns the directory that the Octavia plug-in gives its daemon, which is beside the driver agent's sockets.
fn provider_agents_state_dir(flags: &Flags) -> PathBuf {
    let loaded = BalancerOptions::load(&flags.octavia_config);
    let loaded = loaded.inspect_err(|error| {
        if !flags.octavia_config.is_empty() {
            warn!("{error:#}")
        }
    });
    let options = loaded.map(|(options, _)| options).unwrap_or_default();
    options.status_socket_path.with_file_name("ovn-reconciler")
}

/// Says what a command is to act on: the node, load balancers, or both.
pub struct Roles {
    /// It holds the general options, even if the role is not asked for.
    pub node: NodeRole,
    pub has_node: bool,
    pub balancers: Option<BalancerRole>,
    /// The warnings about the configuration of both roles.
    pub warnings: Vec<Warning>,
}

impl Roles {
    pub fn load(flags: &Flags, sources: &ConfigSources, is_apply: bool) -> Result<Self> {
        let (mut config, mut warnings) = load_config(flags, sources)?;
        let file = flags.from.as_deref().map(SnapshotFile::read).transpose()?;
        if let Some(file) = file.as_ref().filter(|file| is_apply && file.node.is_some()) {
            let time = file.time.as_deref().unwrap_or("a time that it does not record");
            warn!("the snapshot was taken at {time}; an address that has moved since will draw traffic here");
        }
        file.iter().flat_map(|file| &file.node).for_each(NodeSnapshot::warn_of_gaps);
        let (record, balancer_record) = file.map(|file| (file.node, file.load_balancers)).unwrap_or_default();
        // Each role is asked for by its own configuration. With neither, a snapshot gives the roles it holds.
        let (for_node, for_balancers) = (!sources.paths.is_empty(), !flags.octavia_config.is_empty());
        let has_node = for_node || !for_balancers && (record.is_some() || balancer_record.is_none());
        let balancer_record =
            balancer_record.filter(|_| for_balancers || !has_node || !for_node && !is_apply);
        if flags.from.is_some() {
            let advice = "give a file that \"ovn-reconciler snapshot\" wrote";
            ensure!(!has_node || record.is_some(), "the snapshot holds no node; {advice} on one");
            ensure!(
                !for_balancers || balancer_record.is_some(),
                "the snapshot holds no load balancers; {advice} with --octavia-config"
            );
        }
        if let Some(record) = record.as_ref().filter(|_| !for_node) {
            config = record.config.clone();
        }
        let db_sources = flags.db_sources();
        config.use_servers_of(&db_sources);
        let balancers =
            BalancerRole::new(&flags.octavia_config, &db_sources, balancer_record, &mut warnings)?;
        let node = NodeRole { config, db_sources, record, daemon: Asking::default() };
        Ok(Self { node, has_node, balancers, warnings })
    }

    /// Loads the roles for a command that changes nothing on this host. With no configuration named, it takes the
    /// running daemon's. If it `is_about_this_host` and has no other inputs either, it asks that daemon for the answer.
    pub async fn load_to_read(
        flags: &Flags,
        sources: &ConfigSources,
        is_about_this_host: bool,
    ) -> Result<Self> {
        let names_nothing = !flags.names_config() && flags.octavia_config.is_empty() && flags.from.is_none();
        let loaded = Self::load(flags, sources, false);
        // A bad file must not stop the question, because the daemon may have refused that very file.
        let configured = loaded.as_ref().ok().map(|roles| roles.node.config.state_dir.clone());
        let state_dir = flags.state_dir.clone().or(configured).unwrap_or_else(|| Config::default().state_dir);
        let running = if names_nothing { status::running_config(&state_dir).await } else { None };
        let is_found = running.is_some() || !sources.paths.is_empty();
        let mut roles = match running {
            Some(config) => {
                let (mut config, db_sources) =
                    (Config { state_dir: state_dir.clone(), ..config }, flags.db_sources());
                config.use_servers_of(&db_sources);
                let node = NodeRole { config, db_sources, record: None, daemon: Asking::default() };
                Self { node, has_node: true, balancers: None, warnings: Vec::new() }
            }
            None => loaded?,
        };
        if is_about_this_host && !flags.names_inputs() && !flags.no_daemon {
            let origin = match (flags.names_config(), is_found) {
                (true, _) => ConfigOrigin::Named(roles.node.config.clone().into()),
                (false, true) => ConfigOrigin::Found,
                (false, false) => ConfigOrigin::Defaults,
            };
            roles.node.daemon = Asking::new(state_dir, origin);
        }
        Ok(roles)
    }

    /// Returns what `config` prints. Beside the node's options, those of `octavia.conf` are comments, so that the
    /// text stays a file that can be read back.
    pub fn to_toml(&self) -> String {
        let general = &self.node.config;
        let balancers = self.balancers.as_ref().and_then(|role| role.config.as_ref());
        match balancers.map(|config| config.options.to_toml()) {
            None => general.to_toml(),
            Some(octavia) if self.has_node => {
                let comments: String =
                    octavia.lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n").collect();
                format!("{}\n# From octavia.conf:\n{comments}", general.to_toml())
            }
            Some(octavia) => format!("{}\n{octavia}", general.daemon_options_to_toml()),
        }
    }

    pub fn node(&self) -> Option<&NodeRole> {
        self.has_node.then_some(&self.node)
    }

    /// Returns the load balancers' configuration, if that role is asked for. Fails if they may not be changed.
    pub fn live_balancers(&self) -> Result<Option<crate::lb::Config>> {
        self.balancers.as_ref().map(BalancerRole::live).transpose()
    }
}
