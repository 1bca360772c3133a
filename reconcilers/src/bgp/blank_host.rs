//! A stand-in for a host that is not observed, as when the databases come from files.

use super::pass::profile;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::state::{Backend, HostObject, Instance, Link, LinkKind, Observed, Statement};

/// Returns a host that has its Open vSwitch bridges, what the operator must give FRR for the method, and nothing else.
pub fn prepared_host(snapshot: &Snapshot, settings: &Settings) -> Observed {
    let (ovs, mut host) = (&snapshot.ovs.rows, Observed::default());
    host.objects.extend(ovs.bridge_names().map(|name| {
        let mac = ovs.interface(name.as_str()).and_then(|interface| interface.mac);
        let kind = LinkKind::Other { name: "openvswitch".to_owned() };
        HostObject::Link(Link { up: false, mac, ..Link::up(name, kind) })
    }));
    if profile(settings).uses(Backend::Zebra) {
        let instance = Instance { asn: settings.asn, vrf: None };
        host.objects
            .extend([Statement::Router { instance }, Statement::AllVnis { instance }].map(HostObject::from));
    }
    host
}
