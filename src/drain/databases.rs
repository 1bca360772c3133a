//! Follows both of OVN's databases for the length of a drain, and writes to the Northbound one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reconcilers::db::{Conditions, Op, Replica};
use reconcilers::drain::{Cloud, Northbound, Southbound};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::db_source::DbSources;
use crate::ovsdb::{Cause, Client, Options};

/// Updates are gathered for this long, which leaves the processor to OVN while gateways move.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// FRR and the clock send no updates, so a pause ends this much later at the latest.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

enum Source<R> {
    Server(Client<R>),
    File(R),
}

impl<R: Replica> Source<R> {
    fn open(
        given: &DbSources,
        server: impl FnOnce() -> Result<Options>,
        conditions: Conditions,
        wake: &Arc<Notify>,
    ) -> Result<Self> {
        Ok(match given.saved_copy(R::LAYOUT, None)? {
            Some(dump) => Self::File(dump.view().rows),
            None => Self::Server(Client::spawn(server()?, conditions, wake.clone())?),
        })
    }

    async fn rows(&self) -> Result<R> {
        match self {
            Self::Server(client) => Ok(client.ready().await?.rows),
            Self::File(rows) => Ok(rows.clone()),
        }
    }
}

pub struct Databases {
    nb: Source<Northbound>,
    sb: Source<Southbound>,
    wake: Arc<Notify>,
}

impl Databases {
    /// `nb` and `sb` say how to reach a server, and are called only if no file is given in its place.
    pub fn open(
        given: &DbSources,
        nb: impl FnOnce() -> Result<Options>,
        sb: impl FnOnce() -> Result<Options>,
    ) -> Result<Self> {
        let wake = Arc::new(Notify::new());
        Ok(Self {
            nb: Source::open(given, nb, Northbound::conditions(), &wake)?,
            sb: Source::open(given, sb, Southbound::default().conditions(""), &wake)?,
            wake,
        })
    }

    /// Returns the present rows, with every port that `chassis` has.
    pub async fn look(&self, chassis: &str) -> Result<Cloud> {
        let southbound = async || self.sb.rows().await.context("cannot read the Southbound database");
        let mut sb = southbound().await?;
        if let Source::Server(client) = &self.sb {
            while client.view().conditions != sb.conditions(chassis) {
                client.set_conditions(sb.conditions(chassis));
                sb = southbound().await?;
            }
        }
        Ok(Cloud::new(self.nb.rows().await.context("cannot read the Northbound database")?, sb))
    }

    /// Returns false if the transaction must be made anew from the present rows.
    pub(super) async fn commit(&self, ops: Vec<Op>) -> Result<bool> {
        let Source::Server(client) = &self.nb else {
            bail!("a database file cannot be changed; add --dry-run")
        };
        match client.transact(ops).await {
            Ok(_) => Ok(true),
            Err(error)
                if error.is_conflict() || matches!(error.cause, Cause::NotSent | Cause::Unanswered) =>
            {
                Ok(false)
            }
            Err(error) => Err(error).context(
                "this command needs write access to the Northbound database; run it on a controller, \
                 or give --nb a remote that is not read-only",
            ),
        }
    }

    /// Waits until there may be something new to see.
    pub(super) async fn pause(&self) {
        sleep(SHORTEST_PAUSE).await;
        let _ = timeout(POLL_INTERVAL, self.wake.notified()).await;
    }
}
