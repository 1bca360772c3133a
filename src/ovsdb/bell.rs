//! A signal from one client of a database to another, made of a lock and so without any write.
//!
//! The listener holds the lock. Ringing steals it, which the server tells the listener.

use reconcilers::db::Layout;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::session::{Session, receive, reply};
use super::{Cause, Options, Result};

pub struct Bell {
    /// Locks are per server, so these must ask for the cluster's leader.
    pub options: Options,
    pub layout: &'static Layout,
    pub name: &'static str,
}

impl Bell {
    /// Returns when the bell is rung.
    pub async fn listen(&self) -> Result<()> {
        self.with_session(async |session, cluster| {
            self.call(session, cluster, "steal").await?;
            session.connection.start_probing(self.options.probe);
            while receive(&mut session.connection, cluster).await?.method() != "stolen" {}
            Ok(())
        })
        .await
    }

    /// Says whether anyone was listening.
    pub async fn ring(&self) -> Result<bool> {
        self.with_session(async |session, cluster| {
            if self.call(session, cluster, "lock").await?["locked"] == true {
                return Ok(false);
            }
            self.call(session, cluster, "unlock").await?;
            self.call(session, cluster, "steal").await.map(|_| true)
        })
        .await
    }

    async fn call(&self, session: &mut Session, cluster: &mut Cluster, method: &str) -> Result<Value, Cause> {
        let id = session.connection.request(method, json!([self.name]));
        reply(&mut session.connection, cluster, id).await?.get("result")
    }

    async fn with_session<T>(
        &self,
        talk: impl AsyncFnOnce(&mut Session, &mut Cluster) -> Result<T, Cause>,
    ) -> Result<T> {
        let mut failure = Cause::NotSent.at(&self.options.remotes);
        for member in self.options.remotes.shuffled() {
            let mut cluster = Cluster::new(self.layout.database, &self.options);
            match Session::open(&member, &self.options, self.layout, &mut cluster).await {
                Ok(mut session) => {
                    return talk(&mut session, &mut cluster).await.map_err(|cause| cause.at(member));
                }
                Err(cause) => failure = cause.at(member),
            }
        }
        Err(failure)
    }
}
