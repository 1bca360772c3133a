//! The daemon's side of the commands that only read. It prints a fresh pass with the same code as a command that
//! runs alone.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use reconcilers::bgp::Memory;
use reconcilers::bgp::explain::Lookup;
use reconcilers::plan::Style;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::explain::{self, Explained};
use super::node::{NodeRole, desired_output, desired_warnings};
use super::output::Output;
use super::question::{Basis, DaemonNote, Opening, Question, Reception, SnapshotParts, VERSION};
use crate::check::{self, Finding};
use crate::config::{self, Config, ConfigSources, Logging, changed_options};
use crate::db_source::DbSources;
use crate::node::{FreshPass, PassRequest, PassRequests};
use crate::status::{Answerer, Channel};

const OPENING_TIMEOUT: Duration = Duration::from_secs(3);
/// A loop that has made no pass after this long has not started yet, or is stuck.
pub const PASS_TIMEOUT: Duration = PassRequests::LONGEST.saturating_add(Duration::from_secs(3));
/// A command gets this long to read the whole cloud.
const CLOUD_TIMEOUT: Duration = Duration::from_secs(300);

struct Daemon {
    requests: mpsc::Sender<PassRequest>,
    config: watch::Receiver<Config>,
    sources: ConfigSources,
    db_sources: DbSources,
}

/// Returns what answers the commands, if there is a node, and the requests that this makes of the node's loop.
/// `config` follows the configuration in force.
pub fn start(
    node: Option<&NodeRole>,
    sources: &ConfigSources,
    config: watch::Receiver<Config>,
) -> (Option<Answerer>, PassRequests) {
    let (requests, of_loop) = PassRequests::channel();
    let answerer = node.map(|node| -> Answerer {
        let daemon =
            Daemon { requests, config, sources: sources.clone(), db_sources: node.db_sources.clone() };
        Arc::new(move |mut channel| {
            let opening = channel.receive(OPENING_TIMEOUT)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(daemon.converse(opening, channel))
        })
    });
    (answerer, of_loop)
}

impl Daemon {
    async fn converse(
        &self,
        Opening { version, config, question }: Opening,
        mut channel: Channel,
    ) -> Result<()> {
        let named = config.map(serde_json::from_value::<Config>).transpose();
        let (true, Ok(named), Ok(question)) = (version == VERSION, named, serde_json::from_value(question))
        else {
            return channel.send(&Reception::OtherVersion(VERSION.to_owned()));
        };
        let differences = named.clone().map(|named| self.differences(named)).unwrap_or_default();
        if !differences.is_empty() {
            return channel.send(&Reception::OtherConfig(differences));
        }
        channel.send(&Reception::Accepted)?;
        let fresh = match self.fresh_pass(&question).await {
            Ok(fresh) => fresh,
            Err(why) => return channel.send(&Err::<Basis, _>(why)),
        };
        channel.send(&Ok::<_, String>(Basis {
            note: DaemonNote { version, stale: fresh.stale.clone() },
            config: Config::clone(&fresh.config),
            server: fresh.server.as_ref().map(ToString::to_string),
        }))?;

        let FreshPass { pass, config, stale, rows, .. } = &fresh;
        match question {
            Question::Plan { format, colour, check } => {
                let output = Output::styled_plan(
                    &pass.plan,
                    format,
                    if colour { Style::Colour } else { Style::Plain },
                );
                channel.send(
                    &output.with_work_left(check && !(stale.is_empty() && pass.report().is_converged())),
                )
            }
            Question::Desired { format } => channel
                .send(&(desired_output(&pass.desired, format), desired_warnings(&pass.desired, format))),
            Question::Check => {
                let mut findings = if named.is_none() { self.check_own_files() } else { Vec::new() };
                findings.extend(check::tenant_exposure(&config.settings()));
                findings.extend(check::in_daemon(fresh).await);
                channel.send(&findings)
            }
            Question::Explain { what } => {
                let settings = config.settings();
                let evidence = explain::live_evidence(pass, &pass.snapshot, &settings);
                let query = evidence.query(&what);
                channel.send(&query)?;
                let lookup = channel.receive::<Option<Lookup>>(CLOUD_TIMEOUT)?;
                let lookup = lookup.unwrap_or_else(|| query.look_up(&pass.snapshot.ovn, &settings));
                let answer = explain::with_advertisements(evidence.answer(lookup), config).await;
                channel.send(&Explained::from(answer))
            }
            Question::Snapshot => {
                let [ovs, ovn] = rows.as_ref().context("the pass came without its rows")?;
                let (chassis, observed) = (pass.snapshot.ovs.rows.chassis().cloned(), pass.observed.clone());
                let memory = Memory::of(&pass.snapshot, &pass.desired);
                channel.send(&SnapshotParts { chassis, observed, memory, ovs })?;
                if channel.receive(CLOUD_TIMEOUT)? { channel.send(ovn) } else { Ok(()) }
            }
        }
    }

    /// Lists the options in which a configuration would make this daemon act otherwise than it does.
    fn differences(&self, mut other: Config) -> Vec<String> {
        other.use_servers_of(&self.db_sources);
        let text = |config| {
            Config { logging: Logging::default(), state_dir: PathBuf::new(), metrics_listen: None, ..config }
                .to_toml()
        };
        let own = self.config.borrow().clone();
        changed_options(&text(own), &text(other))
    }

    async fn fresh_pass(&self, question: &Question) -> Result<FreshPass, String> {
        let rereads_host = matches!(question, Question::Plan { .. } | Question::Check | Question::Snapshot);
        let (wants_rows, (reply, answer)) = (matches!(question, Question::Snapshot), oneshot::channel());
        let exchange = async {
            self.requests.send(PassRequest { rereads_host, wants_rows, reply }).await.ok()?;
            answer.await.ok()
        };
        let seconds = PASS_TIMEOUT.as_secs();
        let why =
            || format!("it has made no pass within {seconds} s, so it is starting or stuck; see \"status\"");
        timeout(PASS_TIMEOUT, exchange).await.ok().flatten().ok_or_else(why)
    }

    /// Checks the files that a reload would read, for a command that has named none.
    fn check_own_files(&self) -> Vec<Finding> {
        let loaded = config::load(&self.sources);
        check::daemon_files(loaded.map(|(config, warnings)| (self.differences(config), warnings)))
    }
}
