//! NAT rows that must be centralised for a load balancer's floating IP to work.

use uuid::Uuid;

use super::{LbKey, LbObject, Nat, Planner};
use crate::lb::read::{FloatingIp, Inputs, Place};
use crate::openstack::BalancerTree;

impl Planner<'_> {
    pub(crate) fn centralise(&mut self, tree: &BalancerTree, needs: &[LbKey]) {
        let inputs = self.inputs;
        let nb = &inputs.nb.rows;
        if nb.vip_floating_ips(tree).next().is_none() {
            return;
        }
        // OVN serves a distributed floating IP only where its port is bound, and a VIP port is bound nowhere.
        for fip in nb.vip_floating_ips(tree).filter(|fip| fip.is_distributed()) {
            self.want_centralised(fip, true, needs);
        }
        // A member's floating IP would answer under its own address, and so break connections to the VIP's.
        let ports = tree.member_addresses().filter_map(|(subnet, address)| inputs.port_at(subnet, address));
        // Without a MAC, a row is centralised until Neutron gives it one, which not every cloud does.
        let may_be_distributed = |fip: &&FloatingIp| fip.has_mac || nb.distributes_fips != Some(false);
        for fip in ports.flat_map(|port| nb.floating_ips_of(port)).filter(may_be_distributed) {
            self.want_centralised(fip, false, needs);
        }
    }

    fn want_centralised(&mut self, fip: &FloatingIp, of_vip: bool, needs: &[LbKey]) {
        let nat = |centralised| {
            LbObject::Nat(Nat { uuid: fip.uuid, address: fip.address.clone(), of_vip, centralised })
        };
        self.observe(nat(!fip.has_mac && !fip.has_port));
        self.want(nat(true), needs);
    }

    /// Asks Neutron, once, to write the floating IPs of the members whose subnet and address leave their last
    /// pool. Only Neutron knows whether a floating IP can be distributed.
    pub(crate) fn release_floating_ips(
        &mut self,
        balancer: Uuid,
        leaving: impl Iterator<Item = Place>,
        needs: &[LbKey],
    ) {
        let inputs = self.inputs;
        for (request, is_done) in leaving.flat_map(|place| releases(inputs, balancer, place)) {
            if is_done {
                self.observe(request.clone());
            }
            self.want(request, needs);
        }
    }

    pub(crate) fn awaits_release(&self, balancer: Uuid, place: Place) -> bool {
        releases(self.inputs, balancer, place).any(|(_, is_done)| !is_done)
    }
}

/// Returns the requests that release the floating IPs at this place, each with whether it has been made.
fn releases(inputs: &Inputs, balancer: Uuid, place: Place) -> impl Iterator<Item = (LbObject, bool)> {
    let nb = &inputs.nb.rows;
    let is_last = nb.owners(nb.rows_by_member.get(place)).all(|id| id == balancer);
    let port = inputs.port_at(place.0, place.1).filter(|_| is_last && nb.distributes_fips != Some(false));
    port.into_iter().flat_map(|port| nb.floating_ips_of(port)).filter(|fip| !fip.has_port).filter_map(
        move |fip| {
            let is_done =
                inputs.api.refreshed.get(&balancer).zip(fip.id).is_some_and(|(done, id)| done.contains(&id));
            Some((LbObject::Refresh { floating_ip: fip.id?, address: fip.address.clone() }, is_done))
        },
    )
}
