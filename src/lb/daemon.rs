//! The configuration and connections of the load balancer daemon, and its turns as leader and standby.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use reconcilers::db::{Conditions, Op, Replica};
use reconcilers::lb::{ApiState, Inputs, Northbound, Southbound};
use tokio::sync::{Notify, Semaphore, oneshot, watch};

use super::{Apis, leader};
use crate::config::{BalancerOptions, Warning, error_with_warnings};
use crate::openstack::{Account, DriverAgent};
use crate::ovsdb::{self, Client, LockSignal, Options};
use crate::problem_log::log_problems;
use crate::stand_in::run_role;
use crate::status::{BalancerStatus, SourceStatus};

/// The lock of ovn-octavia-provider's agent, so that we stand by while one is running.
pub(super) const LOCK: &str = "neutron_ovn_octavia_event_lock";
const AUDIT_SIGNAL: &str = "ovn_reconciler_octavia_audit";
const CONCURRENT_REPORTS: usize = 4;

/// Holds the options of `octavia.conf` and the two accounts that they describe. It has no `Debug`, because it
/// holds passwords.
#[derive(Clone, PartialEq)]
pub struct Config {
    pub options: BalancerOptions,
    pub octavia: Account,
    pub neutron: Account,
}

impl Config {
    /// Reads the files and directories in order, and returns the warnings about them too.
    pub fn load(paths: &[PathBuf]) -> anyhow::Result<(Self, Vec<Warning>)> {
        let (options, warnings) = BalancerOptions::load(paths)?;
        let (octavia, neutron) = Account::both(&options)
            .map_err(|error| error_with_warnings(vec![format!("{error:#}")], &warnings))?;
        Ok((Self { options, octavia, neutron }, warnings))
    }
}

/// Runs the daemon on a thread of its own, so that it never delays the node's routes, until the last
/// receiver of its state is dropped.
pub async fn spawn(config: Config) -> anyhow::Result<watch::Receiver<BalancerStatus>> {
    let (state, states) = watch::channel(BalancerStatus::default());
    let (started, outcome) = oneshot::channel();
    let serve = async move || {
        let mut daemon = match Daemon::new(config, state) {
            Ok(daemon) => daemon,
            Err(error) => return drop(started.send(Err(error))),
        };
        drop(started.send(Ok(())));
        crate::status::watch_this_thread("the load balancer thread");
        loop {
            daemon = tokio::select! {
                never = daemon.run() => match never {},
                () = daemon.state.closed() => return,
                successor = daemon.step_down() => successor,
            };
        }
    };
    std::thread::Builder::new().name("load balancers".into()).spawn(move || run_role(serve()))?;
    outcome.await.context("cannot start a thread for the load balancers")?.map(|()| states)
}

pub(super) struct Daemon {
    pub(super) config: Config,
    pub(super) apis: Apis,
    pub(super) agent: DriverAgent,
    pub(super) reports: Semaphore,
    pub(super) nb: Client<Northbound>,
    pub(super) sb: Client<Southbound>,
    /// This is notified when either database, or the lock, changes.
    pub(super) wake: Arc<Notify>,
    /// Asks the leader, on whichever host it is, for an audit.
    pub(super) audit_signal: LockSignal,
    pub(super) state: watch::Sender<BalancerStatus>,
    /// The error that was last logged for each database that has one.
    database_errors: RefCell<Vec<(&'static str, String)>>,
}

impl Daemon {
    /// Starts to connect. It fails only if a file that the configuration names cannot be used.
    pub fn new(config: Config, state: watch::Sender<BalancerStatus>) -> anyhow::Result<Self> {
        let wake = Arc::new(Notify::new());
        let leader = Options { leader_only: true, ..config.options.northbound() };
        let locking = Options { lock: Some(LOCK.to_owned()), ..leader.clone() };
        Ok(Self {
            apis: Apis::new(&config)?,
            agent: DriverAgent::new(config.options.status_socket_path.clone(), config.options.report_timeout),
            reports: Semaphore::new(CONCURRENT_REPORTS),
            nb: Client::spawn(locking, Conditions::default(), wake.clone())
                .context("cannot use [ovn] ovn_nb_connection")?,
            sb: Client::spawn(config.options.southbound(), Conditions::default(), wake.clone())
                .context("cannot use [ovn] ovn_sb_connection")?,
            audit_signal: LockSignal { options: leader, layout: Northbound::LAYOUT, name: AUDIT_SIGNAL },
            wake,
            state,
            database_errors: RefCell::default(),
            config,
        })
    }

    /// Leads whenever this daemon holds the lock. The future may be dropped at any point, since what is
    /// unfinished is still pending in Octavia.
    pub async fn run(&self) -> Infallible {
        let mut standing_by = false;
        loop {
            if self.nb.status().lock_held {
                tracing::info!("now the leader for load balancers");
                // Nothing is carried from one term to the next: another leader may have come between.
                leader::lead(self).await;
                standing_by = false;
            }
            let nb = self.nb.status();
            if !standing_by && !nb.lock_held && (nb.member.is_some() || nb.error.is_some()) {
                tracing::info!(lock = LOCK, "standing by for load balancers");
                standing_by = true;
            }
            self.publish(|state| {
                let BalancerStatus { passes, unfinished_passes, changes, audits, .. } = *state;
                *state = BalancerStatus { passes, unfinished_passes, changes, audits, ..Default::default() };
            });
            if !nb.lock_held {
                self.wake.notified().await;
            }
        }
    }

    /// Waits until this node's driver agent has been away for too long while work waits for it. It then returns
    /// a daemon that queues for the lock anew, behind those of other nodes.
    async fn step_down(&self) -> Self {
        loop {
            tokio::time::sleep(self.config.options.report_timeout / 4).await;
            if self.agent.has_been_unreachable()
                && !self.state.borrow().pending.is_empty()
                && let Ok(successor) = Self::new(self.config.clone(), self.state.clone())
            {
                tracing::warn!("the driver agent cannot be reached; offering the lead to another node");
                return successor;
            }
        }
    }

    pub(super) fn inputs(&self, api: ApiState) -> Inputs {
        Inputs { nb: self.nb.view(), sb: self.sb.view(), api }
    }

    /// Commits the operations if this daemon holds the lock. With no operations, it only checks that it does.
    pub(super) async fn transact(&self, ops: Vec<Op>) -> ovsdb::Result<()> {
        self.nb.transact([Op::Assert(LOCK)].into_iter().chain(ops).collect()).await.map(drop)
    }

    pub(super) fn publish(&self, change: impl FnOnce(&mut BalancerStatus)) {
        self.state.send_modify(|state| {
            change(state);
            let mut sources =
                vec![("northbound", self.nb.view().stale), ("southbound", self.sb.view().stale)];
            if state.leader {
                sources.push(("octavia", self.apis.octavia.problem()));
                sources.push(("neutron", self.apis.neutron.problem()));
                sources.push(("driver-agent", self.agent.problem()));
            }
            state.sources =
                sources.into_iter().map(|(name, problem)| SourceStatus::new(name, problem)).collect();
        });
        let errors = [("northbound", self.nb.status().error), ("southbound", self.sb.status().error)];
        let now: Vec<_> =
            errors.into_iter().filter_map(|(name, error)| Some((name, error?.to_string()))).collect();
        let before = self.database_errors.replace(now.clone());
        log_problems!(before, now, "load balancers wait for a database", |(database, error)| database, %error);
    }
}
