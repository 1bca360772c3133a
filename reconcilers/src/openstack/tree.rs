//! A load balancer together with its children.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{Balancer, CommonFields, Listener, Member, Monitor, ObjectKind, Pool, Reference};

/// One load balancer with every child that it names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BalancerTree {
    pub balancer: Balancer,
    pub listeners: Vec<Listener>,
    pub pools: Vec<PoolTree>,
    /// The seconds for which the load balancer had been unchanged when it was read.
    pub age: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolTree {
    pub pool: Pool,
    pub members: Vec<Member>,
    pub monitor: Option<Monitor>,
}

/// The result of asking Octavia for one load balancer.
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    Found(Arc<BalancerTree>),
    /// Octavia itself says that it has no load balancer with this id.
    NotFound,
    OtherProvider,
    Unreadable(String),
}

/// A listener, pool, member or monitor, without the fields that are not read.
#[derive(Clone, Debug, strum::EnumTryAs)]
pub enum Child {
    Listener(Listener),
    Pool(Pool),
    Member(Member),
    Monitor(Monitor),
}

impl Child {
    /// Parses an object as the API gives it.
    pub fn parse(kind: ObjectKind, id: Uuid, object: &Value) -> Result<Self, String> {
        let is_https = object["protocol"] == "HTTPS";
        let parsed = match kind {
            ObjectKind::Listener => {
                Listener::deserialize(object).map(|it| Self::Listener(Listener { is_https, ..it }))
            }
            ObjectKind::Pool => Pool::deserialize(object).map(|it| Self::Pool(Pool { is_https, ..it })),
            ObjectKind::Member => Member::deserialize(object).map(Self::Member),
            ObjectKind::Monitor => Monitor::deserialize(object).map(Self::Monitor),
            ObjectKind::Balancer => return Err(format!("load balancer {id} is no child of another")),
        };
        parsed.map_err(|error| format!("Octavia's {kind} {id} is malformed: {:.300}", error.to_string()))
    }
}

fn named<T>(
    find: impl Fn(ObjectKind, Uuid) -> Option<Result<Child, String>>,
    (kind, id): (ObjectKind, Uuid),
    narrow: fn(Child) -> Option<T>,
) -> Result<T, String> {
    let found = find(kind, id).transpose()?.and_then(narrow);
    found.ok_or_else(|| format!("Octavia names {kind} {id} but did not list it"))
}

impl BalancerTree {
    /// Builds the tree by following the references of `balancer` through `find`. A child that is named and not found
    /// is an error: a list that was cut short must not read as a deletion.
    pub fn assemble(
        balancer: Balancer,
        find: impl Fn(ObjectKind, Uuid) -> Option<Result<Child, String>>,
    ) -> Result<Self, String> {
        let member = |it: &Reference| named(&find, (ObjectKind::Member, it.id), Child::try_as_member);
        let monitor = |id| named(&find, (ObjectKind::Monitor, id), Child::try_as_monitor);
        let listener = |it: &Reference| named(&find, (ObjectKind::Listener, it.id), Child::try_as_listener);
        let branch = |reference: &Reference| {
            let pool = named(&find, (ObjectKind::Pool, reference.id), Child::try_as_pool)?;
            let mut members: Vec<Member> = pool.members.iter().map(member).try_collect()?;
            members.sort_by(|a, b| a.common.creation_order().cmp(&b.common.creation_order()));
            members.shrink_to_fit();
            let monitor = pool.healthmonitor_id.map(monitor).transpose()?;
            Ok(PoolTree { pool, members, monitor })
        };
        let mut pools = balancer.pools.iter().map(branch).collect::<Result<Vec<_>, String>>()?;
        pools.sort_by(|a, b| a.pool.common.creation_order().cmp(&b.pool.common.creation_order()));
        pools.shrink_to_fit();
        let mut listeners: Vec<Listener> = balancer.listeners.iter().map(listener).try_collect()?;
        listeners.sort_by(|a, b| a.common.creation_order().cmp(&b.common.creation_order()));
        listeners.shrink_to_fit();
        Ok(Self { balancer, listeners, pools, age: None })
    }

    pub fn id(&self) -> Uuid {
        self.balancer.common.id
    }

