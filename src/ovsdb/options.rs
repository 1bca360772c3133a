//! Where a database is, and how to connect to it.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use reconcilers::db::Uuid;
use tokio_rustls::TlsConnector;

use super::{Cause, Error};
use crate::tls::{self, Trust};

/// Open vSwitch's own tools assume this port.
const DEFAULT_PORT: u16 = 6640;
const MAX_MEMBERS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub remotes: Remotes,
    /// A relative `unix:` path lies in this directory. The default is Open vSwitch's usual run directory.
    pub run_dir: Option<PathBuf>,
    /// Only `ssl:` members need these files. They are read at each connection, so they can be renewed.
    pub tls: Option<Tls>,
    /// A server that owes an answer may stay silent for this long.
    pub timeout: Duration,
    /// After this much silence an echo is sent, and after as much again the connection is given up.
    pub probe: Option<Duration>,
    /// After this much silence an echo is sent, and after as much again the view is stale, and the next member is
    /// tried. The connection to a sole server stays open, because a reload is the last thing that a busy one needs.
    pub heartbeat: Option<Duration>,
    pub max_backoff: Duration,
    pub leader_only: bool,
    /// The client queues for this lock. Each cluster member has its own locks, so this implies `leader_only`.
    pub lock: Option<String>,
    /// A monitor does not ask for these parts of the layout. Each is a `Table` or a `Table.column`. With
    /// `Table.column:key`, the server sends that key of a map, and it is dropped on arrival.
    pub omitted: &'static [&'static str],
}

impl Options {
    pub fn new(remotes: Remotes) -> Self {
        Self {
            remotes,
            run_dir: None,
            tls: None,
            timeout: Duration::from_secs(30),
            probe: Some(Duration::from_secs(60)),
            heartbeat: None,
            max_backoff: Duration::from_secs(8),
            leader_only: false,
            lock: None,
            omitted: &[],
        }
    }

    /// Fails if a member needs TLS and the files are not usable.
    pub(super) fn check(&self) -> Result<(), Error> {
        match self.remotes.members.iter().find(|member| matches!(member, Member::Ssl { .. })) {
            Some(member) => self.connector().map(drop).map_err(|why| why.at(member)),
            None => Ok(()),
        }
    }

    /// Sets up TLS as Open vSwitch does it: both sides show a certificate, and the host name is not checked.
    /// `ovs-pki` names a certificate `NAME id:UUID`, which matches no host.
    pub(super) fn connector(&self) -> Result<TlsConnector, Cause> {
        let Some(files) = &self.tls else {
            return Err(Cause::Tls("configure a private key, a certificate and a CA certificate".into()));
        };
        let client = tls::Client {
            trust: Trust::read(&files.ca_cert).map_err(Cause::Tls)?,
            checks_name: false,
            identity: Some((&files.certificate, &files.private_key)),
            versions: rustls::DEFAULT_VERSIONS,
        };
        let mut config = client.build().map_err(Cause::Tls)?;
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Arc::new(config).into())
    }
}

/// The PEM files that an `ssl:` connection needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub private_key: PathBuf,
    pub certificate: PathBuf,
    pub ca_cert: PathBuf,
}

/// One server.
#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq)]
pub enum Member {
    #[display("unix:{}", _0.display())]
    Unix(PathBuf),
    #[display("tcp:{}:{port}", bracket_ipv6(host))]
    Tcp { host: String, port: u16 },
    #[display("ssl:{}:{port}", bracket_ipv6(host))]
    Ssl { host: String, port: u16 },
}

fn bracket_ipv6(host: &str) -> String {
    if host.contains(':') { format!("[{host}]") } else { host.to_owned() }
}

/// The servers of one database: at least one, and none twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remotes {
    members: Vec<Member>,
    /// This comes from `cid:UUID`. A server of any other cluster is not used.
    pub(super) cluster: Option<Uuid>,
}

