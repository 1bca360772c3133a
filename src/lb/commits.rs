//! Writes the rows of passes that are ready together in one transaction.
//!
//! The server's cost for a transaction grows with the switches and routers that it touches, and each one makes a new
//! version of our replica. A pass that is alone waits for no other.

use std::convert::Infallible;

use futures_util::future::join_all;
use reconcilers::db::{Mutation, Op, RowRef};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, mpsc, oneshot};

use crate::ovsdb::{self, Cause, Error};

/// The server does nothing else during a transaction, so one takes the writes of only this many passes.
const PASSES_PER_TRANSACTION: usize = 64;

type Request = (Vec<Op>, oneshot::Sender<ovsdb::Result<()>>);

pub(super) struct Commits {
    /// There are enough for the transaction under way and the next. More plans would only grow old.
    slots: Semaphore,
    submit: mpsc::UnboundedSender<Request>,
    waiting: Mutex<mpsc::UnboundedReceiver<Request>>,
}

impl Commits {
    pub fn new() -> Self {
        let (submit, waiting) = mpsc::unbounded_channel();
        Self { slots: Semaphore::new(2 * PASSES_PER_TRANSACTION), submit, waiting: waiting.into() }
    }

    /// A pass holds a slot from the start of a plan until the rows of that plan are written.
    pub async fn slot(&self) -> Option<SemaphorePermit<'_>> {
        self.slots.acquire().await.ok()
    }

    /// Commits all the operations or none. They never fail because of another pass's.
    pub async fn transact(&self, ops: Vec<Op>) -> ovsdb::Result<()> {
        let (answer, answered) = oneshot::channel();
        let _ = self.submit.send((ops, answer));
        answered.await.unwrap_or_else(|_| {
            Err(Error { location: "the northbound database".into(), cause: Cause::Unanswered })
        })
    }

    /// Sends one transaction after the other, each with what has come meanwhile.
    pub async fn run(&self, commit: impl AsyncFn(Vec<Op>) -> ovsdb::Result<()>) -> Infallible {
        let (mut waiting, mut requests) = (self.waiting.lock().await, Vec::new());
        loop {
            waiting.recv_many(&mut requests, PASSES_PER_TRANSACTION).await;
            match commit(joined(requests.iter().map(|(ops, _)| ops.clone()).collect())).await {
                Err(Error { cause: Cause::Aborted { .. }, .. }) if requests.len() > 1 => {
                    let alone = async |(ops, answer): Request| drop(answer.send(commit(ops).await));
                    join_all(requests.drain(..).map(alone)).await;
                }
                outcome => requests.drain(..).for_each(|(_, answer)| drop(answer.send(outcome.clone()))),
            }
        }
    }
}

/// Puts transactions one after the other, and keeps apart the names that they give to new rows.
fn joined(mut parts: Vec<Vec<Op>>) -> Vec<Op> {
    for (number, part) in parts.iter_mut().enumerate() {
        let rename = |row: &mut RowRef| {
            if let RowRef::Named(name) = row {
                *name = format!("p{number}_{name}");
            }
        };
        for op in part {
            match op {
                Op::Insert(_, row, _) | Op::Update(_, row, _) | Op::Delete(_, row) => rename(row),
                Op::Mutate(_, row, mutations) => {
                    rename(row);
                    for mutation in mutations {
                        match mutation {
                            Mutation::Link(_, row) | Mutation::Unlink(_, row) => rename(row),
                            Mutation::Insert(..) | Mutation::Delete(..) => {}
                        }
                    }
                }
                Op::WaitAbsent(..) | Op::WaitUnchanged(..) | Op::Assert(_) | Op::Comment(_) => {}
            }
        }
    }
    parts.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::Arc;

    use reconcilers::db::{Conditions, Datum};
    use reconcilers::lb::Northbound;
    use serde_json::json;
    use testkit::ovsdb::Server;

    use super::*;
    use crate::ovsdb::{Client, Options};

    /// Each call gives its new rows the same names.
    fn creation(name: &str) -> Vec<Op> {
        let [row, check] = ["row", "check"].map(|name| RowRef::Named(name.into()));
        vec![
            Op::wait_absent("Load_Balancer", "name", name),
            Op::Insert("Load_Balancer", row.clone(), vec![("name", Datum::from(name))]),
            Op::Insert("Load_Balancer_Health_Check", check.clone(), vec![("vip", Datum::from(name))]),
            Op::mutate("Load_Balancer", row, [Mutation::Link("health_check", check)]),
        ]
    }

    #[tokio::test]
    async fn passes_share_a_transaction_and_the_conflict_of_one_fails_no_other() {
        let server = Server::copy_of(testkit::fixtures::alpha("nb.db"));
        let options = Options::new(server.remote().parse().unwrap());
        let client = Client::<Northbound>::spawn(options, Conditions::default(), Arc::default()).unwrap();
        client.ready().await.unwrap();
        let (commits, sent) = (Commits::new(), Cell::new(0));
        let commit = async |ops| {
            sent.set(sent.get() + 1);
            client.transact(ops).await.map(drop)
        };
        let conflicts = async |names: [&str; 3]| {
            let outcomes = join_all(names.map(|name| commits.transact(creation(name)))).await;
            Vec::from_iter(outcomes.iter().map(|it| it.as_ref().err().map(Error::is_conflict)))
        };
        let passes = async {
            assert_eq!((conflicts(["a", "b", "c"]).await, sent.get()), (vec![None; 3], 1));
            assert_eq!(conflicts(["d", "b", "e"]).await, [None, Some(true), None]);
        };
        tokio::select! {
            never = commits.run(commit) => match never {},
            () = passes => {}
        }
        for name in ["a", "b", "c", "d", "e"] {
            let select =
                |table, column| json!({"op": "select", "table": table, "where": [[column, "==", name]]});
            let (row, check) = (select("Load_Balancer", "name"), select("Load_Balancer_Health_Check", "vip"));
            let found = server.transact(json!(["OVN_Northbound", row, check]));
            assert_eq!(found[0]["rows"].as_array().unwrap().len(), 1);
            assert_eq!(found[0]["rows"][0]["health_check"], found[1]["rows"][0]["_uuid"]);
        }
    }
}
