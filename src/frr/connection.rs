//! One connection to a daemon: reading its configuration, and the commands that change it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem::discriminant;
use std::net::IpAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::{Block, Instance, MapClause, MapName, RouterAdvertisement, Scope, Statement};
use reconcilers::vpn::RouteTag;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, sleep, timeout};

use super::backlog::await_quiet_table;
use super::mgmtd::{LockWatch, SessionPermit};
use super::released_vnis::await_release;
use super::running::{self, RunningConfig};
use super::stand_ins::StandIns;
use super::version::is_before_10;
use super::vty::{self, Vty};
use super::{vrf_blocks, yang};
use crate::backend_task::{BackendTask, DaemonConnection, Outcomes};

/// A daemon starts empty, and `vtysh -b` loads its configuration a moment later.
const STARTUP_PERIOD: Duration = Duration::from_secs(10);
const POLL_STARTING: Duration = Duration::from_millis(100);
/// bgpd is read this often until its default instance has a router id, which everything else waits for.
const POLL_INCOMPLETE: Duration = Duration::from_millis(250);
/// zebra is asked this often, and for this long, whether it has heard of a new VRF.
const POLL_VRF: Duration = Duration::from_millis(20);
const VRF_TIMEOUT: Duration = Duration::from_secs(2);

/// The daemon whose part of the configuration a task follows.
#[derive(Clone, Copy, PartialEq)]
pub enum FrrDaemon {
    Bgpd,
    /// zebra has the statements of VRFs and interfaces. Only the task that `writes` connects to mgmtd, with which
    /// a node may have just one session.
    Zebra {
        writes: bool,
    },
}

/// A task that stays connected to one of FRR's daemons.
pub type Frr = BackendTask<FrrConnection>;

impl Frr {
    /// Starts the task. `dir` holds the vty sockets. FRR reports no changes, so it is read every `poll`, and more
    /// often while it starts.
    pub fn spawn(daemon: FrrDaemon, dir: &Path, poll: Duration, scope: Scope, wake: Arc<Notify>) -> Self {
        let socket = dir.join(if daemon == FrrDaemon::Bgpd { "bgpd.vty" } else { "zebra.vty" });
        Self::start(FrrEndpoint { daemon, socket, poll, scope, permit: OnceCell::new() }, wake)
    }
}

pub struct FrrEndpoint {
    daemon: FrrDaemon,
    socket: PathBuf,
    poll: Duration,
    scope: Scope,
    /// The permit is kept between connections, since a commit can outlast the one that began it.
    permit: OnceCell<SessionPermit>,
}

/// Where the configuration is read.
enum ConfigSource {
    /// The daemon itself has it, and takes the changes too.
    Daemon,
    /// mgmtd has it, and takes the changes too.
    Mgmtd { mgmtd: Vty, lock: LockWatch },
    /// zebra and staticd have copies of what mgmtd has sent them. Nothing can be changed.
    Copies { staticd: Option<Vty> },
}

pub struct FrrConnection {
    daemon: FrrDaemon,
    scope: Scope,
    vty: Vty,
    bgpd_socket: PathBuf,
    /// FRR is older than 10. `source` does not tell, since bgpd keeps its own configuration in every version.
    is_old: bool,
    source: ConfigSource,
    opened: Instant,
    poll: Duration,
    /// This is the last reading, with its time.
    last: Option<(Instant, Arc<RunningConfig>)>,
    /// The next reading is due only for mgmtd's lock.
    only_lock: bool,
}

impl ConfigSource {
    async fn of(endpoint: &FrrEndpoint, is_old: bool) -> io::Result<Self> {
        if endpoint.daemon == FrrDaemon::Bgpd || is_old {
            return Ok(Self::Daemon);
        }
        if endpoint.daemon == (FrrDaemon::Zebra { writes: false }) {
            let staticd = Vty::connect(&endpoint.socket.with_file_name("staticd.vty")).await.ok();
            return Ok(Self::Copies { staticd });
        }
        endpoint.permit.get_or_try_init(SessionPermit::take).await?;
        let socket = endpoint.socket.with_file_name("mgmtd.vty");
        let described = |error| io::Error::other(vty::describe_error(&socket, &error));
        let mgmtd = Vty::connect(&socket).await.map_err(described)?;
        Ok(Self::Mgmtd { mgmtd, lock: LockWatch::default() })
    }
}

