//! What one leader has learned from Octavia and Neutron, and which of two readings stands.

use std::collections::BTreeSet;

use im::OrdMap;
use uuid::Uuid;

use crate::lb::read::{ApiState, Northbound, Subnets};
use crate::openstack::{Lookup, Port};

#[derive(Default)]
pub struct ApiCache {
    state: ApiState,
    /// The load balancers and subnets that a pass has read or changed since the latest audit began. What
    /// that audit finds of them may be older than what is here.
    touched: BTreeSet<Uuid>,
    missing_last_audit: BTreeSet<Uuid>,
}

impl ApiCache {
    pub fn state(&self) -> &ApiState {
        &self.state
    }

    fn edit(&mut self, about: Uuid) -> &mut ApiState {
        self.touched.insert(about);
        &mut self.state
    }

    pub fn set_balancer(&mut self, id: Uuid, found: Lookup) {
        // A new request deserves a new attempt at a monitor port that Neutron has refused.
        if let Lookup::Found(tree) = &found
            && tree.is_pending()
        {
            tree.monitored_subnets().iter().for_each(|subnet| drop(self.state.refused.remove(subnet)));
        }
        self.edit(id).balancers.insert(id, found.into());
    }

    pub fn set_vip_ports(&mut self, balancer: Uuid, ports: Vec<Port>) {
        self.edit(balancer).vip_ports.insert(balancer, ports);
    }

    pub fn set_monitor_ports(&mut self, subnet: Uuid, ports: Vec<Port>) {
        self.edit(subnet).monitor_ports.insert(subnet, ports);
    }

    pub fn add_subnets(&mut self, subnets: Subnets) {
        self.state.subnets.extend(subnets);
    }

    /// Notes that a monitor port, or a VIP port of `balancer`, is now `new`. `None` means that it is gone.
    pub(crate) fn replace_port(&mut self, balancer: Uuid, old: &Port, new: Option<Port>) {
        let list = match old.monitored_subnet() {
            Some(subnet) => self.edit(subnet).monitor_ports.get_mut(&subnet),
            None => self.edit(balancer).vip_ports.get_mut(&balancer),
        };
        if let Some(ports) = list {
            ports.retain(|other| other.id != old.id);
            ports.extend(new);
        }
    }

    /// Notes why Neutron would not make this monitor port.
    pub(crate) fn note_refusal(&mut self, port: &Port, why: &str) {
        if let Some(subnet) = port.monitored_subnet() {
            self.edit(subnet).refused.insert(subnet, why.to_owned());
        }
    }

    pub(crate) fn note_refresh(&mut self, balancer: Uuid, floating_ip: Uuid) {
        self.state.refreshed.entry(balancer).or_default().insert(floating_ip);
    }

    /// Notes that Octavia has taken a report, which ends the load balancer's present request.
    pub fn note_report(&mut self, balancer: Uuid) {
        self.edit(balancer).refreshed.remove(&balancer);
    }

    pub fn forget(&mut self, balancer: Uuid) {
        self.state.forget(balancer);
    }

    pub fn begin_audit(&mut self) {
        self.touched.clear();
    }

    /// Takes over what an audit has found, except where that is older or less complete than what is known.
    pub fn end_audit(&mut self, mut found: ApiState, nb: &Northbound) {
        self.keep_unlisted_monitor_ports(&mut found, nb);
        self.keep_newer(&mut found, nb);
        let missing: BTreeSet<_> = found.not_found().collect();
        found.confirm_not_found(&(&missing & &self.missing_last_audit));
        (self.state, self.missing_last_audit) = (found, missing);
    }

    /// Neutron can leave a port out of a list. One that OVN still has stays until a pass asks for it by id.
    fn keep_unlisted_monitor_ports(&self, found: &mut ApiState, nb: &Northbound) {
        for (subnet, ports) in &self.state.monitor_ports {
            for port in ports.iter().filter(|port| port.id.is_some_and(|id| nb.has_port(id))) {
                let listed = found.monitor_ports.entry(*subnet).or_default();
                if listed.iter().all(|other| other.id != port.id) {
                    listed.push(port.clone());
                }
            }
        }
    }

    /// Puts back what passes have learned during the audit, and what the audit could not read.
    fn keep_newer(&self, found: &mut ApiState, nb: &Northbound) {
        let known = &self.state;
        let was_readable = found.unreadable().map(|(id, _)| id).filter(|id| known.tree(*id).is_some());
        for id in Vec::from_iter(was_readable.chain(self.touched.iter().copied())) {
            copy(&mut found.balancers, &known.balancers, id);
            copy(&mut found.vip_ports, &known.vip_ports, id);
            copy(&mut found.monitor_ports, &known.monitor_ports, id);
            copy(&mut found.refused, &known.refused, id);
            let in_rows = nb.members_of(id).map(|(subnet, _)| subnet);
            for subnet in known.tree(id).into_iter().flat_map(|tree| tree.subnets()).chain(in_rows) {
                if !found.subnets.contains_key(&subnet) {
                    copy(&mut found.subnets, &known.subnets, subnet);
                }
                if !found.monitor_ports.contains_key(&subnet) {
                    copy(&mut found.monitor_ports, &known.monitor_ports, subnet);
                }
            }
        }
        found.refreshed = known.refreshed.clone();
    }
}

/// Makes `to` agree with `from` at one key.
fn copy<T: Clone>(to: &mut OrdMap<Uuid, T>, from: &OrdMap<Uuid, T>, id: Uuid) {
    match from.get(&id) {
        Some(value) => to.insert(id, value.clone()),
        None => to.remove(&id),
    };
}
