//! Reads load balancers with all their children, each as of one moment.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use reconcilers::openstack::{
    Balancer, BalancerTree, Child, Lookup, ObjectKind, PROVIDERS, Pool, Provisioning, Reference,
};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::error::brief;
use super::rest::{Query, Rest, as_id};
use super::{Account, Cause, Result};

const ATTEMPTS: usize = 3;
/// A plan of this many takes up to 3.5 GB, if each has a monitor, a floating IP and `allowed_cidrs`.
const MAX_BALANCERS: usize = 50_000;

pub struct Octavia(Rest);

type Lookups = BTreeMap<Uuid, Lookup>;
/// A malformed object holds back only its own load balancer, so it is kept as its fault.
type Parsed<T> = Result<T, String>;
type Listed = Vec<((ObjectKind, Uuid), Parsed<Child>)>;

/// Children by kind and id.
#[derive(Default)]
struct Children(BTreeMap<(ObjectKind, Uuid), Parsed<Child>>);

impl Children {
    fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.0.values().flatten().filter_map(Child::try_as_pool_ref)
    }

    fn assemble(&self, balancer: Balancer) -> Parsed<Lookup> {
        let changed = balancer.updated_at.as_ref().or(balancer.common.created_at.as_ref());
        let changed = changed.and_then(|time| humantime::parse_rfc3339_weak(time).ok());
        // Octavia's clock can be ahead of ours.
        let age = changed.map(|time| time.elapsed().unwrap_or_default().as_secs());
        let tree = BalancerTree::assemble(balancer, |kind, id| self.0.get(&(kind, id)).cloned())?;
        Ok(Lookup::Found(Arc::new(BalancerTree { age, ..tree })))
    }
}

fn is_ours(balancer: &Value) -> bool {
    PROVIDERS.iter().any(|name| balancer["provider"] == *name)
}

fn parse_balancer(object: &Value) -> Parsed<Balancer> {
    Balancer::deserialize(object).map_err(|error| brief(&format!("it is malformed: {error}")))
}

fn ids<'a>(references: impl IntoIterator<Item = &'a Reference>) -> BTreeSet<Uuid> {
    references.into_iter().map(|it| it.id).collect()
}

impl Octavia {
    pub fn new(account: &Account) -> anyhow::Result<Self> {
        Rest::new("Octavia", "v2/lbaas", account).map(Self)
    }

    /// Fails unless the account sees every project. One that does not gets short lists without an error, but is
    /// refused the list of another project.
    pub(crate) async fn ask_as_administrator(&self) -> Result<()> {
        self.0.try_list("loadbalancers", &[("project_id", "0".repeat(32))]).await
    }

    pub fn problem(&self) -> Option<String> {
        self.0.problem()
    }

    /// Lists our load balancers in which a field has one of the values. A filter takes one value. The API's filters
    /// can be switched off, so they are applied here again.
    async fn balancers<T>(
        &self,
        field: &str,
        values: impl IntoIterator<Item = impl ToString>,
        keep: impl Fn(Uuid, &Value) -> T,
    ) -> Result<impl Iterator<Item = T>> {
        let count = Cell::new(0);
        let counted = |id, found: &Value| match count.replace(count.get() + 1) {
            ..MAX_BALANCERS => Ok(keep(id, found)),
            _ => Err(Cause::Unusable(format!(
                "the list is over the limit of {MAX_BALANCERS} load balancers of this provider"
            ))),
        };
        let list = async |value: String| {
            let id = |found: &Value| as_id(&found["id"]).filter(|_| found[field] == value && is_ours(found));
            self.0
                .list("loadbalancers", &[(field, value.clone())], |found| {
                    id(found).map(|id| counted(id, found)).transpose()
                })
                .await
        };
        Ok(try_join_all(values.into_iter().map(|value| list(value.to_string()))).await?.into_iter().flatten())
    }

    /// Returns the load balancers that wait for a report.
    pub async fn pending(&self) -> Result<BTreeSet<Uuid>> {
        Ok(self.balancers("provisioning_status", Provisioning::PENDING, |id, _| id).await?.collect())
    }