impl FrrConnection {
    /// Returns the connection to the daemon that keeps the configuration.
    fn config_vty(&mut self) -> &mut Vty {
        match &mut self.source {
            ConfigSource::Mgmtd { mgmtd, .. } => mgmtd,
            ConfigSource::Daemon | ConfigSource::Copies { .. } => &mut self.vty,
        }
    }

    async fn statements(&mut self) -> io::Result<Vec<Statement>> {
        Ok(self.configuration().await?.0)
    }

    /// Reads the statements and the BGP peers.
    async fn configuration(&mut self) -> io::Result<(Vec<Statement>, BTreeSet<IpAddr>)> {
        if let ConfigSource::Copies { staticd } = &mut self.source {
            let mut documents = Vec::new();
            for vty in [&mut self.vty].into_iter().chain(staticd) {
                let answer = vty.require(yang::COMMAND).await?;
                documents.push(vty::json(yang::COMMAND, &answer).map_err(io::Error::other)?);
            }
            return Ok((yang::statements(&documents), BTreeSet::new()));
        }
        let text = self.config_vty().require("show running-config").await?;
        let mut statements = running::statements(&text);
        statements.retain(|statement| match statement {
            Statement::Other { block: Block::Router(vrf) } if !(self.scope.other_lines_in)(*vrf) => false,
            // Every daemon prints the empty blocks of VRFs and interfaces.
            _ => statement.key().belongs_to_zebra() == (self.daemon != FrrDaemon::Bgpd),
        });
        Ok((statements, running::peers(&text)))
    }

    async fn vrfs(&mut self) -> io::Result<BTreeMap<IfName, u32>> {
        if self.daemon == FrrDaemon::Bgpd {
            return Ok(BTreeMap::new());
        }
        Ok(running::vrfs(&self.vty.require("show vrf").await?))
    }

    /// Waits until zebra has a VRF. `seen` has those of the last reading, which may show many at once.
    async fn await_vrf(
        &mut self,
        vrf: IfName,
        seen: &mut BTreeMap<IfName, u32>,
        deadline: Instant,
    ) -> io::Result<Result<(), String>> {
        while !seen.contains_key(&vrf) {
            *seen = self.vrfs().await?;
            if seen.contains_key(&vrf) {
                break;
            }
            if Instant::now() >= deadline {
                return Ok(Err(format!(
                    "zebra has not seen {vrf}: check that it runs in this network namespace, without --vrfwnetns"
                )));
            }
            sleep(POLL_VRF).await;
        }
        Ok(Ok(()))
    }

    /// Repeats each `rd` line that bgpd has accepted and ignored. It does so if it uses the value already: the one
    /// that it has derived, or the one that a `no rd` has left in use. The line takes effect after another value
    /// has.
    async fn repeat_ignored_distinguishers(
        &mut self,
        changes: &[Change<Statement>],
        outcomes: &mut Outcomes,
    ) -> io::Result<()> {
        let mut present = None;
        for (change, outcome) in changes.iter().zip(outcomes) {
            let &Statement::Distinguisher { instance, vni, value } = change.object() else { continue };
            if change.is_removal() || outcome.is_err() {
                continue;
            }
            if present.is_none() {
                present = Some(self.statements().await?);
            }
            if present.as_deref().is_some_and(|present| !has(present, change.object())) {
                // AS 65535 is reserved, so no other VNI has this value.
                let reserved = |number| RouteTag::ShortAs(u16::MAX, number);
                let value = reserved(u32::from(value == reserved(0)));
                let detour =
                    self.configure(&Change::Add(Statement::Distinguisher { instance, vni, value })).await?;
                *outcome = detour.and(self.configure(change).await?);
            }
        }
        Ok(())
    }

    /// Sends the commands of one change. It stops at the first refusal, because the commands after it would run in
    /// the wrong block.
    async fn configure(&mut self, change: &Change<Statement>) -> io::Result<Result<(), String>> {
        let mut outcome = Ok(());
        for command in commands(change) {
            outcome = self.config_vty().run(&command).await?.map(drop);
            if outcome.is_err() {
                break;
            }
        }
        self.config_vty().require("end").await?;
        Ok(outcome)
    }
}

