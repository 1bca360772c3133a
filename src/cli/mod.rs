//! The command line: parses it, loads the configuration and runs the command.

mod answering;
mod args;
mod asking;
mod balancers;
mod cleanup;
mod daemon;
mod drain;
mod explain;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod hand_back;
mod legacy;
mod node;
mod other_chassis;
mod output;
mod overview;
mod question;
mod setup;
mod snapshot_file;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{CommandFactory, FromArgMatches};
use futures_util::future::OptionFuture;
use reconcilers::plan::Document;
use reconcilers::text::printable;
use tracing::warn;

use self::args::{Cli, Command, DesiredFormat, Flags, Format, PlanFormat};
use self::balancers::BalancerRole;
use self::node::NodeRole;
use self::other_chassis::OtherChassis;
use self::output::{Output, Untyped};
use self::question::DaemonNote;
use self::setup::Roles;
use self::snapshot_file::SnapshotFile;
use crate::check::{self, Findings, Severity};
use crate::config::{self, ConfigSources};
use crate::{logging, status};

const ERROR: u8 = 2;

/// Runs the program. `args` starts with its name, which chooses between our command line and ovn-bgp-agent's.
pub fn main(args: Vec<OsString>) -> ExitCode {
    let outcome = dispatch(args);
    logging::flush();
    outcome.unwrap_or_else(|error| {
        let lines: Vec<_> = format!("{error:#}").lines().map(|line| printable(line).into_owned()).collect();
        // With stderr gone, the exit status is all that can be said.
        let _ = writeln!(std::io::stderr(), "error: {}", lines.join("\n       "));
        ExitCode::from(ERROR)
    })
}

/// Refuses an argument that holds a file's text in place of its name, because errors quote their arguments.
fn refuse_secrets(args: &[OsString]) -> Result<()> {
    for (position, arg) in args.iter().enumerate().skip(1) {
        ensure!(
            arg.to_string_lossy().lines().all(|line| config::refuse_secret(line).is_ok()),
            "argument {position} seems to hold a key or a password; give a file's name, or a remote"
        );
    }
    Ok(())
}

fn dispatch(args: Vec<OsString>) -> Result<ExitCode> {
    refuse_secrets(&args)?;
    let is_legacy =
        args.first().and_then(|name| Path::new(name).file_name()).is_some_and(|n| n == "ovn-bgp-agent");
    let (command, flags, sources) = if is_legacy {
        let sources = legacy::parse(args).unwrap_or_else(|error| error.exit());
        (Command::Run { dry_run: false }, Flags::default(), sources)
    } else {
        let matches = Cli::command().get_matches_from(args);
        let Cli { command, flags } = Cli::from_arg_matches(&matches)?;
        let paths = setup::with_installed_config(flags.config_paths(&matches), &flags);
        let sources = ConfigSources { paths, legacy: false, env: config::environment() };
        (command, flags, sources)
    };
    crate::stand_in::run_role(execute(command, &flags, &sources))?
}

