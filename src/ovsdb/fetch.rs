//! Reads every row from a server, once.

use reconcilers::db::{Conditions, Dump, Layout, Uuid};

use super::cluster::Cluster;
use super::decode::ChangeFormat;
use super::session::DbSession;
use super::store::Store;
use super::{Cause, Error, Member, Options, Result, requests};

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
    let most_telling = failures.into_iter().min_by_key(|error| (error.cause.rank(), error.location.clone()));
    Err(most_telling.unwrap_or_else(none))
}

async fn fetch_from(member: &Member, options: &Options, layout: &'static Layout) -> Result<Dump, Cause> {
    let mut cluster = Cluster::new(layout.database, options);
    let (mut session, schema) = DbSession::open(member, options, layout, &mut cluster).await?;
    let mut store = Store::default();
    store.monitored = schema.monitored();
    let params = requests::monitor(&schema, &store.monitored, &Conditions::default(), Uuid::nil());
    let reply = session.call("monitor_cond_since", params).await?;
    store.apply(ChangeFormat::MonitorReply, reply, |_, _, _| {}).map_err(Cause::protocol)?;
    store.into_dump(layout)
}