    /// Lists children, and keeps those that are `named`. The others are another provider's, or too new.
    async fn list(
        &self,
        kind: ObjectKind,
        (path, query): (&str, Query<'_>),
        named: BTreeSet<Uuid>,
    ) -> Result<Listed> {
        if named.is_empty() {
            return Ok(Vec::new());
        }
        let id = |object: &Value| as_id(&object["id"]).filter(|id| named.contains(id));
        self.0
            .list(path, query, |object| Ok(id(object).map(|id| ((kind, id), Child::parse(kind, id, object)))))
            .await
    }

    /// Lists the listeners and the pools of these load balancers.
    async fn listeners_and_pools(&self, balancers: &[&Balancer], query: Query<'_>) -> Result<Children> {
        let (listeners, pools) = tokio::try_join!(
            self.list(
                ObjectKind::Listener,
                ("listeners", query),
                ids(balancers.iter().flat_map(|it| &it.listeners))
            ),
            self.list(ObjectKind::Pool, ("pools", query), ids(balancers.iter().flat_map(|it| &it.pools))),
        )?;
        let mut children = Children::default();
        children.0.extend(listeners.into_iter().chain(pools));
        Ok(children)
    }

    async fn members(&self, pool: &Pool) -> Result<Listed> {
        self.list(ObjectKind::Member, (&format!("pools/{}/members", pool.common.id), &[]), ids(&pool.members))
            .await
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
            let parsed = parse_balancer(&before);
            let children = match &parsed {
                Ok(balancer) => match self.children(id, balancer).await {
                    Err(error) if error.is_not_found() => Children::default(),
                    other => other?,
                },
                Err(_) => Children::default(),
            };
            let is_bare = parsed.as_ref().is_ok_and(|it| it.listeners.is_empty() && it.pools.is_empty());
            latest = if is_bare { Some(before) } else { self.balancer(id).await? };
            let is_settled = |after: &Balancer| parsed.as_ref().is_ok_and(|it| after.is_unchanged_since(it));
            let after =
                latest.as_ref().map(parse_balancer).filter(|after| after.as_ref().map_or(true, is_settled));
            match after.map(|after| children.assemble(after?)) {
                Some(Ok(found)) => return Ok(found),
                Some(Err(why)) => fault = brief(&why),
                None => {}
            }
        }
        Err(Cause::Unusable(fault).at(format_args!("Octavia, loadbalancers/{id}")))
    }

    async fn children(&self, id: Uuid, balancer: &Balancer) -> Result<Children> {
        let mut children =
            self.listeners_and_pools(&[balancer], &[("loadbalancer_id", id.to_string())]).await?;
        let members = try_join_all(children.pools().map(|pool| self.members(pool)));
        let monitors = children.pools().filter_map(|pool| pool.healthmonitor_id).map(async |id| {
            let found = self.0.get(&format!("healthmonitors/{id}"), "healthmonitor").await?;
            Ok(found
                .map(|object| ((ObjectKind::Monitor, id), Child::parse(ObjectKind::Monitor, id, &object))))
        });
        let (members, monitors) = tokio::try_join!(members, try_join_all(monitors))?;
        children.0.extend(members.into_iter().flatten().chain(monitors.into_iter().flatten()));
        Ok(children)
    }

    /// Reads every listed load balancer, with eight lists and one more for each pool that has members.
    pub async fn read_all(&self, concurrency: usize) -> Result<Lookups> {
        self.ask_as_administrator().await?;
        let listed =
            self.balancers("provider", PROVIDERS, |id, found| (id, parse_balancer(found).ok().map(Box::new)));
        let before: BTreeMap<_, _> = listed.await?.collect();
        if before.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut children = self
            .listeners_and_pools(&Vec::from_iter(before.values().flatten().map(AsRef::as_ref)), &[])
            .await?;
        let monitors = children.pools().filter_map(|pool| pool.healthmonitor_id).collect();
        let monitors = self.list(ObjectKind::Monitor, ("healthmonitors", &[]), monitors);
        // A pool that cannot be read leaves its own load balancer incomplete, to be read alone below.
        let members = stream::iter(children.pools()).map(async |pool| match self.members(pool).await {
            Err(error) if !error.is_outage() => Ok(Vec::new()),
            other => other,
        });
        let (monitors, members): (_, Listed) =
            tokio::try_join!(monitors, members.buffer_unordered(concurrency).try_concat())?;
        children.0.extend(monitors.into_iter().chain(members));

        let settle = |id, found: &Value| {
            let (before, after) = (before.get(&id)?.as_ref()?, parse_balancer(found).ok()?);
            after.is_unchanged_since(before).then(|| children.assemble(after).ok())?
        };
        let (mut all, mut unsettled) = (BTreeMap::new(), BTreeSet::new());
        for (id, found) in self.balancers("provider", PROVIDERS, |id, found| (id, settle(id, found))).await? {
            match found {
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
