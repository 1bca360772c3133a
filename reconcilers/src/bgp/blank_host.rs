//! Stand-ins for a host that is not observed, as when the databases come from files.

use super::pass::profile;
use crate::net::IfName;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::state::{Backend, HostObject, Instance, Link, LinkKind, Observed, Statement};

/// Returns a host that has its Open vSwitch bridges, an FRR with nothing in it, and nothing else.
pub fn blank_host(snapshot: &Snapshot) -> Observed {
    let ovs = &snapshot.ovs.rows;
    let link = |name: IfName| {
        let mac = ovs.interface(name.as_str()).and_then(|interface| interface.mac);
        let device = LinkKind::Other { name: "openvswitch".to_owned() };
        HostObject::Link(Link { up: false, mac, ..Link::up(name, device) })
    };
    Observed { objects: ovs.bridge_names().map(link).collect(), ..Observed::default() }
}

/// Returns a [`blank_host`] whose FRR has what the operator must give it for the method.
pub fn prepared_host(snapshot: &Snapshot, settings: &Settings) -> Observed {
    let (mut host, instance) = (blank_host(snapshot), Instance { asn: settings.asn, vrf: None });
    if profile(settings).uses(Backend::Zebra) {
        host.objects
            .extend([Statement::Router { instance }, Statement::AllVnis { instance }].map(HostObject::from));
    }
    host
}
