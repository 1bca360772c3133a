//! Decides whether enough is known about a load balancer to act on it, and puts its parts together.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::{
    Draining, Health, LbKey, LbObject, LbWarning, Mode, Planner, Serving, SourceRanges, balancer_subject,
};
use crate::lb::believed::Obstacle;
use crate::lb::read::{Inputs, OctaviaState};
use crate::openstack::{BalancerTree, Provisioning};

impl<'a> Planner<'a> {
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
                    None if self.mode == Mode::HandBack => {
                        return self.converge(tree, &extended.into_owned().without_extensions());
                    }
                    None => return self.converge(tree, &extended),
                }
            }
        };
        self.wait(id, "everything", why);
    }

    pub(crate) fn observe_rows(&mut self, id: Uuid) {
        self.inputs.nb.rows.rows_of(id).for_each(|ovn_row| self.observe(LbObject::Row(ovn_row.row.clone())));
        self.observe_port_groups(id);
    }

    /// Plans a load balancer of which enough is known. `extended` is `whole` with its members' subnets, and with
    /// the children that only its rows know.
    fn converge(&mut self, whole: &BalancerTree, extended: &BalancerTree) {
        let inputs = self.inputs;
        let Inputs { nb, api, .. } = inputs;
        let (id, balancer) = (whole.id(), &whole.balancer);
        self.observe_rows(id);
        let claims = self.vip_ports(whole);

        let has_port = balancer.vip_address.is_some()
            && balancer.vip_port_id.is_some_and(|port| api.vip_port(id, port).is_some());
        let remaining =
            if self.prunes() { inputs.with_member_subnets(whole).remaining() } else { extended.remaining() };
        let has_rows = nb.rows.main_rows_of(id).next().is_some();
        if remaining.is_some() && !has_port {
            self.warn(LbWarning::VipPortGone);
        }
        for vip in remaining.iter().flat_map(|tree| tree.vips_without_port(&[])) {
            self.warn(LbWarning::AdditionalVipPortGone(vip.subnet_id));
        }
        // Rows are not made for an address that may be someone else's by now, nor for what may be the
        // remains of a failed deletion. Those that exist are kept right.
        let holder = self.unknown_holder_of_vip(whole).filter(|_| remaining.is_some() && !has_rows);
        if let Some(other) = holder {
            self.warn(LbWarning::VipPortServesAnother(other));
        }
        let sound =
            has_port && holder.is_none() && balancer.common.provisioning_status != Provisioning::Error;
        let served = remaining.as_ref().filter(|_| sound || has_rows);

        let mut health = served.map(|tree| Health::of(inputs, tree)).unwrap_or_default();
        if self.mode == Mode::HandBack {
            health.unchecked_pools.clear();
        }
        let mut needs = Vec::from_iter(self.monitor_ports(extended, &health));
        let ranges = SourceRanges::of(served.iter().flat_map(|tree| &tree.listeners));
        let mut draining = Draining::default();
        if let Some(tree) = served {
            self.unknown_children(whole, tree);
            self.ignored_settings(tree);
            self.unplaced_members(whole);
            draining = self.rows(tree, &health, &ranges, &mut needs);
            self.centralise(tree, &needs);
        }
        let is_asked = whole.is_pending() || self.prunes() && served.is_some();
        let leaving = extended.member_addresses().filter(|_| is_asked).collect();
        let staying: BTreeSet<_> = served.into_iter().flat_map(BalancerTree::member_addresses).collect();
        needs.extend(self.draining_rows(id, &draining, (leaving, &staying), &needs));
        if let Some(why) = served.and_then(|tree| inputs.reason_to_withhold_status(tree)) {
            needs.push(self.wait(id, "VIP port in OVN", why));
        }
        needs.extend(claims);
        self.statuses(whole, served, (&health, &ranges), has_port, needs);
    }

    /// Plans the rows that serve and probe, and the port groups, and adds them to `needs`. Returns the backends
    /// that have left the serving rows.
    fn rows(
        &mut self,
        tree: &BalancerTree,
        health: &Health<'a>,
        ranges: &SourceRanges,
        needs: &mut Vec<LbKey>,
    ) -> Draining<'a> {
        let mut serving = Serving::new(self, tree, health, ranges);
        let mut keys = self.serving_rows(&mut serving, needs);
        let Serving { draining, members, frontends, datapaths, .. } = serving;
        if self.mode != Mode::HandBack {
            keys.extend(self.probe_rows(tree, health, &members, needs));
        }
        keys.extend(self.port_groups(tree.id(), (ranges, &frontends), datapaths.into_values(), needs));
        needs.extend(keys);
        self.listed_members.extend(members);
        draining
    }
}
