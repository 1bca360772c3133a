//! The databases that a node reads, each from a server or from a file.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reconcilers::bgp::{self, Desired, OvnDatabase};
use reconcilers::db::{Conditions, Dump, Layout, Replica, View};
use reconcilers::snapshot::{Northbound, Ovn, Ovs, Provenance, Snapshot, Southbound};
use tokio::sync::Notify;

use super::system_id;
use crate::config::Config;
use crate::db_source::{DbSources, SavedDatabases};
use crate::ovsdb::{self, Cause, Client, ClientStatus, LastRows, Options, StatusReader};
use crate::status::StatusStore;

/// A quiet server is sent an echo after this long, and counts as out of reach after as long again.
const HEARTBEAT: Duration = Duration::from_secs(5);

enum Input<R> {
    Server(Client<R>, Box<Options>),
    Saved(View<R>, Dump),
}

impl<R: Replica> Input<R> {
    fn saved(dump: Dump) -> Self {
        Self::Saved(dump.view(), dump)
    }

    fn open(
        dump: Option<Dump>,
        options: impl FnOnce() -> Result<Options>,
        conditions: Conditions,
        heartbeat: Duration,
        wake: &Arc<Notify>,
    ) -> Result<Self> {
        if let Some(dump) = dump {
            return Ok(Self::saved(dump));
        }
        let options = options()?;
        let followed = Options { heartbeat: Some(heartbeat), ..options.clone() };
        Ok(Self::Server(Client::spawn(followed, conditions, wake.clone())?, options.into()))
    }

    fn view(&self) -> View<R> {
        match self {
            Self::Server(client, _) => client.view(),
            Self::Saved(view, _) => view.clone(),
        }
    }

    async fn ready(&self) -> ovsdb::Result<()> {
        match self {
            Self::Server(client, _) => client.ready().await.map(drop),
            Self::Saved(..) => Ok(()),
        }
    }

    fn status_reader(&self, name: &'static str) -> Option<(&'static str, StatusReader)> {
        if let Self::Server(client, _) = self { Some((name, client.status_reader())) } else { None }
    }

    fn caught_up(&self, name: &str) -> Option<(String, BoxFuture<'static, ()>)> {
        if let Self::Server(client, _) = self {
            Some((name.to_owned(), client.caught_up().boxed()))
        } else {
            None
        }
    }

    fn read(&self, wants_rows: bool) -> (View<R>, Option<ClientStatus>, Option<LastRows>) {
        match self {
            Self::Server(client, _) => {
                let (view, status, rows) = client.read(wants_rows);
                (view, Some(status), rows)
            }
            Self::Saved(view, dump) => (view.clone(), None, wants_rows.then(|| dump.clone().into())),
        }
    }

    /// Marks a saved copy as stale if it lacks rows, for which a pass would otherwise wait for ever.
    fn distrust_partial_copy(&mut self) {
        if let Self::Saved(view, _) = self
            && !view.conditions.0.is_empty()
        {
            view.stale
                .get_or_insert_with(|| "the snapshot has only the rows that a daemon had asked for".into());
        }
    }

    fn ask_for(&self, conditions: &Conditions, may_narrow: bool) {
        if let Self::Server(client, _) = self
            && (may_narrow || !client.has_asked_for(conditions))
        {
            client.set_conditions(conditions.clone());
        }
    }

    async fn whole_view(&self) -> Result<View<R>> {
        if let Self::Saved(view, _) = self { Ok(view.clone()) } else { Ok(self.dump().await?.view()) }
    }

    /// Reads every row, whatever the monitor's conditions.
    async fn dump(&self) -> Result<Dump> {
        match self {
            Self::Server(_, options) => Ok(ovsdb::fetch(options, R::LAYOUT).await?),
            Self::Saved(_, dump) => Ok(dump.clone()),
        }
    }
}

#[allow(clippy::large_enum_variant, reason = "a node has one, so a box would save nothing")]
enum OvnInput {
    Southbound(Input<Southbound>),
    Northbound(Input<Northbound>),
}

/// What one pass knows of the databases. An update can arrive at any point of a pass, so each is read only once.
pub(super) struct Reading {
    pub snapshot: Snapshot,
    /// Whatever had arrived by this time is in the reading.
    pub taken: Instant,
    /// The status of the connection to OVN, unless its database is a saved copy.
    pub ovn_status: Option<ClientStatus>,
    /// The untyped rows of Open vSwitch and of OVN, if they were asked for.
    pub rows: Option<[LastRows; 2]>,
}

