//! A connection to a server that has the right database and is fit to serve it.
//!
//! A server closes the connection when a schema changes, so a session has one schema throughout.

use reconcilers::db::{Conditions, Layout, Op, Uuid};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::cluster::{Cluster, ServerReport};
use super::connection::Connection;
use super::frame::Message;
use super::schema::{MonitoredSchema, Schema};
use super::{Cause, Member, Options, requests};

const MONITOR: &str = "rows";

pub(super) struct DbSession {
    pub connection: Connection,
    pub schema: Schema,
    layout: &'static Layout,
}

impl DbSession {
    pub async fn open(
        member: &Member,
        options: &Options,
        layout: &'static Layout,
        cluster: &mut Cluster,
    ) -> Result<Self, Cause> {
        let mut connection = Connection::open(member, options).await?;
        let greeting = call(&mut connection, cluster, "monitor", Cluster::monitor_params()).await;
        let greeting = greeting.map_err(|cause| match (cause, member) {
            (Cause::Lost(why), Member::Tcp { .. }) => {
                Cause::Unreachable(format!("{why} (is this an ssl: port?)"))
            }
            (Cause::Lost(why), Member::Ssl { .. }) => {
                Cause::Unreachable(format!("{why} (does it trust this client's certificate?)"))
            }
            (Cause::Lost(why), Member::Unix(_)) => Cause::Unreachable(why),
            (Cause::Refused(why), _) => Cause::Protocol(why),
            (cause, _) => cause,
        })?;
        cluster.admit(&greeting.get("result")?)?;
        let reply = call(&mut connection, cluster, "get_schema", json!([layout.database])).await?;
        let schema = Schema::parse(reply.raw("result"), layout, Cause::Protocol)?;
        Ok(Self { connection, schema, layout })
    }

    /// Asks for the rows, or for the changes after transaction `since`. Returns the request's id.
    pub fn monitor(&mut self, monitored: &MonitoredSchema, conditions: &Conditions, since: Uuid) -> u64 {
        let tables = requests::monitor_requests(&self.schema, monitored, self.layout.global, conditions);
        self.connection.request("monitor_cond_since", json!([self.layout.database, MONITOR, tables, since]))
    }

    pub fn change_conditions(
        &mut self,
        monitored: &MonitoredSchema,
        old: &Conditions,
        new: &Conditions,
    ) -> u64 {
        let tables = requests::condition_changes(&self.schema, monitored, self.layout.global, old, new);
        self.connection.request("monitor_cond_change", json!([MONITOR, MONITOR, tables]))
    }

    pub fn transact(&mut self, ops: &[Op]) -> Result<u64, Cause> {
        let params = requests::transaction(&self.schema, self.layout.database, ops)?;
        Ok(self.connection.request("transact", params))
    }
}

/// Waits for the next message, and fails if it says that the server is no longer fit. This is safe to cancel.
pub(super) async fn receive(connection: &mut Connection, cluster: &mut Cluster) -> Result<Message, Cause> {
    let message = connection.receive().await?;
    match message.method() {
        "update" => cluster.review(&message.get::<(IgnoredAny, ServerReport)>("params")?.1)?,
        "monitor_canceled" => return Err(Cause::Lost("the database was removed or converted".into())),
        _ => {}
    }
    Ok(message)
}

/// Waits for the reply to request `id`, and fails if it is an error. Other messages are dropped.
pub(super) async fn reply(
    connection: &mut Connection,
    cluster: &mut Cluster,
    id: u64,
) -> Result<Message, Cause> {
    loop {
        let message = receive(connection, cluster).await?;
        if message.answers(id) {
            message.result()?;
            return Ok(message);
        }
    }
}

async fn call(
    connection: &mut Connection,
    cluster: &mut Cluster,
    method: &str,
    params: Value,
) -> Result<Message, Cause> {
    let id = connection.request(method, params);
    reply(connection, cluster, id).await
}
