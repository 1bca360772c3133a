//! The command line.

use std::path::PathBuf;

use clap::{ArgMatches, Args, Parser, Subcommand, ValueEnum};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cleanup::CleanupArgs;
use super::drain::DrainArgs;
use super::hand_back::HandBackArgs;
use super::overview::OverviewArgs;
use crate::config::ConfigSource;
use crate::db_source::{DbSource, DbSources};

/// Makes the addresses of an OVN node reachable over BGP, and runs Octavia's load balancers on OVN.
///
/// Exit status: 0 on success, 1 if there is something left to do, 2 on an error.
#[derive(Debug, Parser)]
#[command(name = "ovn-reconciler", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Keep reconciling until stopped. Stopping removes nothing
    Run {
        /// Print what the daemon would change first, and exit
        #[arg(long)]
        dry_run: bool,
    },
    /// Print what would change, and change nothing
    Plan {
        /// How to print it
        #[arg(long, value_enum, default_value_t)]
        format: PlanFormat,
        /// Exit with status 1 if there are actions, or something waits, is held or is stale
        #[arg(long)]
        check: bool,
        /// Plan for a host that has only its Open vSwitch bridges, instead of reading this one
        #[arg(long)]
        blank_host: bool,
        /// Also show the removal of the load balancers that Octavia does not know
        #[arg(long)]
        prune: bool,
    },
    /// Converge once and read back. Exits with status 0 only if nothing is left to do
    Apply {
        /// How to print it
        #[arg(long, value_enum, default_value_t)]
        format: Format,
        /// Print the plan, from the inputs that apply would really use, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// On a node, withdraw and remove even on the word of a snapshot, a database file, or a database that does
        /// not match the node
        #[arg(long)]
        allow_removals: bool,
        /// Also remove the load balancers that Octavia does not know, with their VIP ports. This cannot be undone
        #[arg(long)]
        prune: bool,
    },
    /// Print the desired state, with the reason for each address
    Desired {
        /// How to print it
        #[arg(long, value_enum, default_value_t)]
        format: DesiredFormat,
        /// Answer for this chassis, from OVN's databases alone. Needs --format prefixes
        #[arg(long, value_name = "NAME")]
        chassis: Option<String>,
    },
    /// Write the inputs, the configuration and the observed state as one JSON document
    Snapshot {
        /// Write to this file instead of stdout
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Record a host that has only its Open vSwitch bridges, instead of reading this one
        #[arg(long)]
        blank_host: bool,
    },
    /// Say why an address is, or is not, announced here, or a load balancer in service. Exits with status 1 if it is not
    Explain {
        /// An address, a range such as 203.0.113.0/24, or the id of a port or a load balancer
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        what: String,
        /// How to print it
        #[arg(long, value_enum, default_value_t)]
        format: Format,
        /// Answer for this chassis, from OVN's databases alone
        #[arg(long, value_name = "NAME")]
        chassis: Option<String>,
    },
    /// Ask the running daemon how it is doing. Exits with status 1 if it is not ready
    Status {
        /// How to print it
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// A health check for a container. Exits with status 1 if the daemon does not answer, or is stuck
    Alive,
    /// Look for faults in the kernel, FRR, OVN and credentials. Exits with status 1 if there is one
    Check {
        /// How to print it
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Say who announces what in the whole cloud. Exits with status 1 if a finding loses traffic
    Overview {
        #[command(flatten)]
        args: OverviewArgs,
    },
    /// Move a chassis's gateways to their standbys. Exits with status 0 only if the node is safe to stop
    Drain {
        #[command(flatten)]
        args: DrainArgs,
    },
    /// Give a drained chassis its former priorities, which brings its gateways back
    Undrain {
        #[command(flatten)]
        args: DrainArgs,
    },
    /// Remove all that is ours from this node, once the daemon is stopped. Exits with status 1 if something is left
    Cleanup {
        #[command(flatten)]
        args: CleanupArgs,
    },
    /// Put the load balancers into the form that ovn-octavia-provider can manage. Exits with status 1 if one is left
    HandBack {
        #[command(flatten)]
        args: HandBackArgs,
    },
    /// Print the effective configuration as TOML
    Config,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanFormat {
    #[default]
    Text,
    Json,
    /// The dependencies between the actions, for Graphviz
    Dot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DesiredFormat {
    #[default]
    Text,
    Json,
    /// FRR's part, as configuration
    Frr,
    /// What this node would announce, one per line
    Prefixes,
}

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Inputs")]
pub struct Flags {
    /// TOML if the name ends in .toml, else ovn-bgp-agent's INI. Repeatable; later ones win
    #[arg(long, global = true, value_name = "FILE")]
    config_file: Vec<PathBuf>,
    /// A directory of configuration files. Repeatable; later ones win
    #[arg(long, global = true, value_name = "DIR")]
    config_dir: Vec<PathBuf>,
    /// The octavia.conf or directory that leads to Octavia's load balancers, and to OVN. Repeatable; later ones win.
    /// Alone, it leaves the host's network untouched
    #[arg(long, global = true, value_name = "FILE")]
    pub octavia_config: Vec<PathBuf>,
    /// The Northbound database: a remote such as tcp:HOST:6641, or a database file
    #[arg(long, global = true, value_name = "REMOTE|FILE")]
    nb: Option<DbSource>,
    /// The Southbound database: a remote, or a database file
    #[arg(long, global = true, value_name = "REMOTE|FILE")]
    sb: Option<DbSource>,
    /// The node's Open vSwitch database: a remote, or a database file
    #[arg(long, global = true, value_name = "REMOTE|FILE")]
    ovs: Option<DbSource>,
    /// Take the inputs and the observed state from a snapshot file. For plan, desired, explain, snapshot and
    /// hand-back --dry-run, and for a node's apply, which observes the real host
    #[arg(long, global = true, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Read the databases and the host, and do not ask the running daemon. For plan, desired, explain, check and snapshot
    #[arg(long, global = true)]
    pub no_daemon: bool,
    /// The directory of the daemon's sockets, in place of the option state_dir
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Where run serves metrics and health, in place of the option metrics_listen
    #[arg(long, global = true, value_name = "IP:PORT")]
    pub metrics_listen: Option<std::net::SocketAddr>,
    /// Log more
    #[arg(long, short, global = true)]
    pub debug: bool,
}

impl Flags {
    pub fn db_sources(&self) -> DbSources {
        DbSources { ovs: self.ovs.clone(), sb: self.sb.clone(), nb: self.nb.clone() }
    }

    pub fn names_config(&self) -> bool {
        !self.config_file.is_empty() || !self.config_dir.is_empty()
    }

    /// Tells whether a flag puts something else in the place of the node's own databases.
    pub fn names_inputs(&self) -> bool {
        self.from.is_some() || !self.db_sources().is_empty()
    }

    /// Returns the files and directories in the order in which they were given.
    pub fn config_paths(&self, matches: &ArgMatches) -> Vec<ConfigSource> {
        let positions = |flag| matches.indices_of(flag).into_iter().flatten();
        let files = positions("config_file").zip(self.config_file.iter().cloned().map(ConfigSource::File));
        let dirs = positions("config_dir").zip(self.config_dir.iter().cloned().map(ConfigSource::Dir));
        files.chain(dirs).sorted_by_key(|(position, _)| *position).map(|(_, path)| path).collect()
    }
}
