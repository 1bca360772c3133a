//! Decides whether enough is known about a load balancer to act on it, and puts its parts together.

use uuid::Uuid;

use super::health::Health;
use super::{Draft, Inputs, Intent, LbObject, Provisioning, Tree, layout};
use crate::plan::Subject;

/// What is to become of a load balancer.
enum Verdict<'a> {
    Converge(&'a Tree),
    /// Octavia does not have it.
    Sweep,
    Wait(String),
}

impl Draft<'_> {
    pub fn balancer(&mut self, id: Uuid) {
        let inputs = self.inputs;
        let reason = match inputs.cloud.balancers.get(&id) {
            Some(Intent::Known(tree)) => format!("{} in Octavia", tree.balancer.common.provisioning_status),
            Some(Intent::Gone { .. }) => "not in Octavia".to_owned(),
            Some(Intent::Unknown(_)) | None => "left as it is".to_owned(),
        };
        self.begin(Subject::named("load balancer", id), reason);
        match verdict(inputs, id) {
            Verdict::Converge(tree) => self.converge(tree),
            Verdict::Sweep => {
                self.observe_rows(id);
                self.orphaned_vip_ports(id);
            }
            Verdict::Wait(why) => drop(self.wait(id, "everything", why)),
        }
    }

    fn observe_rows(&mut self, id: Uuid) {
        self.inputs.nb.rows.rows_of(id).for_each(|stored| self.observe(LbObject::Row(stored.row.clone())));
    }

    fn converge(&mut self, whole: &Tree) {
        let Inputs { nb, cloud, .. } = self.inputs;
        let (id, balancer) = (whole.id(), &whole.balancer);
        self.observe_rows(id);
        self.vip_ports(whole);

        let has_port = balancer.vip_address.is_some()
            && balancer.vip_port_id.is_some_and(|port| cloud.vip_port(id, port).is_some());
        let remaining = whole.remaining();
        if remaining.is_some() && !has_port {
            self.notice("its VIP port no longer exists; delete the load balancer and make a new one");
        }
        // Rows are not made for an address that may be someone else's by now, nor for what may be the
        // remains of a failed deletion. Those that exist are kept right.
        let sound = has_port && balancer.common.provisioning_status != Provisioning::Error;
        let served = remaining.as_ref().filter(|_| sound || nb.rows.has_rows(id));

        let health = served.map(|tree| Health::of(self.inputs, tree)).unwrap_or_default();
        let mut needs = Vec::from_iter(self.monitor_ports(whole, &health));
        if let Some(tree) = served {
            let rows = self.rows(tree, &health, &needs);
            needs.extend(rows);
            self.centralise(tree, &needs);
        }
        self.redistribute(whole, served, &needs);
        self.statuses(whole, served, &health, has_port, needs);
    }
}

fn verdict(inputs: &Inputs, id: Uuid) -> Verdict<'_> {
    if let Some(why) = &inputs.nb.stale {
        return Verdict::Wait(format!("the northbound database is not known: {why}"));
    }
    if let Some(part) = inputs.nb.missing.iter().find(|part| part.starts_with("Load_Balancer")) {
        return Verdict::Wait(format!("the northbound database has no {part}; upgrade OVN"));
    }
    match inputs.cloud.balancers.get(&id) {
        None => Verdict::Wait("it has not been read from Octavia".to_owned()),
        Some(Intent::Unknown(why)) => Verdict::Wait(why.clone()),
        Some(Intent::Known(tree)) => unread(inputs, tree).map_or(Verdict::Converge(tree), Verdict::Wait),
        Some(Intent::Gone { confirmed }) => orphan(inputs, id, *confirmed),
    }
}

fn orphan(inputs: &Inputs, id: Uuid, confirmed: bool) -> Verdict<'_> {
    let nb = &inputs.nb.rows;
    let mut vip_ports =
        nb.rows_of(id).filter_map(|stored| layout::id(stored.row.external_ids.get(layout::VIP_PORT)?));
    let has_ports = super::ports::orphaned(inputs, id).next().is_some();
    if !has_ports && !nb.has_rows(id) {
        Verdict::Sweep
    } else if (has_ports || vip_ports.any(|port| nb.has_port(port))) && !inputs.is_one_cloud() {
        Verdict::Wait(
            "Octavia does not know it, nor any other load balancer of this OVN; check the endpoint and region \
             in [service_auth], or delete its VIP port if it is a leftover"
                .to_owned(),
        )
    } else if confirmed {
        Verdict::Sweep
    } else {
        Verdict::Wait("Octavia does not know it; it is removed if the next audit finds the same".to_owned())
    }
}

/// What Neutron has yet to say, or has said and cannot be believed.
fn unread(Inputs { nb, cloud, .. }: &Inputs, tree: &Tree) -> Option<String> {
    let balancer = &tree.balancer;
    if !cloud.vip_ports.contains_key(&tree.id()) {
        return Some("its VIP port has not been read from Neutron".to_owned());
    }
    if let Some(subnet) = tree.subnets().into_iter().find(|subnet| !cloud.subnets.contains_key(subnet)) {
        return Some(format!("subnet {subnet} has not been read from Neutron"));
    }
    if let Some(subnet) = tree.monitored_subnets().into_iter().find(|s| !cloud.monitor_ports.contains_key(s))
    {
        return Some(format!("the ports of subnet {subnet} have not been read from Neutron"));
    }
    // Neutron says "not found" of what the caller may not see, and another region's says it of everything.
    if nb.rows.datapaths.is_empty()
        && cloud.vip_ports.get(&tree.id()).is_some_and(Vec::is_empty)
        && !balancer.common.is_leaving()
    {
        return Some("Neutron does not show its VIP port, and OVN has no network to confirm that".to_owned());
    }
    let port = balancer.vip_port_id.filter(|port| nb.rows.has_port(*port))?;
    let hidden = cloud.vip_port(tree.id(), port).is_none()
        && (!balancer.common.is_leaving()
            || balancer.vip_subnet_id.is_some_and(|s| cloud.subnet(s).is_none()));
    hidden.then(|| {
        format!(
            "OVN has its VIP port {port} but Neutron does not show it; check the endpoint, region and roles in \
             [neutron], or run neutron-ovn-db-sync-util"
        )
    })
}
