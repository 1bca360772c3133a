//! NAT rows that must be centralised for a load balancer's floating IP to work.

use std::net::IpAddr;

use uuid::Uuid;

use super::{LbKey, LbObject, Nat, Planner};
use crate::lb::read::FloatingIp;
use crate::openstack::BalancerTree;

impl Planner<'_> {
    pub(crate) fn centralise(&mut self, tree: &BalancerTree, needs: &[LbKey]) {
        let inputs = self.inputs;
        let nb = &inputs.nb.rows;
        if nb.vip_floating_ips(tree).next().is_none() {
            return;
        }
        // OVN serves a distributed floating IP only where its port is bound, and a VIP port is bound nowhere.
        for fip in nb.vip_floating_ips(tree).filter(|fip| fip.has_mac && fip.has_port) {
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
        leaving: impl Iterator<Item = (Uuid, IpAddr)>,
        needs: &[LbKey],
    ) {
        let inputs = self.inputs;
        let nb = &inputs.nb.rows;
        if nb.distributes_fips == Some(false) {
            return;
        }
        let is_last = |at: &(Uuid, IpAddr)| nb.owners(nb.rows_by_member.get(*at)).all(|id| id == balancer);
        let ports = leaving.filter(is_last).filter_map(|(subnet, address)| inputs.port_at(subnet, address));
        for fip in ports.flat_map(|port| nb.floating_ips_of(port)).filter(|fip| !fip.has_port) {
            let Some(floating_ip) = fip.id else { continue };
            let request = LbObject::Refresh { floating_ip, address: fip.address.clone() };
            if inputs.api.refreshed.get(&balancer).is_some_and(|done| done.contains(&floating_ip)) {
                self.observe(request.clone());
            }
            self.want(request, needs);
        }
    }
}
