//! What one leader has learned from Octavia and Neutron, which of two readings stands, and what is
//! believed after a write.

use std::collections::BTreeSet;

use im::OrdMap;
use uuid::Uuid;

use super::desired::LbObject;
use super::read::{ApiState, Northbound, Subnets};
use crate::openstack::{Lookup, Member, Port};
use crate::plan::Change;

#[derive(Default)]
pub struct ApiCache {
    state: ApiState,
    /// The load balancers and subnets that a pass has read or changed since the latest audit began. What
    /// that audit finds of them may be older than what is here.
    touched: BTreeSet<Uuid>,
    missing_last_audit: BTreeSet<Uuid>,
}

/// The way in which a write to Neutron has failed.
#[derive(Clone, Copy, Debug)]
pub enum WriteFailure<'a> {
    /// Neutron has understood the request and will not do it. That includes its own "not found".
    Refused {
        why: &'a str,
        is_not_found: bool,
    },
    /// Other requests are bound to fail as well.
    Outage,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteVerdict {
    Done,
    /// The change was not made, and the pass goes on without it.
    GivenUp,
    Retry,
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
            // Only OVN can say which subnet such a member is on.
            if tree.members().any(Member::has_unplaced_address) {
                self.state.refused.clear();
            }
        }
        self.edit(id).balancers.insert(id, found.into());
        self.state.name_additional_ports(id);
    }

    pub fn set_vip_ports(&mut self, balancer: Uuid, ports: Vec<Port>) {
        self.edit(balancer).vip_ports.insert(balancer, ports);
        self.state.name_additional_ports(balancer);
    }

    pub fn set_monitor_ports(&mut self, subnet: Uuid, ports: Vec<Port>) {
        self.edit(subnet).monitor_ports.insert(subnet, ports);
    }

    pub fn add_subnets(&mut self, subnets: Subnets) {
        self.state.subnets.extend(OrdMap::clone(&subnets));
    }

    /// Notes that a monitor port, or a VIP port of `balancer`, is now `new`. `None` means that it is gone.
    fn replace_port(&mut self, balancer: Uuid, old: &Port, new: Option<Port>) {
        let replaced =
            |ports: &Vec<Port>| ports.iter().filter(|other| other.id != old.id).cloned().chain(new).collect();
        let state = self.edit(old.monitored_subnet().unwrap_or(balancer));
        match old.monitored_subnet() {
            Some(subnet) => {
                if let Some(ports) = state.monitor_ports.get_mut(&subnet) {
                    *ports = replaced(ports);
                }
            }
            None => state.vip_ports.set(balancer, state.vip_ports.get(&balancer).map(replaced)),
        }
    }

    /// Drops a port that is about to be deleted, so that no other pass starts to use it.
    pub fn begin_write(&mut self, balancer: Uuid, change: &Change<LbObject>) {
        if let Change::Remove(LbObject::Port(port)) = change {
            self.replace_port(balancer, port, None);
        }
    }

    /// Notes how a write has ended. A port that was made or changed comes with its result.
    pub fn end_write(
        &mut self,
        balancer: Uuid,
        change: &Change<LbObject>,
        result: Result<Option<&Port>, WriteFailure>,
    ) -> WriteVerdict {
        use WriteFailure::{Outage, Refused};
        match (change, result) {
            // Waiting would lock the load balancer for good. The audits find the port and report it.
            (Change::Remove(_), Err(Refused { .. })) => WriteVerdict::GivenUp,
            (Change::Remove(LbObject::Port(port)), Err(_)) => {
                self.replace_port(balancer, port, Some(port.clone()));
                WriteVerdict::Retry
            }
            (Change::Add(LbObject::Port(port)), Err(Refused { why, .. })) => {
                if let Some(subnet) = port.monitored_subnet() {
                    self.edit(subnet).refused.insert(subnet, why.to_owned());
                }
                WriteVerdict::GivenUp
            }
            (Change::Add(LbObject::Port(port)), Ok(written))
            | (Change::Update { to: LbObject::Port(port), .. }, Ok(written)) => {
                self.replace_port(balancer, port, written.cloned());
                WriteVerdict::Done
            }
            (Change::Update { to: LbObject::Port(port), .. }, Err(Refused { is_not_found: true, .. })) => {
                self.replace_port(balancer, port, None);
                WriteVerdict::Done
            }
            (_, Err(Outage)) => WriteVerdict::Retry,
            // A floating IP that stays centralised still works, so Neutron is asked only once.
            (Change::Add(LbObject::Refresh { floating_ip, .. }), result) => {
                self.state.refreshed.entry(balancer).or_default().insert(*floating_ip);
                if result.is_ok() { WriteVerdict::Done } else { WriteVerdict::GivenUp }
            }
            (_, Ok(_)) => WriteVerdict::Done,
            (_, Err(_)) => WriteVerdict::Retry,
        }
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
            found.balancers.set(id, known.balancers.get(&id).cloned());
            found.vip_ports.set(id, known.vip_ports.get(&id).cloned());
            copy(&mut found.monitor_ports, &known.monitor_ports, id);
            copy(&mut found.refused, &known.refused, id);
            let in_rows = nb.members_of(id).map(|(subnet, _)| subnet);
            for subnet in known.tree(id).into_iter().flat_map(|tree| tree.subnets()).chain(in_rows) {
                if !found.subnets.contains_key(&subnet) {
                    found.subnets.set(subnet, known.subnets.get(&subnet).cloned());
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
