//! What can go wrong with a server or a database file, and the way out of each.

use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {cause}")]
pub struct Error {
    /// This names the remote or the file.
    pub location: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("{0}; write unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT, with commas between cluster members")]
    BadRemote(String),
    #[error("cannot connect: {0}; check the address, and that ovsdb-server is running and listens there")]
    Unreachable(String),
    #[error("permission denied; run as root, or as a user who has access to it")]
    PermissionDenied,
    #[error("TLS: {0}")]
    Tls(String),
    #[error("the connection was lost: {0}")]
    Lost(String),
    #[error("no answer for {0:?}; check that ovsdb-server is not hung or overloaded, and the way to it")]
    Silent(std::time::Duration),
    #[error("holds {found}, not {wanted}; give the address or file of the {wanted} database")]
    WrongDatabase { wanted: &'static str, found: String },
    #[error(
        "the database has no {table} row, so it is not initialised or has been wiped; \
         start the service that fills it, or restore it from a backup"
    )]
    NoGlobalRow { table: &'static str },
    #[error("this member is cut off from its cluster or has not joined it; check the cluster's status")]
    CutOff,
    #[error("this member is not the cluster's leader; list every member among the remotes")]
    NotLeader,
    #[error(
        "this member has older data than was already seen; wait for it to catch up, \
         or restart this program if the cluster was rolled back on purpose"
    )]
    Behind,
    #[error("this server is not of the cluster that was in use; it is used only if no other member answers")]
    OtherCluster,
    #[error("this server is not a member of cluster {0}; correct its address, or the cid: among the remotes")]
    NotOfCluster(reconcilers::db::Uuid),
    #[error("unexpected answer: {0}; check that this is an OVSDB server, and whether it needs ssl: or tcp:")]
    Protocol(String),
    #[error("{0}; check that this is the right database, and that this process may use enough memory")]
    TooLarge(String),
    #[error("the server refused a request: {0}")]
    Refused(String),
    #[error("not connected, so the transaction was not sent")]
    NotSent,
    #[error("no answer to the transaction, which may or may not have been committed")]
    Unanswered,
    /// Nothing was committed. `op` counts from 0, and is past the last one if the commit itself failed.
    #[error("the transaction failed at operation {op}: {error}: {details}")]
    Aborted { op: usize, error: String, details: String },
    #[error("cannot read the file: {0}")]
    Unreadable(String),
    #[error("not an OVSDB database file: {0}; make one with `ovsdb-client backup`")]
    NotDatabase(String),
    #[error("the file is damaged: {0}; make another with `ovsdb-client backup`")]
    Damaged(String),
}

impl Cause {
    pub(super) fn at(self, location: impl fmt::Display) -> Error {
        Error { location: location.to_string(), cause: self }
    }

    pub(super) fn protocol(fault: impl fmt::Display) -> Self {
        Self::Protocol(format!("{:.200}", fault.to_string()))
    }

    pub(super) fn from_io(error: &io::Error, otherwise: fn(String) -> Self) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(tls) => Self::Tls(crate::tls::explain(tls, "try tcp: in place of ssl:")),
            None if error.kind() == io::ErrorKind::PermissionDenied => Self::PermissionDenied,
            None => otherwise(error.to_string()),
        }
    }

    /// Ranks the failures of several members. The one with the lowest rank says most about what to mend.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Lost(_) | Self::Silent(_) => 3,
            Self::NotLeader => 2,
            Self::Unreachable(_) => 1,
            _ => 0,
        }
    }
}

impl Error {
    /// Returns whether a `wait` operation found the database changed. Planning again is the remedy.
    pub fn is_conflict(&self) -> bool {
        matches!(&self.cause, Cause::Aborted { error, .. } if error == "timed out")
    }
}
