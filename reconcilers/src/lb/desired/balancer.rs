//! Decides whether enough is known about a load balancer to act on it, and puts its parts together.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::{Health, LbObject, LbWarning, Planner, balancer_subject};
use crate::lb::believed::Obstacle;
use crate::lb::read::{Inputs, OctaviaState};
use crate::openstack::{BalancerTree, Provisioning};

impl Planner<'_> {
    pub(crate) fn balancer(&mut self, id: Uuid) {
        let inputs = self.inputs;
        let state = inputs.api.balancers.get(&id);
        let reason = match state {
            Some(OctaviaState::Found(tree)) => {
                format!("{} in Octavia", tree.balancer.common.provisioning_status)
            }
            Some(OctaviaState::NotFound { .. }) => "not in Octavia".to_owned(),
            Some(OctaviaState::Unreadable(_)) | None => "left as it is".to_owned(),
        };
        self.begin_subject(balancer_subject(id), reason);
        let why = match (inputs.unusable_northbound(), state) {
            (Some(why), _) => why,
            (None, None) => Obstacle::NotRead,
            (None, Some(OctaviaState::Unreadable(why))) => Obstacle::Unreadable(why.clone()),
            (None, Some(OctaviaState::NotFound { confirmed })) => {
                return self.unknown_balancer(id, *confirmed);
            }
            (None, Some(OctaviaState::Found(tree))) => {
                let extended = inputs.with_unknown_children(tree);
                match inputs.reason_to_wait(&extended) {
                    Some(why) => why,
                    None => return self.converge(tree, &extended),
                }
            }
        };
        self.wait(id, "everything", why);
    }

    pub(crate) fn observe_rows(&mut self, id: Uuid) {
        self.inputs.nb.rows.rows_of(id).for_each(|ovn_row| self.observe(LbObject::Row(ovn_row.row.clone())));
    }

    /// Plans a load balancer of which enough is known. `extended` is `whole` with the children that only its
    /// rows know.
    fn converge(&mut self, whole: &BalancerTree, extended: &BalancerTree) {
        let inputs = self.inputs;
        let Inputs { nb, api, .. } = inputs;
        let (id, balancer) = (whole.id(), &whole.balancer);
        self.observe_rows(id);
        let claims = self.vip_ports(whole);

        let has_port = balancer.vip_address.is_some()
            && balancer.vip_port_id.is_some_and(|port| api.vip_port(id, port).is_some());
        let remaining = if self.prune { whole } else { extended }.remaining();
        if remaining.is_some() && !has_port {
            self.warn(LbWarning::VipPortGone);
        }
        // Rows are not made for an address that may be someone else's by now, nor for what may be the
        // remains of a failed deletion. Those that exist are kept right.
        let holder =
            self.unknown_holder_of_vip(whole).filter(|_| remaining.is_some() && !nb.rows.has_rows(id));
        if let Some(other) = holder {
            self.warn(LbWarning::VipPortServesAnother(other));
        }
        let sound =
            has_port && holder.is_none() && balancer.common.provisioning_status != Provisioning::Error;
        let served = remaining.as_ref().filter(|_| sound || nb.rows.has_rows(id));

        let health = served.map(|tree| Health::of(inputs, tree)).unwrap_or_default();
        let mut needs = Vec::from_iter(self.monitor_ports(extended, &health));
        if let Some(tree) = served {
            self.unknown_children(whole, tree);
            self.ignored_settings(tree);
            needs.extend(self.rows(tree, &health, &needs));
            self.centralise(tree, &needs);
        }
        if whole.is_pending() || self.prune && served.is_some() {
            let staying: BTreeSet<_> = served.into_iter().flat_map(BalancerTree::member_addresses).collect();
            let leaving = extended.member_addresses().filter(|place| !staying.contains(place));
            self.release_floating_ips(id, leaving, &needs);
        }
        if let Some(why) = served.and_then(|tree| inputs.reason_to_withhold_status(tree)) {
            needs.push(self.wait(id, "VIP port in OVN", why));
        }
        needs.extend(claims);
        self.statuses(whole, served, &health, has_port, needs);
    }
}
