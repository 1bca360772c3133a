//! Waits for bgpd to let go of a routed VNI that zebra has given up.
//!
//! bgpd 10.3 and 10.4 put that off for 20 ms or more, and call it off if the VNI returns meanwhile. zebra has
//! forgotten the fabric's next hops by then, and bgpd never sends them again.

use std::io;
use std::path::Path;
use std::time::Duration;

use reconcilers::net::IfName;
use tokio::time::sleep;

use super::vty::{self, Vty};

/// The wait is limited by a count and not by a time, so that a bgpd which is busy does not use it up.
const MAX_POLLS: usize = 200;
const POLL: Duration = Duration::from_millis(10);

/// Returns once bgpd, at `socket`, has no VNI in any of these VRFs.
///
/// It gives up in silence. A bgpd that does not run remembers nothing, and one that keeps a VNI for seconds was
/// never told of its end, as after a restart of zebra alone.
pub(super) async fn await_release(socket: &Path, vrfs: &[IfName]) {
    if !vrfs.is_empty() {
        let _ = poll(socket, vrfs).await;
    }
}

async fn poll(socket: &Path, vrfs: &[IfName]) -> io::Result<()> {
    let (mut bgpd, mut polls) = (Vty::connect(socket).await?, 0..MAX_POLLS);
    for &vrf in vrfs {
        while has_vni(&mut bgpd, vrf).await? && polls.next().is_some() {
            sleep(POLL).await;
        }
    }
    Ok(())
}

async fn has_vni(bgpd: &mut Vty, vrf: IfName) -> io::Result<bool> {
    let command = format!("show bgp vrf {vrf} vni json");
    // bgpd refuses the command if the VRF has no instance.
    let about = bgpd.run(&command).await?.and_then(|answer| vty::json(&command, &answer));
    Ok(about.is_ok_and(|about| about["l3vni"].as_u64().is_some_and(|vni| vni != 0)))
}
