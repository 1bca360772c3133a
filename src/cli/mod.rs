//! The command line: parses it, loads the configuration and runs the command.

mod args;
pub mod legacy;
mod node;
mod output;
mod snapshot_file;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches};
use reconcilers::text::printable;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use self::args::{Cli, Command, Options};
use self::legacy::Legacy;
use self::node::NodeRole;
use self::snapshot_file::SnapshotFile;
use crate::config::{self, Loaded, Sources};
use crate::logging;

/// How a command ended, if not with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    WorkLeft = 1,
}

impl Exit {
    fn unless(work_left: bool) -> Self {
        if work_left { Self::WorkLeft } else { Self::Done }
    }
}

const ERROR: u8 = 2;

/// `args` starts with the program's name, which chooses between our command line and ovn-bgp-agent's.
pub fn main(args: Vec<OsString>) -> ExitCode {
    let outcome = dispatch(args);
    logging::flush();
    match outcome {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) => {
            let lines: Vec<_> =
                format!("{error:#}").lines().map(|line| printable(line).into_owned()).collect();
            // With stderr gone, the exit status is all that can be said.
            let _ = writeln!(std::io::stderr(), "error: {}", lines.join("\n       "));
            ExitCode::from(ERROR)
        }
    }
}

fn dispatch(args: Vec<OsString>) -> Result<Exit> {
    let is_legacy =
        args.first().and_then(|name| Path::new(name).file_name()).is_some_and(|n| n == "ovn-bgp-agent");
    let (command, options, sources) = if is_legacy {
        match legacy::parse(args)? {
            Legacy::Run(sources) => (Command::Run, Options::default(), sources),
            Legacy::Help(text) => return output::print(&text).map(|()| Exit::Done),
        }
    } else {
        let matches = Cli::command().get_matches_from(args);
        let Cli { command, options } = Cli::from_arg_matches(&matches)?;
        let sources =
            Sources { paths: options.config_paths(&matches), legacy: false, env: config::environment() };
        (command, options, sources)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(execute(command, &options, &sources));
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn execute(command: Command, options: &Options, sources: &Sources) -> Result<Exit> {
    let is_daemon = matches!(command, Command::Run);
    ensure!(!is_daemon || options.from.is_none(), "run follows the live databases; use apply with --from");
    let Loaded { mut config, warnings } = config::load(sources)?;
    if is_daemon {
        config.logging.debug |= options.debug;
        logging::init(&config.logging)?;
    } else {
        logging::init_stderr(options.debug);
    }
    warnings.iter().for_each(|warning| warn!("{warning}"));

    let file = options.from.as_deref().map(SnapshotFile::read).transpose()?;
    let no_node = "the snapshot holds no node; give a file that \"ovn-reconciler snapshot\" wrote on one";
    let record = file.map(|file| file.node.context(no_node)).transpose()?;
    if let Some(record) = record.as_ref().filter(|_| sources.paths.is_empty()) {
        config = record.config.clone();
    }
    let places = options.places();
    places.apply_to(&mut config);
    let node = NodeRole { config, places, record };

    match command {
        Command::Run => run(&node).await,
        Command::Plan { format, check, blank_host } => node.plan(format, check, blank_host).await,
        Command::Apply { format } => node.apply(format).await,
        Command::Desired { format } => node.desired(format).await,
        Command::Snapshot { output, blank_host } => {
            let text = output::json(&SnapshotFile::new(Some(node.snapshot(blank_host).await?)))?;
            match output {
                Some(path) => {
                    std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?
                }
                None => output::print(&text)?,
            }
            Ok(Exit::Done)
        }
        Command::Config => output::print(&node.config.to_toml()).map(|()| Exit::Done),
    }
}

async fn run(node: &NodeRole) -> Result<Exit> {
    node.check()?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        Err(error) = crate::node::run(&node.config, &node.places) => return Err(error),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping; all that is in place stays");
    Ok(Exit::Done)
}
