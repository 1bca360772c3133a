//! A signal from one client of a database to another, made of a lock and so without any write.
//!
//! The receiver holds the lock. The sender steals it, and the server tells the receiver so.

use reconcilers::db::Layout;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::session::{DbSession, receive, reply};
use super::{Cause, Options, Result};

pub struct LockSignal {
    /// Locks are per server, so these must ask for the cluster's leader.
    pub options: Options,
    pub layout: &'static Layout,
    pub name: &'static str,
}

impl LockSignal {
    /// Waits until the signal is sent.
    pub async fn wait(&self) -> Result<()> {
        self.with_session(async |session, cluster| {
            self.call(session, cluster, "steal").await?;
            session.connection.start_probing(self.options.probe);
            while receive(&mut session.connection, cluster).await?.method() != "stolen" {}
            Ok(())
        })
        .await
    }

    /// Sends the signal, and returns whether anyone was waiting for it.
    pub async fn send(&self) -> Result<bool> {
        self.with_session(async |session, cluster| {
            if self.call(session, cluster, "lock").await?["locked"] == true {
                return Ok(false);
            }
            self.call(session, cluster, "unlock").await?;
            self.call(session, cluster, "steal").await.map(|_| true)
        })
        .await
    }

    async fn call(
        &self,
        session: &mut DbSession,
        cluster: &mut Cluster,
        method: &str,
    ) -> Result<Value, Cause> {
        let id = session.connection.request(method, json!([self.name]));
        reply(&mut session.connection, cluster, id).await?.get("result")
    }

    async fn with_session<T>(
        &self,
        talk: impl AsyncFnOnce(&mut DbSession, &mut Cluster) -> Result<T, Cause>,
    ) -> Result<T> {
        let mut failure = Cause::NotSent.at(&self.options.remotes);
        for member in self.options.remotes.shuffled() {
            let mut cluster = Cluster::new(self.layout.database, &self.options);
            match DbSession::open(&member, &self.options, self.layout, &mut cluster).await {
                Ok(mut session) => {
                    return talk(&mut session, &mut cluster).await.map_err(|cause| cause.at(member));
                }
                Err(cause) => failure = cause.at(member),
            }
        }
        Err(failure)
    }
}
