//! One connection to a daemon: reading its configuration, and the commands that change it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::Statement;
use tokio::time::{Instant, sleep, timeout};

use super::running::{self, Running};
use super::vty::{self, Vty};
use crate::mirror::{self, Outcomes, Session};

const RUNNING_CONFIG: &str = "show running-config";
/// A daemon starts empty, and `vtysh -b` loads its configuration a moment later.
const STARTING: Duration = Duration::from_secs(10);
const POLL_STARTING: Duration = Duration::from_millis(100);
/// While there is no default instance with a router id, which everything else waits for.
const POLL_INCOMPLETE: Duration = Duration::from_millis(250);
/// How often, and for how long, zebra is asked whether it has heard of a new VRF.
const POLL_VRF: Duration = Duration::from_millis(20);
const VRF_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Daemon {
    Bgpd,
    Zebra,
}

impl Daemon {
    pub fn name(self) -> &'static str {
        if self == Self::Bgpd { "bgpd" } else { "zebra" }
    }
}

pub struct Target {
    pub daemon: Daemon,
    pub socket: Arc<Path>,
    pub poll: Duration,
}

pub struct Connection {
    daemon: Daemon,
    /// To the daemon that keeps the configuration.
    vty: Vty,
    /// Where that is mgmtd.
    zebra: Option<Vty>,
    opened: Instant,
    poll: Duration,
    complete: bool,
}

impl Connection {
    async fn statements(&mut self) -> io::Result<Vec<Statement>> {
        let text = self.vty.require(RUNNING_CONFIG).await?;
        Ok(self.statements_in(&text))
    }

    fn statements_in(&self, text: &str) -> Vec<Statement> {
        let mut statements = running::statements(text);
        // Every daemon prints the empty blocks of VRFs and interfaces.
        statements.retain(|statement| statement.key().is_zebras() == (self.daemon == Daemon::Zebra));
        statements
    }

    async fn vrfs(&mut self) -> io::Result<BTreeMap<IfName, u32>> {
        if self.daemon != Daemon::Zebra {
            return Ok(BTreeMap::new());
        }
        Ok(running::vrfs(&self.zebra.as_mut().unwrap_or(&mut self.vty).require("show vrf").await?))
    }

    async fn await_vrf(&mut self, vrf: IfName, deadline: Instant) -> io::Result<Result<(), String>> {
        while !self.vrfs().await?.contains_key(&vrf) {
            if Instant::now() >= deadline {
                return Ok(Err(format!(
                    "zebra has not seen {vrf}: check that it runs in this network namespace, without --vrfwnetns"
                )));
            }
            sleep(POLL_VRF).await;
        }
        Ok(Ok(()))
    }

    /// Stops at the first refusal, because the commands after it would run in the wrong block.
    async fn configure(&mut self, change: &Change<Statement>) -> io::Result<Result<(), String>> {
        let mut outcome = Ok(());
        for command in commands(change) {
            outcome = self.vty.run(&command).await?.map(drop);
            if outcome.is_err() {
                break;
            }
        }
        self.vty.require("end").await?;
        Ok(outcome)
    }
}

fn commands(change: &Change<Statement>) -> Vec<String> {
    let statement = change.object();
    let (openers, closers): (Vec<_>, Vec<_>) = statement.blocks().into_iter().unzip();
    let mut commands = vec!["configure terminal".to_owned()];
    commands.extend(openers);
    if change.is_removal() {
        commands.push(statement.negation());
    } else {
        commands.push(statement.line());
        commands.extend(statement.closer().map(str::to_owned));
    }
    commands.extend(closers.into_iter().rev().map(str::to_owned));
    commands
}

/// Whether the configuration has the statement, with or without options that an operator added.
fn has(statements: &[Statement], statement: &Statement) -> bool {
    let key = statement.key();
    let same = |found: &Statement| found.line() == statement.line() && found.blocks() == statement.blocks();
    statements.iter().any(|found| found.key() == key && same(found))
}

pub fn explain(socket: &Path, error: &io::Error) -> String {
    mirror::explain("bgpd", socket, error, "check that FRR runs, with bgpd=yes in /etc/frr/daemons")
}

impl Session for Connection {
    type Target = Target;
    type State = Arc<Running>;
    type Object = Statement;

