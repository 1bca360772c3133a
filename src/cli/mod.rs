//! The command line: parses it, loads the configuration and runs the command.

mod args;
mod balancers;
pub mod legacy;
mod node;
mod output;
mod snapshot_file;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{CommandFactory, FromArgMatches};
use futures_util::future::OptionFuture;
use reconcilers::text::printable;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use self::args::{Cli, Command, Options};
use self::balancers::BalancerRole;
use self::legacy::Legacy;
use self::node::NodeRole;
use self::output::Report;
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
        config.logging.use_stderr |= sources.paths.is_empty() && !options.octavia_config.is_empty();
        logging::init(&config.logging)?;
    } else {
        logging::init_stderr(options.debug);
    }
    warnings.iter().for_each(|warning| warn!("{warning}"));

    let file = options.from.as_deref().map(SnapshotFile::read).transpose()?;
    let (record, balancer_record) = file.map(|file| (file.node, file.load_balancers)).unwrap_or_default();
    // Each role is asked for by its own configuration. With neither, a snapshot gives the roles it holds.
    let (for_node, for_balancers) = (!sources.paths.is_empty(), !options.octavia_config.is_empty());
    let is_apply = matches!(command, Command::Apply { .. });
    let has_node = for_node || !for_balancers && (record.is_some() || balancer_record.is_none());
    let balancer_record = balancer_record.filter(|_| for_balancers || !has_node || !for_node && !is_apply);
    if options.from.is_some() {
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
    let places = options.places();
    places.apply_to(&mut config);
    let balancers = BalancerRole::new(&options.octavia_config, &places, balancer_record)?;
    let node = NodeRole { config, places, record };
    let roles = Roles { node: has_node.then_some(&node), balancers: balancers.as_ref() };

    match command {
        Command::Run => run(roles).await,
        Command::Plan { format, check, blank_host } => {
            roles.report(|node| node.plan(format, check, blank_host), |lb| lb.plan(format, check)).await
        }
        Command::Apply { format } => {
            roles.balancers.map(BalancerRole::live).transpose()?;
            roles.report(|node| node.apply(format), |lb| lb.apply(format)).await
        }
        Command::Desired { format } => {
            roles.report(|node| node.desired(format), |lb| lb.desired(format)).await
        }
        Command::Snapshot { output, blank_host } => {
            let node = if_any(roles.node.map(|node| node.snapshot(blank_host))).await?;
            let balancers = if_any(roles.balancers.map(BalancerRole::snapshot)).await?;
            let text = output::json(&SnapshotFile::new(node, balancers))?;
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

/// What a command is to act on: one of these, or both.
#[derive(Clone, Copy)]
struct Roles<'a> {
    node: Option<&'a NodeRole>,
    balancers: Option<&'a BalancerRole>,
}

impl<'a> Roles<'a> {
    async fn report<N: Future<Output = Result<Report>>, B: Future<Output = Result<Report>>>(
        self,
        node: impl FnOnce(&'a NodeRole) -> N,
        balancers: impl FnOnce(&'a BalancerRole) -> B,
    ) -> Result<Exit> {
        let reports = [if_any(self.node.map(node)).await?, if_any(self.balancers.map(balancers)).await?];
        reports.into_iter().flatten().fold(Report::default(), Report::and).print()
    }
}

async fn if_any<T>(work: Option<impl Future<Output = Result<T>>>) -> Result<Option<T>> {
    OptionFuture::from(work).await.transpose()
}

async fn run(roles: Roles<'_>) -> Result<Exit> {
    roles.node.map(NodeRole::check).transpose()?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let balancers = if_any(roles.balancers.map(BalancerRole::start)).await?;
    let died = balancers.map(async |mut states| while states.changed().await.is_ok() {});
    tokio::select! {
        Err(error) = if_any(roles.node.map(|node| crate::node::run(&node.config, &node.places))) => return Err(error),
        Some(()) = OptionFuture::from(died) => bail!("the load balancer reconciler stopped; please report this"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping; all that is in place stays");
    Ok(Exit::Done)
}
