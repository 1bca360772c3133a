//! A command's side of asking the running daemon. If the daemon cannot answer, the command says why and reads all by
//! itself.

use std::cell::Cell;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use reconcilers::bgp::{self, OvnDatabase};
use reconcilers::db::{Dump, Layout, Replica};
use reconcilers::snapshot::{Northbound, Southbound};
use reconcilers::text::some_of;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tracing::{info, warn};

use super::answering::PASS_TIMEOUT;
use super::question::{Basis, DaemonNote, Opening, Question, Reception, VERSION};
use crate::config::Config;
use crate::ovsdb::{self, Options};
use crate::status::{self, Channel, DaemonStatus};

/// A daemon that says nothing for this long is taken to hang.
pub const DAEMON_TIMEOUT: Duration = Duration::from_secs(3);
/// The daemon may have to print a large node, or to wait for FRR.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// Says whether and where a command asks the daemon. The default never does.
#[derive(Default)]
pub struct Asking {
    state_dir: Option<PathBuf>,
    config: ConfigOrigin,
    has_failed: Cell<bool>,
}

/// Where the configuration comes from that the command would use by itself.
#[derive(Default)]
pub enum ConfigOrigin {
    /// The command line names it, so it may be a change that is being tried out.
    Named(Box<Config>),
    /// It is the daemon's own, or the installed file.
    Found,
    #[default]
    Defaults,
}

/// A question that the daemon has accepted.
pub struct Conversation {
    pub channel: Channel,
    pub basis: Basis,
}

impl Asking {
    pub fn new(state_dir: PathBuf, config: ConfigOrigin) -> Self {
        Self { state_dir: Some(state_dir), config, has_failed: Cell::new(false) }
    }

    pub fn names_config(&self) -> bool {
        matches!(self.config, ConfigOrigin::Named(_))
    }

    /// Tells whether the daemon was asked, and did not answer.
    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    /// Asks the daemon, and has `finish` take its answer. Returns `None` if the command must find the answer itself.
    pub async fn ask<T>(
        &self,
        question: Question,
        finish: impl AsyncFnOnce(&mut Conversation) -> Result<T>,
    ) -> Result<Option<(T, DaemonNote)>> {
        let Some(dir) = &self.state_dir else { return Ok(None) };
        let exchange = async {
            let Some(mut conversation) = self.open(dir, &question).await? else { return Ok(None) };
            anyhow::Ok(Some((finish(&mut conversation).await?, conversation.basis.note)))
        };
        match exchange.await.with_context(|| format!("cannot ask the daemon in {}", dir.display())) {
            Ok(answer) => Ok(answer.inspect(|(_, note)| {
                info!("this is the running daemon's answer");
                note.warn_of_stale("is");
            })),
            Err(error) if matches!(self.config, ConfigOrigin::Defaults) => bail!(
                "{error:#}\nThe defaults may not be its configuration: name that with --config-file, or add --no-daemon."
            ),
            Err(error) => {
                warn!(
                    "{error:#}; reading the databases and the host instead, which does not show what it holds"
                );
                Ok(None)
            }
        }
    }

    /// Returns `None` if no daemon runs, or if it has another configuration.
    async fn open(&self, dir: &Path, question: &Question) -> Result<Option<Conversation>> {
        let mut channel = match Channel::open(dir).await {
            Ok(channel) => channel,
            Err(error) => match error.kind() {
                ErrorKind::PermissionDenied => {
                    bail!("permission denied; run as root, or as the daemon's user")
                }
                ErrorKind::WouldBlock => {
                    return Err(self.silent(anyhow!("it takes no connection; restart it if it hangs")));
                }
                _ => return self.refuse_older_daemon(dir).await.map(|()| None),
            },
        };
        let named = if let ConfigOrigin::Named(config) = &self.config { Some(config) } else { None };
        let (config, question) =
            (named.map(serde_json::to_value).transpose()?, serde_json::to_value(question)?);
        channel.send(&Opening { version: VERSION.to_owned(), config, question })?;
        match channel.receive(DAEMON_TIMEOUT).map_err(|error| self.silent(error))? {
            Reception::Accepted => {}
            Reception::OtherVersion(version) => return Err(other_version(&version)),
            Reception::OtherConfig(differences) => {
                info!(
                    "this is not the running daemon's answer, as its configuration differs ({})",
                    some_of(differences)
                );
                return Ok(None);
            }
        }
        let basis: Result<Basis, String> = channel.receive(PASS_TIMEOUT + DAEMON_TIMEOUT)?;
        Ok(Some(Conversation { channel, basis: basis.map_err(Error::msg)? }))
    }

    fn silent(&self, error: Error) -> Error {
        self.has_failed.set(true);
        error
    }

    /// Fails if a node's daemon runs although nobody takes questions.
    async fn refuse_older_daemon(&self, dir: &Path) -> Result<()> {
        match timeout(DAEMON_TIMEOUT, status::ask(&[dir.to_owned()])).await {
            Ok(Ok(DaemonStatus { node: Some(_), version, .. })) => Err(other_version(&version)),
            Ok(_) => Ok(()),
            Err(_) => Err(self.silent(anyhow!("it gives no status; restart it if it hangs"))),
        }
    }
}

fn other_version(version: &str) -> Error {
    anyhow!(
        "it is of another version ({version}) and does not take this question; restart it if it was upgraded"
    )
}

impl Conversation {
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.channel.receive(ANSWER_TIMEOUT)
    }

    pub fn ovn_layout(&self) -> &'static Layout {
        if self.is_northbound() { Northbound::LAYOUT } else { Southbound::LAYOUT }
    }

    pub fn is_northbound(&self) -> bool {
        bgp::profile(&self.basis.config.settings()).database() == OvnDatabase::Northbound
    }

    /// Reads every row of OVN from the server that the daemon follows. Returns `None` if the daemon's rows must do.
    pub async fn whole_cloud(&self) -> Option<Dump> {
        let (config, server) = (&self.basis.config, self.basis.server.as_deref()?);
        let fetch = async {
            let usual = if self.is_northbound() { Config::northbound } else { Config::southbound };
            let options = Options { remotes: server.parse()?, ..usual(config, Some(server))? };
            anyhow::Ok(ovsdb::fetch(&options, self.ovn_layout()).await?)
        };
        fetch.await.inspect_err(|error| warn!("{error:#}; using only the rows that the daemon has")).ok()
    }
}