    async fn open(target: &Target) -> io::Result<Self> {
        let (mut vty, mut zebra) = (Vty::connect(&target.socket).await?, None);
        // From FRR 10 on, zebra's configuration is kept by mgmtd. FRR 9 has an mgmtd too, but not for that.
        if target.daemon == Daemon::Zebra
            && running::major_version(&vty.require("show version").await?).is_none_or(|major| major >= 10)
        {
            let socket = target.socket.with_file_name("mgmtd.vty");
            let advice =
                |error| io::Error::other(mirror::explain("mgmtd", &socket, &error, "check that FRR runs"));
            zebra = Some(std::mem::replace(&mut vty, Vty::connect(&socket).await.map_err(advice)?));
        }
        Ok(Self {
            daemon: target.daemon,
            vty,
            zebra,
            opened: Instant::now(),
            poll: target.poll,
            complete: false,
        })
    }

    async fn read(&mut self) -> io::Result<Self::State> {
        // Unlike the summaries, this has the router id whatever the peers are.
        const INSTANCES: &str = "show bgp vrfs json";
        let text = self.vty.require(RUNNING_CONFIG).await?;
        let (statements, peers) = (self.statements_in(&text), running::peers(&text));
        let mut router_id = None;
        if statements
            .iter()
            .any(|found| matches!(found, Statement::Router { instance } if instance.vrf.is_none()))
        {
            let instances = vty::json(INSTANCES, &self.vty.require(INSTANCES).await?);
            router_id = running::router_id(&instances.map_err(io::Error::other)?);
        }
        self.complete = router_id.is_some() || self.daemon == Daemon::Zebra;
        Ok(Arc::new(Running { statements, router_id, peers, vrfs: self.vrfs().await? }))
    }

    async fn write(&mut self, changes: &[Change<Statement>]) -> io::Result<Outcomes> {
        // What is already so is not sent. Entering a block to remove a line would create the block, and
        // repeating a line would drop the options that an operator has just given it.
        let mut present = self.statements().await?;
        let (mut outcomes, deadline) = (Vec::new(), Instant::now() + VRF_PATIENCE);
        for change in changes {
            if let Statement::KnownVrf { vrf } = change.object() {
                outcomes.push(self.await_vrf(*vrf, deadline).await?);
                continue;
            }
            let statement = change.object();
            if has(&present, statement) != change.is_removal() {
                outcomes.push(Ok(()));
                continue;
            }
            let outcome = self.configure(change).await?;
            if outcome.is_ok() {
                present.retain(|found| found.key() != statement.key());
                if !change.is_removal() {
                    present.push(statement.clone());
                } else if statement.closer().is_some() {
                    present = self.statements().await?;
                }
            }
            outcomes.push(outcome);
        }
        Ok(outcomes)
    }

    async fn outdated(&mut self) -> io::Result<()> {
        let wait = match (self.opened.elapsed() < STARTING, self.complete) {
            (true, _) => self.poll.min(POLL_STARTING),
            (false, false) => self.poll.min(POLL_INCOMPLETE),
            (false, true) => self.poll,
        };
        let closed = async {
            match &mut self.zebra {
                Some(zebra) => {
                    tokio::select! { error = zebra.closed() => error, error = self.vty.closed() => error }
                }
                None => self.vty.closed().await,
            }
        };
        timeout(wait, closed).await.map_or(Ok(()), Err)
    }

    fn confirm(running: &Self::State, change: &Change<Statement>) -> Result<(), String> {
        if matches!(change.object(), Statement::KnownVrf { .. }) {
            return Ok(());
        }
        let line = change.object().line();
        match (change.is_removal(), has(&running.statements, change.object())) {
            (false, false) => Err(format!("FRR accepted {line:?}, but its configuration does not show it")),
            (true, true) => Err(format!("FRR accepted the removal of {line:?}, but still shows it")),
            _ => Ok(()),
        }
    }

    fn explain(target: &Target, error: &io::Error) -> String {
        match target.daemon {
            Daemon::Bgpd => explain(&target.socket, error),
            Daemon::Zebra => mirror::explain("zebra", &target.socket, error, "check that FRR runs"),
        }
    }
}
