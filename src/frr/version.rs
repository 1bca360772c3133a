//! FRR's version, which stays the same for as long as a connection to a daemon lasts.

use std::io;

use super::running::major_version;
use super::vty::Vty;

/// Asks a daemon whether FRR is older than 10. A version that cannot be parsed counts as new.
///
/// From FRR 10 on, mgmtd keeps zebra's configuration. FRR 9 has an mgmtd too, but not for that.
pub(super) async fn is_before_10(daemon: &mut Vty) -> io::Result<bool> {
    Ok(major_version(&daemon.require("show version").await?).is_some_and(|major| major < 10))
}
