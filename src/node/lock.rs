//! Keeps two writers off one node.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use anyhow::{Context, Result, bail};

use crate::config::Config;

const NAME: &str = "ovn-reconciler.writer";

/// An abstract socket. Like the state that it guards, it belongs to the network namespace, so it holds
/// across containers and configurations, and the kernel frees it however its holder ends.
pub struct WriterLock {
    _socket: UnixListener,
}

impl WriterLock {
    /// Fails also if this process may not change the network, or is outside the node's network namespace, where the
    /// lock would guard nothing.
    pub fn take(config: &Config) -> Result<Self> {
        Self::take_or_advise(config, "stop it first, or leave the work to it")
    }

    /// Does the same. `advice` says what to do about another writer.
    pub fn take_or_advise(config: &Config, advice: &str) -> Result<Self> {
        crate::kernel::check_privileges()?;
        super::namespace::check(config)?;
        match SocketAddr::from_abstract_name(NAME).and_then(|address| UnixListener::bind_addr(&address)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => bail!(
                "another ovn-reconciler is already running and writing on this node; {advice} \
                 (\"ss -xlp src @{NAME}\" shows the process that holds the lock)"
            ),
            bound => Ok(Self { _socket: bound.context("cannot take the writer's lock")? }),
        }
    }
}