fn commands(change: &Change<Statement>) -> Vec<String> {
    let statement = change.object();
    let (openers, closers): (Vec<_>, Vec<_>) = statement.blocks().into_iter().unzip();
    let mut commands = vec!["configure terminal".to_owned()];
    commands.extend(openers);
    // A `redistribute` line without a route map leaves the old one in place.
    if let Change::Update { from: old, to: Statement::Redistribute { options, .. } } = change
        && options.our_map().is_none()
    {
        commands.push(old.negation());
    }
    if change.is_removal() {
        commands.push(statement.negation());
    } else {
        commands.push(statement.line());
        if let Change::Update { from: Statement::RouteMapEntry(old), to: Statement::RouteMapEntry(new) } =
            change
        {
            commands
                .extend(new.clauses.iter().filter(|it| !old.clauses.contains(it)).map(MapClause::to_string));
            // A new clause has replaced an old one of its kind.
            let is_gone =
                |it: &&MapClause| new.clauses.iter().all(|new| discriminant(new) != discriminant(it));
            commands.extend(old.clauses.iter().filter(is_gone).map(|clause| match clause {
                // FRR takes at most one AS number here.
                MapClause::Prepend(_) => "no set as-path prepend".to_owned(),
                _ => format!("no {clause}"),
            }));
        } else {
            commands.extend(statement.body());
        }
        commands.extend(statement.closer().map(str::to_owned));
    }
    commands.extend(closers.into_iter().rev().map(str::to_owned));
    commands
}

/// Returns the positions that a statement's key has in a configuration, which is in the order of its keys.
fn place_of(statements: &[Statement], statement: &Statement) -> Range<usize> {
    let key = statement.key();
    statements.partition_point(|it| it.key() < key)..statements.partition_point(|it| it.key() <= key)
}

/// Returns whether the configuration has the statement, with or without options that an operator added.
fn has(statements: &[Statement], statement: &Statement) -> bool {
    let statements = &statements[place_of(statements, statement)];
    // FRR does not print this default, so it holds unless its opposite is there.
    if let Statement::RouterAdvertisement { advert: RouterAdvertisement::Suppress, .. } = statement {
        return statements.iter().all(|found| found == statement);
    }
    let same = |found: &Statement| {
        let has_same_lines = found.line() == statement.line() && found.body() == statement.body();
        (found.is_customised() || has_same_lines) && found.blocks() == statement.blocks()
    };
    statements.iter().any(same)
}

impl DaemonConnection for FrrConnection {
    type Endpoint = FrrEndpoint;
    type State = Arc<RunningConfig>;
    type Object = Statement;

    async fn open(endpoint: &FrrEndpoint) -> io::Result<Self> {
        let mut vty = Vty::connect(&endpoint.socket).await?;
        let is_old = is_before_10(&mut vty).await?;
        Ok(Self {
            daemon: endpoint.daemon,
            scope: endpoint.scope,
            is_old,
            source: ConfigSource::of(endpoint, is_old).await?,
            vty,
            bgpd_socket: endpoint.socket.with_file_name("bgpd.vty"),
            opened: Instant::now(),
            poll: endpoint.poll,
            last: None,
            only_lock: false,
        })
    }

    async fn read(&mut self) -> io::Result<Self::State> {
        // Unlike the summaries, this has the router id whatever the peers are.
        const INSTANCES: &str = "show bgp vrfs json";
        let lock = match &mut self.source {
            ConfigSource::Mgmtd { mgmtd, lock } => lock.poll(mgmtd).await?,
            ConfigSource::Daemon | ConfigSource::Copies { .. } => None,
        };
        // Whoever held the lock may have changed the configuration.
        if let (true, Some((_, last))) = (std::mem::take(&mut self.only_lock), &self.last)
            && last.lock == lock
        {
            return Ok(last.clone());
        }
        let (statements, peers) = self.configuration().await?;
        let mut router_id = None;
        if statements.iter().any(|it| matches!(it, Statement::Router { instance } if instance.vrf.is_none()))
        {
            let instances = vty::json(INSTANCES, &self.vty.require(INSTANCES).await?);
            router_id = running::router_id(&instances.map_err(io::Error::other)?);
        }
        let (vrfs, is_old) = (self.vrfs().await?, self.is_old);
        let running = Arc::new(RunningConfig { statements, router_id, peers, vrfs, is_old, lock });
        self.last = Some((Instant::now(), running.clone()));
        Ok(running)
    }

