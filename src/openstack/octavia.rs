//! Reads load balancers with all their children, each as of one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use reconcilers::openstack::{
    Balancer, BalancerTree, Lookup, ObjectKind, PROVIDERS, Provisioning, is_unchanged,
};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::rest::{ById, Rest, as_id};
use super::{Account, Cause, Result};

const ATTEMPTS: usize = 3;

pub struct Octavia(Rest);

type Lookups = BTreeMap<Uuid, Lookup>;

/// Children by kind and id, as the API gave them.
#[derive(Default)]
struct Children(BTreeMap<(ObjectKind, Uuid), Value>);

impl Children {
    fn add(&mut self, kind: ObjectKind, objects: impl IntoIterator<Item = Value>) {
        self.0.extend(objects.into_iter().filter_map(|object| Some(((kind, as_id(&object["id"])?), object))));
    }

    fn pools_of<'a>(&'a self, balancer: &'a Value) -> impl Iterator<Item = (Uuid, &'a Value)> {
        let ids = balancer["pools"].as_array().into_iter().flatten().filter_map(|pool| as_id(&pool["id"]));
        ids.filter_map(|id| Some((id, self.0.get(&(ObjectKind::Pool, id))?)))
    }

    fn assemble(&self, balancer: &Value) -> Result<Lookup, String> {
        let balancer =
            Balancer::deserialize(balancer).map_err(|error| format!("it is malformed: {error}"))?;
        let changed = balancer.updated_at.as_ref().or(balancer.common.created_at.as_ref());
        let changed = changed.and_then(|time| humantime::parse_rfc3339_weak(time).ok());
        // Octavia's clock can be ahead of ours.
        let age = changed.map(|time| time.elapsed().unwrap_or_default().as_secs());
        let tree = BalancerTree::assemble(balancer, |kind, id| self.0.get(&(kind, id)))?;
        Ok(Lookup::Found(Arc::new(BalancerTree { age, ..tree })))
    }
}

fn is_ours(balancer: &Value) -> bool {
    PROVIDERS.iter().any(|name| balancer["provider"] == *name)
}

fn has_any(list: &Value) -> bool {
    list.as_array().is_some_and(|list| !list.is_empty())
}

impl Octavia {
    pub fn new(account: &Account) -> anyhow::Result<Self> {
        Rest::new("Octavia", "v2/lbaas", account).map(Self)
    }

    /// Fails unless the account sees every project. One that does not gets short lists without an error, but is
    /// refused the list of another project.
    pub(crate) async fn ask_as_administrator(&self) -> Result<()> {
        self.0.list("loadbalancers", &[("project_id", "0".repeat(32))]).await.map(drop)
    }

    pub fn problem(&self) -> Option<String> {
        self.0.problem()
    }

    /// Lists our load balancers in which a field has one of the values. A filter takes one value. The API's filters
    /// can be switched off, so they are applied here again.
    async fn balancers(&self, field: &str, values: impl IntoIterator<Item = impl ToString>) -> Result<ById> {
        let list = async |value: String| {
            let mut listed = self.0.list("loadbalancers", &[(field, value.clone())]).await?;
            listed.retain(|found| found[field] == value && is_ours(found));
            Result::Ok(listed)
        };
        let lists = try_join_all(values.into_iter().map(|value| list(value.to_string()))).await?;
        Ok(lists.into_iter().flatten().filter_map(|found| Some((as_id(&found["id"])?, found))).collect())
    }

    /// Returns the load balancers that wait for a report.
    pub async fn pending(&self) -> Result<BTreeSet<Uuid>> {
        Ok(self.balancers("provisioning_status", Provisioning::PENDING).await?.into_keys().collect())
    }

    async fn members(&self, pool: Uuid) -> Result<Vec<Value>> {
        self.0.list(&format!("pools/{pool}/members"), &[]).await
    }