    pub fn objects(&self) -> impl Iterator<Item = (ObjectKind, &CommonFields)> {
        let branches = self.pools.iter().flat_map(|branch| {
            (branch.members.iter().map(|member| (ObjectKind::Member, &member.common)))
                .chain(branch.monitor.iter().map(|monitor| (ObjectKind::Monitor, &monitor.common)))
                .chain([(ObjectKind::Pool, &branch.pool.common)])
        });
        let listeners = self.listeners.iter().map(|listener| (ObjectKind::Listener, &listener.common));
        branches.chain(listeners).chain([(ObjectKind::Balancer, &self.balancer.common)])
    }

    pub(crate) fn ids(&self) -> BTreeSet<Uuid> {
        self.objects().map(|(_, object)| object.id).collect()
    }

    /// Returns whether Octavia waits for a report on any object.
    pub fn is_pending(&self) -> bool {
        self.objects().any(|(_, object)| object.provisioning_status.is_pending())
    }

    /// Returns the tree less whatever is being deleted, or is under something that is.
    pub fn remaining(&self) -> Option<Self> {
        if self.balancer.common.is_being_deleted() {
            return None;
        }
        let mut tree = self.clone();
        tree.listeners.retain(|listener| !listener.common.is_being_deleted());
        tree.pools.retain(|branch| !branch.pool.common.is_being_deleted());
        for branch in &mut tree.pools {
            branch.members.retain(|member| !member.common.is_being_deleted());
            branch.monitor.take_if(|monitor| monitor.common.is_being_deleted());
        }
        for listener in &mut tree.listeners {
            listener.default_pool_id.take_if(|id| !tree.pools.iter().any(|b| b.pool.common.id == *id));
        }
        Some(tree)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.pools.iter().flat_map(|branch| &branch.members)
    }

    pub fn subnet_of(&self, member: &Member) -> Option<Uuid> {
        member.subnet_id.or(self.balancer.vip_subnet_id)
    }

    /// Returns the subnet and address of each member.
    pub(crate) fn member_addresses(&self) -> impl Iterator<Item = (Uuid, IpAddr)> {
        self.members().filter_map(|member| Some((self.subnet_of(member)?, member.address)))
    }

    pub(crate) fn vip_subnets(&self) -> impl Iterator<Item = Uuid> {
        let additional = self.balancer.additional_vips.iter().map(|vip| vip.subnet_id);
        self.balancer.vip_subnet_id.into_iter().chain(additional)
    }

    pub fn vip_ports(&self) -> impl Iterator<Item = Uuid> {
        let additional = self.balancer.additional_vips.iter().filter_map(|vip| vip.port_id);
        self.balancer.vip_port_id.into_iter().chain(additional)
    }

    /// Returns each VIP with its port, the primary one first.
    pub fn vips(&self) -> impl Iterator<Item = (IpAddr, Uuid)> {
        let additional =
            self.balancer.additional_vips.iter().filter_map(|vip| vip.ip_address.zip(vip.port_id));
        self.balancer.vip_address.zip(self.balancer.vip_port_id).into_iter().chain(additional)
    }

    pub fn pool(&self, id: Uuid) -> Option<&PoolTree> {
        self.pools.iter().find(|branch| branch.pool.common.id == id)
    }

    pub fn subnets(&self) -> BTreeSet<Uuid> {
        let of_members = self.members().flat_map(|member| [member.subnet_id, member.monitor_subnet_id]);
        self.vip_subnets().chain(of_members.flatten()).collect()
    }

    /// Returns the subnets on which a monitor's monitor port may have to be made or removed.
    pub(crate) fn monitored_subnets(&self) -> BTreeSet<Uuid> {
        let monitored = self.pools.iter().filter(|branch| branch.monitor.is_some());
        monitored.flat_map(|branch| &branch.members).flat_map(|member| self.probed_subnets(member)).collect()
    }

    /// Returns the subnets on which a monitor probes this member.
    pub(crate) fn probed_subnets(&self, member: &Member) -> impl Iterator<Item = Uuid> + use<> {
        self.subnet_of(member).into_iter().chain(member.monitor_subnet_id)
    }

    /// Returns the listeners that have this pool as their default.
    pub(crate) fn listeners_of(&self, branch: &PoolTree) -> impl Iterator<Item = &Listener> + use<'_> {
        let pool = Some(branch.pool.common.id);
        self.listeners.iter().filter(move |listener| listener.default_pool_id == pool)
    }
}

impl PoolTree {
    pub(crate) fn enabled_members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.common.admin_state_up)
    }

    pub(crate) fn enabled_monitor(&self) -> Option<&Monitor> {
        self.monitor.as_ref().filter(|monitor| monitor.common.admin_state_up)
    }
}
