//! Reads every row from a server, once.

use reconcilers::db::{Conditions, Dump, Layout, Uuid};

use super::cluster::Cluster;
use super::decode::{ChangeFormat, Decoder};
use super::session::{DbSession, reply};
use super::store::Store;
use super::{Cause, Error, Member, Options, Result};

/// Reads every row of a layout, trying each member once. If all fail, it returns the most telling error.
pub async fn fetch(options: &Options, layout: &'static Layout) -> Result<Dump> {
    options.check()?;
    let mut failures: Vec<Error> = Vec::new();
    for member in options.remotes.shuffled() {
        match fetch_from(&member, options, layout).await {
            Ok(dump) => return Ok(dump),
            Err(cause) => failures.push(cause.at(member)),
        }
    }
    let none = || Cause::BadRemote("it names no server".into()).at(&options.remotes);
    Err(failures
        .into_iter()
        .min_by_key(|error| (error.cause.rank(), error.location.clone()))
        .unwrap_or_else(none))
}

async fn fetch_from(member: &Member, options: &Options, layout: &'static Layout) -> Result<Dump, Cause> {
    let mut cluster = Cluster::new(layout.database, options);
    let mut session = DbSession::open(member, options, layout, &mut cluster).await?;
    let monitored = session.schema.monitored(layout);
    let id = session.monitor(&monitored, &Conditions::default(), Uuid::nil());
    let message = reply(&mut session.connection, &mut cluster, id).await?;
    let changes = Decoder::default().decode(&monitored, ChangeFormat::MonitorReply, message.raw("result"));
    drop(message);
    let mut store = Store::default();
    store.apply(changes.map_err(Cause::protocol)?, |_, _, _| {}).map_err(Cause::Protocol)?;
    store.into_dump(layout, monitored)
}