    /// Reads one load balancer without its children. The result is `None` only if Octavia itself says that it
    /// has no such load balancer, which it does by naming the id. A 404 that names nothing, or repeats the path,
    /// is about a URL and may be anyone's.
    async fn balancer(&self, id: Uuid) -> Result<Option<Value>> {
        let names_it = |why: &str| why.split_whitespace().any(|word| word == id.to_string());
        match self.0.object(&format!("loadbalancers/{id}"), "loadbalancer").await {
            Err(error) if error.is_not_found() && error.refusal().is_some_and(names_it) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn read_one(&self, id: Uuid) -> Result<Lookup> {
        let mut fault = "it kept changing while it was read".to_owned();
        let mut latest = self.balancer(id).await?;
        for _ in 0..ATTEMPTS {
            let Some(before) = latest else { return Ok(Lookup::NotFound) };
            if !is_ours(&before) {
                return Ok(Lookup::OtherProvider);
            }
            let children = match self.children(id, &before).await {
                Err(error) if error.is_not_found() => Children::default(),
                other => other?,
            };
            let is_bare = !has_any(&before["listeners"]) && !has_any(&before["pools"]);
            latest = if is_bare { Some(before.clone()) } else { self.balancer(id).await? };
            if let Some(after) = latest.as_ref().filter(|after| is_unchanged(&before, after)) {
                match children.assemble(after) {
                    Ok(found) => return Ok(found),
                    Err(why) => fault = super::error::brief(&why),
                }
            }
        }
        Err(Cause::Unusable(fault).at(format_args!("Octavia, loadbalancers/{id}")))
    }

    async fn children(&self, balancer_id: Uuid, balancer: &Value) -> Result<Children> {
        let list = async |name: &str| match has_any(&balancer[name]) {
            true => self.0.list(name, &[("loadbalancer_id", balancer_id.to_string())]).await,
            false => Ok(Vec::new()),
        };
        let mut children = Children::default();
        let (listeners, pools) = tokio::try_join!(list("listeners"), list("pools"))?;
        children.add(ObjectKind::Listener, listeners);
        children.add(ObjectKind::Pool, pools);

        let filled = children.pools_of(balancer).filter(|(_, pool)| has_any(&pool["members"]));
        let members = try_join_all(filled.map(|(pool, _)| self.members(pool)));
        let monitors = children.pools_of(balancer).filter_map(|(_, pool)| as_id(&pool["healthmonitor_id"]));
        let monitors =
            monitors.map(async |id| self.0.get(&format!("healthmonitors/{id}"), "healthmonitor").await);
        let (members, monitors) = tokio::try_join!(members, try_join_all(monitors))?;
        children.add(ObjectKind::Member, members.into_iter().flatten());
        children.add(ObjectKind::Monitor, monitors.into_iter().flatten());
        Ok(children)
    }

    /// Reads every listed load balancer, with eight lists and one more for each pool that has members.
    pub async fn read_all(&self, concurrency: usize) -> Result<Lookups> {
        self.ask_as_administrator().await?;
        let before = self.balancers("provider", PROVIDERS).await?;
        if before.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut children = Children::default();
        let list = |name| self.0.list(name, &[]);
        let (listeners, pools, monitors) =
            tokio::try_join!(list("listeners"), list("pools"), list("healthmonitors"))?;
        children.add(ObjectKind::Listener, listeners);
        children.add(ObjectKind::Pool, pools);
        children.add(ObjectKind::Monitor, monitors);

        let pools = before.values().flat_map(|balancer| children.pools_of(balancer));
        let filled = pools.filter(|(_, pool)| has_any(&pool["members"]));
        // A pool that cannot be read leaves its own load balancer incomplete, to be read alone below.
        let members = stream::iter(filled).map(async |(pool, _)| match self.members(pool).await {
            Err(error) if !error.is_outage() => Ok(Vec::new()),
            other => other,
        });
        let members: Vec<_> = members.buffer_unordered(concurrency).try_concat().await?;
        children.add(ObjectKind::Member, members);

        let (mut all, mut unsettled) = (BTreeMap::new(), BTreeSet::new());
        for (id, after) in self.balancers("provider", PROVIDERS).await? {
            let unchanged = before.get(&id).filter(|before| is_unchanged(before, &after));
            match unchanged.and_then(|_| children.assemble(&after).ok()) {
                Some(found) => drop(all.insert(id, found)),
                None => drop(unsettled.insert(id)),
            }
        }
        all.extend(self.read_each(&unsettled, concurrency).await?);
        Ok(all)
    }

    /// Reads load balancers by id. One that cannot be read does not stop the others.
    pub(crate) async fn read_each(&self, ids: &BTreeSet<Uuid>, concurrency: usize) -> Result<Lookups> {
        let reads = stream::iter(ids).map(async |&id| match self.read_one(id).await {
            Err(error) if !error.is_outage() => Ok((id, Lookup::Unreadable(error.to_string()))),
            other => other.map(|found| (id, found)),
        });
        reads.buffer_unordered(concurrency).try_collect().await
    }
}
