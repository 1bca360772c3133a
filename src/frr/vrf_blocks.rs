//! Removes bgpd's copies of empty `vrf` blocks.
//!
//! From FRR 10 on, vtysh gives such a block to bgpd as well as to mgmtd, as when it loads a saved frr.conf. bgpd would go
//! on showing its copy after mgmtd's is gone.

use std::io;
use std::path::Path;
use std::time::Duration;

use reconcilers::net::IfName;
use tokio::time::sleep;

use super::vty::Vty;

/// bgpd refuses the removal until it has heard that the VRF's device is gone.
const MAX_POLLS: usize = 100;
const POLL: Duration = Duration::from_millis(20);

/// Removes the empty blocks that bgpd, at `socket`, has for these VRFs.
///
/// It gives up in silence. A bgpd that does not run has no copy, and a copy has no effect.
pub(super) async fn remove_from_bgpd(socket: &Path, vrfs: &[IfName]) {
    if !vrfs.is_empty() {
        let _ = remove(socket, vrfs).await;
    }
}

async fn remove(socket: &Path, vrfs: &[IfName]) -> io::Result<()> {
    let (mut bgpd, mut polls) = (Vty::connect(socket).await?, 0..MAX_POLLS);
    let running = bgpd.require("show running-config").await?;
    for vrf in vrfs.iter().filter(|vrf| running.contains(&format!("\nvrf {vrf}\nexit-vrf\n"))) {
        bgpd.require("configure terminal").await?;
        while bgpd.run(&format!("no vrf {vrf}")).await?.is_err() && polls.next().is_some() {
            sleep(POLL).await;
        }
        bgpd.require("end").await?;
    }
    Ok(())
}