pub struct Inputs {
    ovs: Input<Ovs>,
    /// This name comes from ovn-controller's file. It is read only if Open vSwitch is this host's running one.
    chassis_override: Option<Arc<str>>,
    ovn: OvnInput,
    provenance: Provenance,
    /// The next pass may give up the rows that it does not need.
    pub(super) may_narrow: bool,
    pub(super) wake: Arc<Notify>,
}

/// Returns whether waiting cannot mend the error. A server may yet start or be filled, but a wrong address stays
/// wrong.
pub(super) fn is_permanent(error: &ovsdb::Error) -> bool {
    matches!(error.cause, Cause::WrongDatabase { .. } | Cause::PermissionDenied)
}

/// Returns the layout of the OVN database that the configuration reads. Fails if only the other one is given as a
/// file, since that file would be ignored.
fn ovn_layout(config: &Config, db_sources: &DbSources) -> Result<&'static Layout> {
    let (used, unused, other_driver) = match bgp::profile(&config.settings()).database() {
        OvnDatabase::Northbound => (Northbound::LAYOUT, Southbound::LAYOUT, "ovn_bgp_driver"),
        OvnDatabase::Southbound => (Southbound::LAYOUT, Northbound::LAYOUT, "nb_ovn_bgp_driver"),
    };
    let (flag, given) = db_sources.flag(used);
    ensure!(
        given.is_some() || !db_sources.is_file(unused),
        "the configured driver reads {}: give that database with {flag}, or set driver = {other_driver}",
        used.database
    );
    Ok(used)
}

/// Reads every row of the configured driver's OVN database once, without asking Open vSwitch anything.
pub(crate) async fn read_ovn(config: &Config, db_sources: &DbSources) -> Result<Ovn> {
    let layout = ovn_layout(config, db_sources)?;
    Ok(if layout.database == Northbound::LAYOUT.database {
        Ovn::Northbound(db_sources.read_once(layout, None, || config.northbound(None)).await?.view())
    } else {
        Ovn::Southbound(db_sources.read_once(layout, None, || config.southbound(None)).await?.view())
    })
}

impl Inputs {
    /// Reads the files, and starts to follow the servers. A database that `db_sources` does not name comes
    /// from `snapshot`, if there is one. With a daemon's `store`, waits for Open vSwitch for as long as it takes.
    pub async fn open(
        config: &Config,
        db_sources: &DbSources,
        snapshot: Option<&SavedDatabases>,
        store: Option<&StatusStore>,
    ) -> Result<Self> {
        let layout = ovn_layout(config, db_sources)?;
        let ovn_dump = db_sources.saved_copy(layout, snapshot)?;
        let ovs_dump = db_sources.saved_copy(Ovs::LAYOUT, snapshot)?;

        let wake = Arc::new(Notify::new());
        let ovs = Input::<Ovs>::open(ovs_dump, || config.ovs(), Conditions::default(), HEARTBEAT, &wake)?;
        store.inspect(|store| store.follow_databases(ovs.status_reader("openvswitch").into_iter().collect()));
        while let Err(error) = ovs.ready().await {
            if store.is_none() || is_permanent(&error) {
                return Err(error).context("cannot read the Open vSwitch database");
            }
            wake.notified().await;
        }
        let chassis_override = matches!(ovs, Input::Server(..)).then(system_id::read_override).flatten();
        let local = ovs.view().rows.with_chassis_override(chassis_override.clone());
        if local.chassis().is_none() {
            bail!(
                "Open vSwitch does not name this chassis: \
                 run \"ovs-vsctl set Open_vSwitch . external_ids:system-id=NAME\", as ovn-controller needs too"
            );
        }
        // A silence must be noticed early enough for another member to answer within `max_stale_age`.
        let heartbeat = config.max_stale_age.map_or(HEARTBEAT, |age| HEARTBEAT.min(age / 3));
        let remote = |key| local.setting(key).map(|remote| &**remote);
        let conditions = bgp::first_conditions(&config.settings(), &local);
        let ovn = if layout.database == Northbound::LAYOUT.database {
            let omitted =
                Northbound::unwatched_parts(bgp::profile(&config.settings()).reads_subnets, &config.rules);
            let options = || Ok(Options { omitted, ..config.northbound(remote("ovn-nb-remote"))? });
            OvnInput::Northbound(Input::open(ovn_dump, options, conditions, heartbeat, &wake)?)
        } else {
            let options = || config.southbound(remote("ovn-remote"));
            OvnInput::Southbound(Input::open(ovn_dump, options, conditions, heartbeat, &wake)?)
        };
        Ok(Self { ovs, chassis_override, ovn, provenance: Provenance::Current, may_narrow: false, wake })
    }

