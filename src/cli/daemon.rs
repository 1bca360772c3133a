//! The `run` command: starts the roles, reloads on SIGHUP, and stops on SIGTERM or SIGINT.

use std::convert::Infallible;

use anyhow::{Context, Result, bail, ensure};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tracing::{error, info, warn};

use super::args::Flags;
use super::if_any;
use super::node::NodeRole;
use super::setup::Roles;
use crate::config::{Config, ConfigSources, Logging, WarningKind, changed_options};
use crate::node::{self, Node, Reload, Shutdown, WriterLock};
use crate::status::{self, StatusStore, systemd};
use crate::{lb, logging};

struct Daemon<'a> {
    flags: &'a Flags,
    sources: &'a ConfigSources,
    /// The configuration that is in force.
    roles: Roles,
    store: StatusStore,
    /// Tells the status thread where to serve.
    endpoints: watch::Sender<Config>,
    reloads: mpsc::Sender<Reload>,
    /// This channel closes only if the load balancers' daemon has died.
    balancers: Option<watch::Receiver<status::BalancerStatus>>,
}

pub async fn run(flags: &Flags, sources: &ConfigSources) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangups = signal(SignalKind::hangup())?;
    let roles = load(flags, sources)?;
    logging::init(&roles.node.config.logging)?;
    roles.warnings.iter().for_each(|warning| warn!("{warning}"));

    // The lock is taken first, so that a second daemon disturbs nothing of the first.
    let lock = roles.node().map(|it| WriterLock::take(&it.config)).transpose()?;
    let balancers = if_any(roles.live_balancers()?.map(lb::spawn)).await?;
    let store = StatusStore::new(roles.has_node, balancers.is_some());
    let endpoints = watch::Sender::new(roles.node.config.clone());
    status::watch_this_thread("the main thread");
    let (answerer, requests) = super::answering::start(roles.node(), sources, endpoints.subscribe());
    status::serve(store.clone(), endpoints.subscribe(), answerer)
        .context("cannot start a thread for the status")?;

    let (reloads, reloaded) = mpsc::channel(1);
    let (config, db_sources) = (roles.node.config.clone(), roles.node.db_sources.clone());
    let shutdown = Shutdown::default();
    let node = lock
        .as_ref()
        .map(|lock| node::run(&config, &db_sources, &store, lock, reloaded, requests, &shutdown));
    let mut node = std::pin::pin!(if_any(node));
    let mut daemon = Daemon { flags, sources, roles, store: store.clone(), endpoints, reloads, balancers };
    tokio::select! {
        Err(error) = &mut node => return Err(error),
        Err(error) = node::watch_namespace(&config), if lock.is_some() => return Err(error),
        Err(error) = daemon.supervise(hangups) => return Err(error),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    systemd::notify(&[NotifyState::Stopping]);
    if lock.is_some() {
        tokio::select! {
            Err(error) = node => return Err(error),
            () = shutdown.finish() => {}
        }
    }
    info!("stopping; all that is in place stays");
    Ok(())
}

fn load(flags: &Flags, sources: &ConfigSources) -> Result<Roles> {
    let mut roles = Roles::load(flags, sources, false)?;
    roles.node.config.logging.debug |= flags.debug;
    Ok(roles)
}

/// Returns the options that the node's loop goes by, with the others blanked.
fn loop_options(config: &Config) -> Config {
    Config { logging: Logging::default(), state_dir: "".into(), metrics_listen: None, ..config.clone() }
}

/// Names the options of either role that differ, each with its old and new value.
fn changes(old: &Roles, new: &Roles) -> String {
    let octavia = |roles: &Roles| Some(roles.balancers.as_ref()?.config.as_ref()?.options.to_toml());
    let mut changes = changed_options(&old.node.config.to_toml(), &new.node.config.to_toml());
    changes.extend(changed_options(&octavia(old).unwrap_or_default(), &octavia(new).unwrap_or_default()));
    if changes.is_empty() { "none".to_owned() } else { changes.join(", ") }
}

