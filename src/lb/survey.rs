//! Reads all that Octavia and Neutron know about load balancers, in as few requests as they allow.

use std::collections::BTreeSet;

use reconcilers::lb::{Cloud, Inputs, Intent};
use reconcilers::openstack::{Port, Tree};
use uuid::Uuid;

use super::Config;
use crate::openstack::{Neutron, OTHER_PROVIDER, Octavia, Result};

pub struct Apis {
    pub(super) octavia: Octavia,
    pub neutron: Neutron,
}

impl Apis {
    /// How many requests a survey keeps going when someone waits for it.
    pub const HURRIED: usize = 6;

    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self { octavia: Octavia::new(&config.octavia)?, neutron: Neutron::new(&config.neutron)? })
    }

    /// For a command that only looks: what Octavia says is gone counts as gone, as it will after two audits.
    pub async fn look(&self, inputs: Inputs) -> Result<Inputs> {
        let mut cloud = self.survey(&inputs, Self::HURRIED).await?;
        let confirm =
            |intent| if let Intent::Gone { .. } = intent { Intent::Gone { confirmed: true } } else { intent };
        cloud.balancers = cloud.balancers.into_iter().map(|(id, intent)| (id, confirm(intent))).collect();
        Ok(Inputs { cloud, ..inputs })
    }

    /// Absence from a list proves nothing, so the load balancers of `known`, and those that ports were made
    /// for, are asked for by id if Octavia does not list them.
    pub(super) async fn survey(&self, known: &Inputs, width: usize) -> Result<Cloud> {
        let (expected, nb) = (known.balancers(), &known.nb.rows);
        let mut cloud = Cloud { listed: true, ..Cloud::default() };
        cloud.balancers.extend(self.octavia.survey(width).await?);
        let marked = self.neutron.marked_ports().await?;
        let mut unlisted: BTreeSet<_> = marked.iter().filter_map(Port::made_for).collect();
        unlisted.extend(&expected);
        unlisted.retain(|id| !cloud.balancers.contains_key(id));
        // Any tenant can name a port after another provider's load balancer. Left in doubt, that one would
        // hold up every sweep.
        let is_ours = |(id, intent): &(Uuid, Intent)| {
            expected.contains(id) || !matches!(intent, Intent::Unknown(why) if why == OTHER_PROVIDER)
        };
        let read = self.octavia.each(unlisted.into_iter().collect(), width).await?;
        cloud.balancers.extend(read.into_iter().filter(is_ours));

        for port in marked {
            if let Some(balancer) = port.made_for().filter(|id| cloud.balancers.contains_key(id)) {
                cloud.vip_ports.entry(balancer).or_default().push(port);
            } else if let Some(subnet) = port.probes() {
                cloud.monitor_ports.entry(subnet).or_default().push(port);
            }
        }
        let trees: Vec<_> = cloud.trees().cloned().collect();
        let is_gone = |(_, intent): &(&Uuid, &Intent)| matches!(intent, Intent::Gone { .. });
        let gone: Vec<_> = cloud.balancers.iter().filter(is_gone).map(|(id, _)| *id).collect();
        let named = trees.iter().flat_map(|tree| tree.vip_ports().map(|port| (tree.id(), port)));
        let in_rows = gone.iter().flat_map(|id| nb.vip_ports_of(*id).map(|port| (*id, port)));
        let named = BTreeSet::from_iter(named.chain(in_rows)).into_iter();
        let unmarked: Vec<_> =
            named.filter(|(balancer, port)| cloud.vip_port(*balancer, *port).is_none()).collect();
        let found = self.neutron.ports_by_id(&unmarked.iter().map(|(_, port)| *port).collect()).await?;
        for (balancer, id) in unmarked {
            cloud
                .vip_ports
                .entry(balancer)
                .or_default()
                .extend(found.iter().find(|port| port.id == Some(id)).cloned());
        }
        let mut subnets: BTreeSet<_> =
            gone.iter().flat_map(|id| nb.members_of(*id)).map(|(on, _)| on).collect();
        // The subnets that were read before must not decide which members count.
        let rows_only = Inputs { cloud: Cloud::default(), ..known.clone() };
        for tree in &trees {
            let tree = rows_only.with_unknown_children(tree);
            cloud.vip_ports.entry(tree.id()).or_default();
            for subnet in tree.monitored_subnets() {
                cloud.monitor_ports.entry(subnet).or_default();
            }
            subnets.extend(tree.subnets());
        }
        cloud.subnets.extend(self.neutron.subnets(&subnets, nb).await?);
        self.doubt_absences(&mut cloud).await?;
        Ok(cloud)
    }

    /// Unless Neutron's "not found" can be believed, a load balancer that lacks something is unknown.
    async fn doubt_absences(&self, cloud: &mut Cloud) -> Result<()> {
        let is_whole = |tree: &Tree| {
            tree.vip_ports().all(|port| cloud.vip_port(tree.id(), port).is_some())
                && tree.subnets().into_iter().all(|subnet| cloud.subnet(subnet).is_some())
        };
        let lacking: Vec<_> = cloud.trees().filter(|tree| !is_whole(tree)).map(|tree| tree.id()).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        match self.neutron.confirm_absence("its VIP port or a subnet").await {
            Err(error) if !error.is_outage() => {
                cloud.subnets =
                    cloud.subnets.clone().into_iter().filter(|(_, found)| found.is_some()).collect();
                for id in lacking {
                    cloud.vip_ports.remove(&id);
                    cloud.balancers.insert(id, Intent::Unknown(error.to_string()));
                }
                Ok(())
            }
            other => other,
        }
    }
}
