//! A signal from one client of a database to another, made of a lock and so without any write.
//!
//! The receiver holds the lock. The sender steals it, and the server tells the receiver so.

use reconcilers::db::Layout;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::session::DbSession;
use super::{Cause, Options, Result};

#[derive(Clone)]
pub struct LockSignal {
    /// Locks are per server, so these must ask for the cluster's leader.
    pub options: Options,
    pub layout: &'static Layout,
    pub name: &'static str,
}

impl LockSignal {
    /// Waits until the signal is sent.
    pub async fn wait(&self) -> Result<()> {
        self.with_session(async |session| {
            self.call(session, "steal").await?;
            session.connection.start_probing(self.options.probe);
            while session.receive().await?.method() != "stolen" {}
            Ok(())
        })
        .await
    }

    /// Sends the signal, and returns whether anyone was waiting for it.
    pub async fn send(&self) -> Result<bool> {
        self.with_session(async |session| {
            if self.call(session, "lock").await?["locked"] == true {
                return Ok(false);
            }
            self.call(session, "unlock").await?;
            self.call(session, "steal").await.map(|_| true)
        })
        .await
    }

    async fn call(&self, session: &mut DbSession<'_>, method: &str) -> Result<Value, Cause> {
        session.call(method, json!([self.name])).await?.get("result")
    }

    async fn with_session<T>(&self, talk: impl AsyncFnOnce(&mut DbSession) -> Result<T, Cause>) -> Result<T> {
        let mut failure = Cause::NotSent.at(&self.options.remotes);
        for member in self.options.remotes.shuffled() {
            let mut cluster = Cluster::new(self.layout.database, &self.options);
            match DbSession::open(&member, &self.options, self.layout, &mut cluster).await {
                Ok((mut session, _)) => return talk(&mut session).await.map_err(|cause| cause.at(member)),
                Err(cause) => failure = cause.at(member),
            }
        }
        Err(failure)
    }
}
