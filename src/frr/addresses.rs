//! Waits for zebra to take in a change of addresses.
//!
//! zebra reads addresses and routes from two sockets, in two threads, so a route overtakes the address before it.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use ipnet::IpNet;
use reconcilers::net::IfName;
use tokio::time::{sleep, timeout};

use super::vty::{self, Vty};

const POLL: Duration = Duration::from_millis(2);
/// A zebra that takes longer to answer its first question is hung or far behind.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to zebra. It is empty if zebra does not run, and so will read the kernel whole when it starts.
pub struct ZebraAddresses(Option<Vty>);

impl ZebraAddresses {
    /// `dir` holds the vty sockets.
    pub async fn open(dir: &Path) -> Result<Self, String> {
        let socket = dir.join("zebra.vty");
        match timeout(CONNECT_TIMEOUT, Vty::connect(&socket)).await {
            Ok(Ok(vty)) => Ok(Self(Some(vty))),
            Ok(Err(error)) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                Ok(Self(None))
            }
            Ok(Err(error)) => Err(vty::describe_error(&socket, &error)),
            Err(_) => Err("zebra does not answer: restart FRR if it hangs".to_owned()),
        }
    }

    /// Returns true once zebra has on the device each address that is paired with true, and none of the others.
    /// Returns false if it fails to in time.
    pub async fn catch_up(&mut self, device: IfName, expected: &[(IpNet, bool)]) -> bool {
        let Some(vty) = &mut self.0 else { return true };
        let poll = async {
            loop {
                // zebra refuses the command until it has heard of the device.
                let shown = vty.run(&format!("show interface {device} vrf all")).await?.unwrap_or_default();
                let found = addresses(&shown);
                if expected.iter().all(|(address, is_there)| found.contains(address) == *is_there) {
                    return io::Result::Ok(());
                }
                sleep(POLL).await;
            }
        };
        matches!(timeout(CATCH_UP_TIMEOUT, poll).await, Ok(Ok(())))
    }
}

/// Picks the addresses out of `show interface`.
pub(super) fn addresses(text: &str) -> BTreeSet<IpNet> {
    let address = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        matches!(words.next()?, "inet" | "inet6").then(|| words.next()?.parse().ok())?
    };
    text.lines().filter_map(address).collect()
}