    async fn write(&mut self, changes: &[Change<Statement>]) -> io::Result<Outcomes> {
        if matches!(self.source, ConfigSource::Copies { .. }) {
            return Ok(vec![Err("this command only reads FRR".to_owned()); changes.len()]);
        }
        // What is already so is not sent. Entering a block to remove a line would create the block, and
        // repeating a line would drop the options that an operator has just given it.
        let mut present = self.statements().await?;
        let (mut outcomes, deadline) = (Vec::new(), Instant::now() + VRF_TIMEOUT);
        let (mut released, mut vrfs) = (Vec::new(), BTreeMap::new());
        // The first lines of the blocks that were removed since the last reading.
        let mut removed_blocks = BTreeSet::new();
        // These go first, since only mgmtd's blocks are observed, and so show that the work is not done.
        if matches!(self.source, ConfigSource::Mgmtd { .. }) {
            let vrf_of = |change: &Change<Statement>| match *change {
                Change::Remove(Statement::Vrf { vrf }) => Some(vrf),
                _ => None,
            };
            vrf_blocks::remove_from_bgpd(
                &self.bgpd_socket,
                &Vec::from_iter(changes.iter().filter_map(vrf_of)),
            )
            .await;
        }
        let stand_ins = StandIns::begin(&mut self.vty, changes).await?;
        for change in changes {
            if let Statement::KnownVrf { vrf } = change.object() {
                outcomes.push(self.await_vrf(*vrf, &mut vrfs, deadline).await?);
                continue;
            }
            let statement = change.object();
            if statement.blocks().iter().any(|(opener, _)| removed_blocks.contains(opener)) {
                (present, removed_blocks) = (self.statements().await?, BTreeSet::new());
            }
            if has(&present, statement) != change.is_removal() {
                outcomes.push(Ok(()));
                continue;
            }
            if let Change::Remove(old) | Change::Update { from: old, .. } = change
                && let Statement::Redistribute {
                    instance: Instance { vrf: Some(vrf), .. },
                    family,
                    options,
                    ..
                } = old
                && options.our_map() == Some(MapName::Kernel(*family))
            {
                await_quiet_table(&mut self.vty, *vrf, *family).await?;
            }
            let outcome = self.configure(change).await?;
            if outcome.is_ok() {
                let place = place_of(&present, statement);
                present.splice(place, (!change.is_removal()).then(|| statement.clone()));
                if change.is_removal() && statement.closer().is_some() {
                    removed_blocks.insert(statement.line());
                } else if let Change::Remove(Statement::RoutedVni { vrf, .. }) = change {
                    released.push(*vrf);
                }
            }
            outcomes.push(outcome);
        }
        stand_ins.end(&mut self.vty).await?;
        await_release(&self.bgpd_socket, &released).await;
        self.repeat_ignored_distinguishers(changes, &mut outcomes).await?;
        Ok(outcomes)
    }

    async fn wait_until_stale(&mut self) -> io::Result<()> {
        let has_router_id = self.last.as_ref().is_some_and(|(_, last)| last.router_id.is_some());
        let wait = match self.daemon {
            _ if self.opened.elapsed() < STARTUP_PERIOD => self.poll.min(POLL_STARTING),
            FrrDaemon::Bgpd if !has_router_id => self.poll.min(POLL_INCOMPLETE),
            _ => self.poll,
        };
        let wait = wait.saturating_sub(self.last.as_ref().map_or(wait, |(time, _)| time.elapsed()));
        let ConfigSource::Mgmtd { mgmtd, lock } = &mut self.source else {
            return timeout(wait, self.vty.closed()).await.map_or(Ok(()), Err);
        };
        let closed = async {
            tokio::select! { error = mgmtd.closed() => error, error = self.vty.closed() => error }
        };
        let pause = lock.pause();
        timeout(wait.min(pause), closed).await.map_or(Ok(()), Err)?;
        self.only_lock = pause < wait;
        Ok(())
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

    fn describe_error(endpoint: &FrrEndpoint, error: &io::Error) -> String {
        vty::describe_error(&endpoint.socket, error)
    }
}