async fn execute(command: Command, flags: &Flags, sources: &ConfigSources) -> Result<ExitCode> {
    logging::set_level(flags.debug);
    let is_apply = matches!(command, Command::Apply { .. });
    let prunes = matches!(command, Command::Plan { prune: true, .. } | Command::Apply { prune: true, .. });
    let admit = |roles: Roles| -> Result<Roles> {
        roles.warnings.iter().for_each(|warning| warn!("{warning}"));
        ensure!(
            roles.balancers.is_some() || !prunes,
            "--prune removes only load balancers; give --octavia-config"
        );
        Ok(roles)
    };
    let load = || admit(Roles::load(flags, sources, is_apply)?);
    let load_to_read =
        async |is_about_this_host| admit(Roles::load_to_read(flags, sources, is_about_this_host).await?);
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Run { .. } if flags.from.is_some() => {
            bail!("run follows the live databases; use plan with --from, or apply to restore a node")
        }
        Command::Run { dry_run: false } => daemon::run(flags, sources).await.map(done),
        Command::Run { dry_run: true } => load()?.dry_run(PlanFormat::Text, false, false).await,
        Command::Status { format } => {
            let status = status::ask(&setup::state_dirs(flags, sources)).await?;
            let output = match format {
                Format::Text => Output::text(status.to_text()),
                Format::Json => Output::json(&status),
            };
            output.with_work_left(!status.ready).print()
        }
        Command::Alive => {
            let fault = match status::ask(&setup::state_dirs(flags, sources)).await {
                Ok(status) => status.stuck.map(|what| format!("{what} is stuck; restart the daemon")),
                Err(error) => Some(format!("{error:#}")),
            };
            let text = format!("{}\n", printable(fault.as_deref().unwrap_or("alive")));
            Output::<Untyped>::text(text).with_work_left(fault.is_some()).print()
        }
        Command::Check { format } => {
            ensure!(flags.from.is_none(), "check looks at this host; use plan or explain with --from");
            let (findings, note) = Roles::load_to_read(flags, sources, true).await?.check().await?;
            let output = match format {
                Format::Text => Output::text(findings.to_text()),
                Format::Json => Output::json(Untyped(findings.to_json())).with_note(note),
            };
            output.with_work_left(findings.count(Severity::Problem) > 0).print()
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ovn-reconciler", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(done)
        }
        Command::Manual { directory } => clap_mangen::generate_to(Cli::command(), &directory)
            .with_context(|| format!("cannot write the manual pages into {}", directory.display()))
            .map(done),
        Command::Plan { format, check, blank_host, prune } => {
            let balancers = async |role: &BalancerRole| role.plan(format, check, prune).await?.untyped();
            load_to_read(!blank_host)
                .await?
                .print_both(|node| node.plan(format, check, blank_host), balancers)
                .await
        }
        Command::Apply { format, dry_run, allow_removals, prune } => {
            let roles = load()?;
            ensure!(
                roles.has_node || !allow_removals,
                "--allow-removals is for a node; load balancers are removed with --prune"
            );
            if dry_run {
                let format = if format == Format::Json { PlanFormat::Json } else { PlanFormat::Text };
                return roles.dry_run(format, allow_removals, prune).await;
            }
            roles.live_balancers()?;
            roles.print_both(|node| node.apply(format, allow_removals), |lb| lb.apply(format, prune)).await
        }
        Command::Desired { format, chassis: Some(name) } => {
            ensure!(
                format == DesiredFormat::Prefixes,
                "only a node's own host says which objects it needs; use --chassis with --format prefixes"
            );
            output::print(&OtherChassis::read(&load_to_read(false).await?, &name).await?.prefixes()).map(done)
        }
        Command::Desired { format, chassis: None } => {
            let balancers = async |role: &BalancerRole| role.desired(format).await?.untyped();
            load_to_read(true).await?.print_both(|node| node.desired(format), balancers).await
        }
        Command::Snapshot { output, blank_host } => {
            let roles = load_to_read(!blank_host).await?;
            let node = if_any(roles.node().map(|node| node.snapshot(blank_host))).await?;
            let balancers = if_any(roles.balancers.as_ref().map(BalancerRole::snapshot)).await?;
            SnapshotFile::new(node, balancers).write(output.as_deref()).map(done)
        }
        Command::Explain { what, format, chassis } => {
            explain::run(&load_to_read(chassis.is_none()).await?, &what, chassis.as_deref(), format)
                .await?
                .print()
        }
        Command::Overview { args } => args.run(&load_to_read(false).await?).await,
        Command::Drain { args } => args.drain(flags, &load_to_read(false).await?).await,
        Command::Undrain { args } => args.undrain(flags, &load_to_read(false).await?).await,
        Command::Cleanup { args } => args.run(&load()?, sources).await,
        Command::HandBack { args } => args.run(&load()?).await,
        Command::Config => output::print(&load()?.to_toml()).map(done),
    }
}

impl Roles {
    async fn check(&self) -> Result<(Findings, Option<DaemonNote>)> {
        let own = check::configuration(&self.warnings);
        let (mut findings, note) = match self.node() {
            Some(node) => node.inspect(own).await?,
            None => (own, None),
        };
        if let Some(config) = self.live_balancers()? {
            findings.extend(check::balancers(&config).await);
        }
        Ok((Findings(findings), note))
    }

    /// Prints the plan that a command which writes would start with, and refuses what it would refuse.
    async fn dry_run(&self, format: PlanFormat, allow_removals: bool, prune: bool) -> Result<ExitCode> {
        self.live_balancers()?;
        self.print_both(|node| node.dry_run(format, allow_removals), |lb| lb.plan(format, false, prune)).await
    }

    /// Runs a command for each role that is asked for, and prints their outputs as one.
    async fn print_both<
        'a,
        D: Document,
        N: Future<Output = Result<Output<D>>>,
        B: Future<Output = N::Output>,
    >(
        &'a self,
        node: impl FnOnce(&'a NodeRole) -> N,
        balancers: impl FnOnce(&'a BalancerRole) -> B,
    ) -> Result<ExitCode> {
        let outputs =
            [if_any(self.node().map(node)).await?, if_any(self.balancers.as_ref().map(balancers)).await?];
        outputs.into_iter().flatten().fold(Output::text(String::new()), Output::and).print()
    }
}

/// Awaits the work, if there is any.
async fn if_any<T>(work: Option<impl Future<Output = Result<T>>>) -> Result<Option<T>> {
    OptionFuture::from(work).await.transpose()
}
