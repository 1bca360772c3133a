//! Members' own floating IPs. A distributed one would answer for the member under its own address, and
//! so break connections that were made to the load balancer's floating IP.

use std::collections::BTreeSet;

use super::northbound::pick;
use super::{Draft, Key, LbObject, Member, Nat, Tree};

impl Draft<'_> {
    pub(super) fn centralise(&mut self, tree: &Tree, needs: &[Key]) {
        let inputs = self.inputs;
        let nb = &inputs.nb.rows;
        if !tree.vip_ports().filter_map(|port| nb.port(port)).any(|port| port.floating_ip.is_some()) {
            return;
        }
        let ports = tree.members().filter_map(|member| inputs.port_of(tree, member));
        for fip in ports.flat_map(|port| nb.floating_ips_of(port)) {
            let nat = |centralised| {
                LbObject::Nat(Nat { uuid: fip.uuid, address: fip.address.clone(), centralised })
            };
            self.observe(nat(!fip.has_mac && !fip.has_port));
            self.want(nat(true), needs);
        }
    }

    /// Only Neutron knows whether a floating IP can be distributed, so it is asked, once, when an
    /// address leaves its last pool.
    pub(super) fn redistribute(&mut self, whole: &Tree, served: Option<&Tree>, needs: &[Key]) {
        let inputs = self.inputs;
        let nb = &inputs.nb.rows;
        if !nb.distributes_fips || !whole.is_pending() {
            return;
        }
        let place = |member: &Member| (whole.subnet_of(member).unwrap_or_default(), member.address);
        let staying: BTreeSet<_> = served.into_iter().flat_map(Tree::members).map(place).collect();
        let has_left = |member: &&Member| {
            !staying.contains(&place(member))
                && pick(&nb.rows, nb.rows_by_member.get(place(member))).all(|s| s.row.balancer == whole.id())
        };
        let ports = whole.members().filter(has_left).filter_map(|member| inputs.port_of(whole, member));
        for fip in ports.flat_map(|port| nb.floating_ips_of(port)).filter(|fip| !fip.has_port) {
            let Some(floating_ip) = fip.id else { continue };
            let request = LbObject::Refresh { floating_ip, address: fip.address.clone() };
            if inputs.cloud.refreshed.get(&whole.id()).is_some_and(|done| done.contains(&floating_ip)) {
                self.observe(request.clone());
            }
            self.want(request, needs);
        }
    }
}