    /// Returns a reader of each server's status, under the name that `status` shows.
    pub(super) fn status_readers(&self) -> Vec<(&'static str, StatusReader)> {
        let ovn = match &self.ovn {
            OvnInput::Southbound(input) => input.status_reader(self.ovn_name()),
            OvnInput::Northbound(input) => input.status_reader(self.ovn_name()),
        };
        [self.ovs.status_reader("openvswitch"), ovn].into_iter().flatten().collect()
    }

    pub(super) fn ovn_name(&self) -> &'static str {
        if matches!(self.ovn, OvnInput::Southbound(_)) { "southbound" } else { "northbound" }
    }

    /// Returns, for each server, its name and a future that ends once all that it has committed by now has arrived.
    pub(super) fn caught_up(&self) -> Vec<(String, BoxFuture<'static, ()>)> {
        let ovn = match &self.ovn {
            OvnInput::Southbound(input) => input.caught_up(self.ovn_name()),
            OvnInput::Northbound(input) => input.caught_up(self.ovn_name()),
        };
        [self.ovs.caught_up("openvswitch"), ovn].into_iter().flatten().collect()
    }

    /// Returns once all that Open vSwitch's database has committed by now has arrived.
    pub(super) async fn ovs_caught_up(&self) {
        if let Input::Server(client, _) = &self.ovs {
            client.caught_up().await;
        }
    }

    pub(super) fn read(&self, wants_rows: bool) -> Reading {
        let taken = Instant::now();
        let (mut ovs, _, mut ovs_rows) = self.ovs.read(wants_rows);
        let (ovn, ovn_status, ovn_rows) = match &self.ovn {
            OvnInput::Southbound(input) => {
                let (view, status, rows) = input.read(wants_rows);
                (Ovn::Southbound(view), status, rows)
            }
            OvnInput::Northbound(input) => {
                let (view, status, rows) = input.read(wants_rows);
                (Ovn::Northbound(view), status, rows)
            }
        };
        ovs.rows = ovs.rows.with_chassis_override(self.chassis_override.clone());
        if let Some(name) = &self.chassis_override {
            ovs_rows = ovs_rows.map(|rows| {
                let mut dump = rows.into();
                system_id::store_override(&mut dump, name);
                dump.into()
            });
        }
        let snapshot = Snapshot { provenance: self.provenance, ..Snapshot::new(ovs, ovn) };
        Reading { snapshot, taken, ovn_status, rows: ovs_rows.zip(ovn_rows).map(Into::into) }
    }

    /// Returns whether every database is a saved copy.
    pub(crate) fn are_files(&self) -> bool {
        self.status_readers().is_empty()
    }

    /// Replaces the bridges and ports of a saved Open vSwitch with those of this host's server, and returns that
    /// server's rows. Port numbers change when bridges are rebuilt, so those of a backup must not reach a real
    /// switch.
    pub(crate) async fn use_live_ports(&mut self, config: &Config) -> Result<Option<Ovs>> {
        let Input::Saved(_, saved) = &self.ovs else { return Ok(None) };
        let mut live = async { anyhow::Ok(ovsdb::fetch(&config.ovs()?, Ovs::LAYOUT).await?) }.await.context(
            "cannot read this host's Open vSwitch database, and a saved copy's port numbers may be out of date",
        )?;
        let (rows, root) = (live.view().rows, Ovs::LAYOUT.global);
        live.tables.insert(root, saved.tables.get(root).cloned().unwrap_or_default());
        self.ovs = Input::saved(live);
        Ok(Some(rows))
    }

    /// Makes these inputs fit to change this host by. Saved copies must be of this chassis, and nothing is removed
    /// on their word unless that is allowed.
    pub(crate) async fn for_writing(mut self, config: &Config, allow_removals: bool) -> Result<Self> {
        if let Some(live) = self.use_live_ports(config).await? {
            let (live, saved) = (live.with_chassis_override(system_id::read_override()), self.chassis());
            let saved = saved.as_deref().unwrap_or_default();
            let Some(here) = live.chassis() else {
                bail!(
                    "the saved inputs are of chassis {saved}, and Open vSwitch does not name this one; if it is \
                     the same, run \"ovs-vsctl set Open_vSwitch . external_ids:system-id={saved}\""
                );
            };
            ensure!(
                **here == *saved,
                "the saved inputs are of chassis {saved}, but this is chassis {here}, which would draw the \
                 other's traffic; use a snapshot or a backup that was taken on this node"
            );
        }
        match &mut self.ovn {
            OvnInput::Southbound(input) => input.distrust_partial_copy(),
            OvnInput::Northbound(input) => input.distrust_partial_copy(),
        }
        let is_ovn_saved = matches!(
            self.ovn,
            OvnInput::Southbound(Input::Saved(..)) | OvnInput::Northbound(Input::Saved(..))
        );
        if allow_removals {
            self.provenance = Provenance::Vouched;
        } else if is_ovn_saved || matches!(self.ovs, Input::Saved(..)) {
            self.provenance = Provenance::Saved;
        }
        Ok(self)
    }

    pub fn chassis(&self) -> Option<Arc<str>> {
        self.ovs_view().rows.chassis().cloned()
    }

    /// Waits until each server has answered what it was last asked, or has failed.
    pub(super) async fn ready(&self) -> ovsdb::Result<()> {
        self.ovs.ready().await?;
        match &self.ovn {
            OvnInput::Southbound(input) => input.ready().await,
            OvnInput::Northbound(input) => input.ready().await,
        }
    }

    pub(super) fn ovs_view(&self) -> View<Ovs> {
        let view = self.ovs.view();
        View { rows: view.rows.with_chassis_override(self.chassis_override.clone()), ..view }
    }

    /// Reads every row of the cloud once, whatever the monitor's conditions.
    pub(crate) async fn whole_snapshot(&self) -> Result<Snapshot> {
        let ovn = match &self.ovn {
            OvnInput::Southbound(input) => Ovn::Southbound(input.whole_view().await?),
            OvnInput::Northbound(input) => Ovn::Northbound(input.whole_view().await?),
        };
        Ok(Snapshot::new(self.ovs_view(), ovn))
    }

    /// Returns the status of the connection to OVN, unless its database is a saved copy.
    pub(super) fn ovn_status(&self) -> Option<ClientStatus> {
        match &self.ovn {
            OvnInput::Southbound(Input::Server(client, _)) => Some(client.status()),
            OvnInput::Northbound(Input::Server(client, _)) => Some(client.status()),
            _ => None,
        }
    }

    /// Asks OVN's server for a sign of life, whose arrival wakes the loop.
    pub(super) fn sound_ovn(&self) {
        match &self.ovn {
            OvnInput::Southbound(Input::Server(client, _)) => client.sound(),
            OvnInput::Northbound(Input::Server(client, _)) => client.sound(),
            _ => {}
        }
    }

    /// Asks the server for the rows that this state depends on. Each change has the server go through a table, so rows
    /// that are no longer needed are given up only when others are asked for, or at an audit.
    pub(super) fn ask_for(&mut self, desired: &Desired) {
        let Some(conditions) = &desired.conditions else { return };
        let may_narrow = std::mem::take(&mut self.may_narrow);
        match &self.ovn {
            OvnInput::Southbound(input) => input.ask_for(conditions, may_narrow),
            OvnInput::Northbound(input) => input.ask_for(conditions, may_narrow),
        }
    }

    /// Reads every row of each database, for a snapshot file.
    pub async fn save(&self) -> Result<SavedDatabases> {
        let ovn = match &self.ovn {
            OvnInput::Southbound(input) => (Southbound::LAYOUT, input.dump().await?),
            OvnInput::Northbound(input) => (Northbound::LAYOUT, input.dump().await?),
        };
        let mut ovs = self.ovs.dump().await?;
        self.chassis_override.iter().for_each(|name| system_id::store_override(&mut ovs, name));
        Ok(SavedDatabases::new([(Ovs::LAYOUT, ovs), ovn]))
    }
}
