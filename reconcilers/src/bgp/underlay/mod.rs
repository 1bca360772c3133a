//! `exposing_method = underlay`: addresses on a dummy device in a VRF that FRR leaks, and policy routing
//! from the kernel into each provider bridge.

mod bridge;
mod marker;
mod node;
mod tables;
mod territory;
mod wiring;

pub(super) use marker::is_marker;
pub(super) use territory::{Territory, our_bridges};

use super::desired::Desired;
use super::exposure::Findings;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::snapshot::ovs::Mapping;
use crate::state::Observed;

pub(super) fn build(
    snapshot: &Snapshot,
    settings: &Settings,
    host: &Observed,
    mappings: &[Mapping],
    found: &Findings,
    desired: &mut Desired,
) {
    let ovs = &snapshot.ovs.rows;
    desired.territory.survey(ovs, mappings, &found.providers, host, &mut desired.notices);
    node::want_devices(host, desired);
    node::want_leak(settings, host, desired);
    let entrances = bridge::want_all(ovs, mappings, &found.providers, host, desired);
    for exposure in &found.exposures {
        let entrance = entrances.get(&exposure.provider.localnet_uuid);
        wiring::want(exposure, entrance, settings, snapshot.expired, desired);
    }
}
