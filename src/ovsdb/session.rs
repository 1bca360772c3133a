//! A connection to a server that has the right database and is fit to serve it.
//!
//! A server closes the connection when a schema changes, so a session has one schema throughout.

use reconcilers::db::Layout;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::cluster::{Cluster, ServerReport};
use super::connection::Connection;
use super::frame::Message;
use super::schema::Schema;
use super::{Cause, Member, Options};

pub(super) struct DbSession<'a> {
    pub connection: Connection,
    pub cluster: &'a mut Cluster,
}

impl<'a> DbSession<'a> {
    pub async fn open(
        member: &Member,
        options: &Options,
        layout: &'static Layout,
        cluster: &'a mut Cluster,
    ) -> Result<(Self, Schema), Cause> {
        let mut session = Self { connection: Connection::open(member, options).await?, cluster };
        let greeting = session.call("monitor", Cluster::monitor_params()).await;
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
        session.cluster.admit(&greeting.get("result")?)?;
        let reply = session.call("get_schema", json!([layout.database])).await?;
        Ok((session, Schema::parse(reply.raw("result"), layout, Cause::Protocol)?))
    }

    /// Waits for the next message, and fails if it says that the server is no longer fit. This is safe to cancel.
    pub async fn receive(&mut self) -> Result<Message, Cause> {
        let message = self.connection.receive().await?;
        match message.method() {
            "update" => self.cluster.review(&message.get::<(IgnoredAny, ServerReport)>("params")?.1)?,
            "monitor_canceled" => return Err(Cause::Lost("the database was removed or converted".into())),
            _ => {}
        }
        Ok(message)
    }

    /// Sends a request, waits for its reply, and fails if that is an error. Other messages are dropped.
    pub async fn call(&mut self, method: &str, params: Value) -> Result<Message, Cause> {
        let id = self.connection.request(method, params);
        loop {
            let message = self.receive().await?;
            if message.answers(id) {
                message.result()?;
                return Ok(message);
            }
        }
    }
}
