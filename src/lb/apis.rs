//! Reads all that Octavia and Neutron know about load balancers, in as few requests as they allow.

use std::collections::BTreeSet;

use reconcilers::lb::{ApiState, Inputs, OctaviaState};
use reconcilers::openstack::{BalancerTree, Port};
use uuid::Uuid;

use super::Config;
use crate::openstack::{Neutron, OTHER_PROVIDER, Octavia, Result};

pub struct Apis {
    pub(super) octavia: Octavia,
    pub neutron: Neutron,
}

impl Apis {
    /// How many requests a survey keeps going when someone waits for it.
    pub const FAST_CONCURRENCY: usize = 6;

    pub fn new(config: &Config) -> anyhow::Result<Self> {
        Ok(Self { octavia: Octavia::new(&config.octavia)?, neutron: Neutron::new(&config.neutron)? })
    }

    /// For a command that only looks: what Octavia says is gone counts as gone, as it will after two audits.
    pub async fn read_once(&self, inputs: Inputs) -> Result<Inputs> {
        let mut api = self.read_all(&inputs, Self::FAST_CONCURRENCY).await?;
        let confirm = |intent| {
            if let OctaviaState::NotFound { .. } = intent {
                OctaviaState::NotFound { confirmed: true }
            } else {
                intent
            }
        };
        api.balancers = api.balancers.into_iter().map(|(id, intent)| (id, confirm(intent))).collect();
        Ok(Inputs { api, ..inputs })
    }

    /// Absence from a list proves nothing, so the load balancers of `known`, and those that ports were made
    /// for, are asked for by id if Octavia does not list them.
    pub(super) async fn read_all(&self, known: &Inputs, concurrency: usize) -> Result<ApiState> {
        let (expected, nb) = (known.balancers(), &known.nb.rows);
        let mut api = ApiState { listed: true, ..ApiState::default() };
        api.balancers.extend(self.octavia.read_all(concurrency).await?);
        let marked = self.neutron.marked_ports().await?;
        let mut unlisted: BTreeSet<_> = marked.iter().filter_map(Port::made_for).collect();
        unlisted.extend(&expected);
        unlisted.retain(|id| !api.balancers.contains_key(id));
        // Any tenant can name a port after another provider's load balancer. Left in doubt, that one would
        // hold up every sweep.
        let is_ours = |(id, intent): &(Uuid, OctaviaState)| {
            expected.contains(id) || !matches!(intent, OctaviaState::Unreadable(why) if why == OTHER_PROVIDER)
        };
        let read = self.octavia.read_each(unlisted.into_iter().collect(), concurrency).await?;
        api.balancers.extend(read.into_iter().filter(is_ours));

        for port in marked {
            if let Some(balancer) = port.made_for().filter(|id| api.balancers.contains_key(id)) {
                api.vip_ports.entry(balancer).or_default().push(port);
            } else if let Some(subnet) = port.monitored_subnet() {
                api.monitor_ports.entry(subnet).or_default().push(port);
            }
        }
        let trees: Vec<_> = api.trees().cloned().collect();
        let is_gone = |(_, intent): &(&Uuid, &OctaviaState)| matches!(intent, OctaviaState::NotFound { .. });
        let gone: Vec<_> = api.balancers.iter().filter(is_gone).map(|(id, _)| *id).collect();
        let named = trees.iter().flat_map(|tree| tree.vip_ports().map(|port| (tree.id(), port)));
        let in_rows = gone.iter().flat_map(|id| nb.vip_ports_of(*id).map(|port| (*id, port)));
        let named = BTreeSet::from_iter(named.chain(in_rows)).into_iter();
        let unmarked: Vec<_> =
            named.filter(|(balancer, port)| api.vip_port(*balancer, *port).is_none()).collect();
        let found = self.neutron.ports_by_id(&unmarked.iter().map(|(_, port)| *port).collect()).await?;
        for (balancer, id) in unmarked {
            api.vip_ports
                .entry(balancer)
                .or_default()
                .extend(found.iter().find(|port| port.id == Some(id)).cloned());
        }
        let mut subnets: BTreeSet<_> =
            gone.iter().flat_map(|id| nb.members_of(*id)).map(|(on, _)| on).collect();
        // The subnets that were read before must not decide which members count.
        let rows_only = Inputs { api: ApiState::default(), ..known.clone() };
        for tree in &trees {
            let tree = rows_only.with_unknown_children(tree);
            api.vip_ports.entry(tree.id()).or_default();
            for subnet in tree.monitored_subnets() {
                api.monitor_ports.entry(subnet).or_default();
            }
            subnets.extend(tree.subnets());
        }
        api.subnets.extend(self.neutron.subnets(&subnets, nb).await?);
        self.doubt_absences(&mut api).await?;
        Ok(api)
    }

    /// Unless Neutron's "not found" can be believed, a load balancer that lacks something is unknown.
    async fn doubt_absences(&self, api: &mut ApiState) -> Result<()> {
        let is_whole = |tree: &BalancerTree| {
            tree.vip_ports().all(|port| api.vip_port(tree.id(), port).is_some())
                && tree.subnets().into_iter().all(|subnet| api.subnet(subnet).is_some())
        };
        let lacking: Vec<_> = api.trees().filter(|tree| !is_whole(tree)).map(|tree| tree.id()).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        match self.neutron.confirm_absence("its VIP port or a subnet").await {
            Err(error) if !error.is_outage() => {
                api.subnets = api.subnets.clone().into_iter().filter(|(_, found)| found.is_some()).collect();
                for id in lacking {
                    api.vip_ports.remove(&id);
                    api.balancers.insert(id, OctaviaState::Unreadable(error.to_string()));
                }
                Ok(())
            }
            other => other,
        }
    }
}