impl Remotes {
    /// A remote starts with one of these and a colon. The last three are known only to be refused.
    pub(crate) const METHODS: [&str; 7] = ["unix", "tcp", "ssl", "cid", "punix", "ptcp", "pssl"];

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Returns the members in random order, so that many clients spread over a cluster.
    pub(super) fn shuffled(&self) -> Vec<Member> {
        let mut members = self.members.clone();
        fastrand::shuffle(&mut members);
        members
    }
}

impl From<Member> for Remotes {
    fn from(member: Member) -> Self {
        Self { members: vec![member], cluster: None }
    }
}

impl FromStr for Remotes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let fault = |why: String| Cause::BadRemote(why).at(format_args!("remote {text:?}"));
        let mut pieces: Vec<String> = Vec::new();
        for piece in text.split(',').map(str::trim).filter(|piece| !piece.is_empty()) {
            match pieces.last_mut() {
                Some(path) if path.starts_with("unix:") && !piece.contains(':') => path.extend([",", piece]),
                _ => pieces.push(piece.into()),
            }
        }
        if pieces.len() > MAX_MEMBERS {
            return Err(Cause::BadRemote(format!("it names more than {MAX_MEMBERS} servers")).at("remote"));
        }
        // Such a remote may hold a secret, so this error, unlike the others, does not quote it.
        if pieces.iter().any(|piece| !piece.starts_with("unix:") && piece.contains(['@', '?', '='])) {
            return Err(Cause::BadRemote("it takes no user, password or parameter".into()).at("remote"));
        }
        let (mut members, mut cluster) = (Vec::new(), None);
        for piece in pieces {
            if let Some(id) = piece.strip_prefix("cid:") {
                let id = id.parse().map_err(|_| fault("cid: takes the whole UUID of the cluster".into()))?;
                if cluster.replace(id).is_some_and(|other| other != id) {
                    return Err(fault("it names two clusters".into()));
                }
                continue;
            }
            let member = member(&piece).map_err(fault)?;
            if !members.contains(&member) {
                members.push(member);
            }
        }
        if members.is_empty() {
            Err(fault("it names no server".into()))
        } else {
            Ok(Self { members, cluster })
        }
    }
}

fn member(text: &str) -> Result<Member, String> {
    match text.split_once(':') {
        Some(("unix", "")) => Err("the socket's path is missing".into()),
        Some(("unix", path)) => Ok(Member::Unix(path.into())),
        Some(("tcp", address)) => endpoint(address).map(|(host, port)| Member::Tcp { host, port }),
        Some(("ssl", address)) => endpoint(address).map(|(host, port)| Member::Ssl { host, port }),
        Some(("punix" | "ptcp" | "pssl", _)) => Err(format!("{text:?} is how a server listens")),
        _ => Err(format!("{text:?} has no known method")),
    }
}

fn endpoint(address: &str) -> Result<(String, u16), String> {
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, Some(port)),
        _ => (address, None),
    };
    let name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    let is_ipv6 = |host: &str| host.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
    let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) if is_ipv6(inner) => inner,
        Some(inner) if !inner.is_empty() && inner.chars().all(name) => inner,
        // As in Open vSwitch's Python library, what follows the last colon is the port.
        None if is_ipv6(host) => host,
        None if host.contains(':') => {
            return Err(format!("{address:?} is not an IPv6 address and a port, such as [fd00::1]:6642"));
        }
        None if !host.is_empty() && host.chars().all(name) => host,
        _ => return Err(format!("{host:?} is not a host name or address")),
    };
    match port.map_or(Ok(DEFAULT_PORT), str::parse) {
        Ok(port @ 1..) => Ok((host.into(), port)),
        _ => Err(format!("{:?} is not a port number", port.unwrap_or_default())),
    }
}

impl fmt::Display for Remotes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cluster = self.cluster.map(|id| format!("cid:{id}"));
        f.write_str(&self.members.iter().map(Member::to_string).chain(cluster).collect::<Vec<_>>().join(","))
    }
}