impl Daemon<'_> {
    async fn supervise(&mut self, mut hangups: Signal) -> Result<Infallible> {
        loop {
            if let Some(states) = &mut self.balancers {
                self.store.set_balancers(&states.borrow_and_update());
            }
            let changed = self.balancers.as_mut().map(async |states| Ok(states.changed().await?));
            tokio::select! {
                changed = if_any(changed), if self.roles.balancers.is_some() => if changed.is_err() {
                    bail!("the load balancer reconciler stopped; please report this");
                },
                _ = hangups.recv() => {
                    systemd::reloading();
                    let refusal = self.reload().await.err().map(|error| format!("{error:#}"));
                    if let Some(error) = &refusal {
                        error!(error, "reload refused; the old configuration stays in force");
                    }
                    self.store.record_reload(refusal);
                    systemd::notify(&[NotifyState::Ready]);
                }
            }
        }
    }

    /// Returns what the node's loop needs to change to the new options. Fails if it cannot do so safely.
    async fn prepare_change(&self, NodeRole { config: new, db_sources, .. }: &NodeRole) -> Result<Reload> {
        let old = &self.roles.node.config;
        let is_current = self.store.databases_are_current();
        let but_for_ages =
            Config { max_stale_age: old.max_stale_age, max_hold_age: old.max_hold_age, ..loop_options(new) };
        if but_for_ages == loop_options(old) {
            // A client takes its heartbeat from `max_stale_age`, so it is made anew for that if it can be. It cannot
            // in an outage, even in one whose silence has yet to be noticed.
            if is_current
                && new.max_stale_age != old.max_stale_age
                && let Ok(node) = Node::to_replace(new, db_sources, &self.store).await
                && node.has_ovn().await
            {
                return Ok(Reload::Node(node.into()));
            }
            return Ok(Reload::Ages(new.clone().into()));
        }
        let territory = |config: &Config| {
            (reconcilers::bgp::profile(&config.settings()).name, config.bgp_nic, config.bgp_vrf)
        };
        ensure!(
            territory(old) == territory(new),
            "another mode, bgp_nic or bgp_vrf would leave the old devices announcing for good; \
             stop the daemon, delete them, and start it"
        );
        let access =
            |config: &Config| (config.ovs().ok(), config.southbound(None).ok(), config.northbound(None).ok());
        let has_other_servers = access(old) != access(new);
        let has_no_rows = || self.store.status().node.is_none_or(|node| node.last_pass.is_none());
        ensure!(
            is_current || has_other_servers || has_no_rows(),
            "a database is out of reach, and its last known rows would be lost; reload when it is back, \
             or change only max_stale_age and max_hold_age"
        );
        let mut node = Node::to_replace(new, db_sources, &self.store).await?;
        if let Some(why) = node.fetch_rows().await.filter(|_| has_other_servers) {
            bail!("with the new configuration, {why}");
        }
        Ok(Reload::Node(node.into()))
    }

    /// Takes all of the new configuration, or none. A role whose options are the same is not touched.
    async fn reload(&mut self) -> Result<()> {
        let new = load(self.flags, self.sources)?;
        // An empty file is more likely being written than meant to restore the defaults.
        if let Some(warning) = new.warnings.iter().find(|warning| warning.kind == WarningKind::EmptyFile) {
            bail!("{warning}; if that is meant, put a comment in it");
        }
        let changed =
            new.node().filter(|node| loop_options(&node.config) != loop_options(&self.roles.node.config));
        let node = if_any(changed.map(|node| self.prepare_change(node))).await?;
        let balancers = new.live_balancers()?;
        let changed = balancers != self.roles.live_balancers()?;
        // The new one stands by until the old one, dropped below, lets go of the lock.
        let balancers = if_any(balancers.filter(|_| changed).map(lb::spawn)).await?;
        logging::init(&new.node.config.logging)?;

        new.warnings.iter().for_each(|warning| warn!("{warning}"));
        let options = changes(&self.roles, &new);
        info!(
            node_changed = node.is_some(),
            load_balancers_changed = changed,
            options,
            "reloaded the configuration"
        );
        self.endpoints.send_replace(new.node.config.clone());
        self.balancers = balancers.or(self.balancers.take());
        self.roles = new;
        if let Some(node) = node {
            self.reloads.send(node).await.ok().context("the node's loop has ended")?;
        }
        Ok(())
    }
}
