//! The ports, subnets and floating IPs that load balancers need of Neutron.

use std::collections::{BTreeMap, BTreeSet};

use reconcilers::openstack::{Port, Subnet};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::rest::{Query, Rest, as_id};
use super::{Account, Cause, Error, Result};

const PORT_FIELDS: &[&str] = &[
    "id",
    "name",
    "network_id",
    "project_id",
    "device_owner",
    "device_id",
    "fixed_ips",
    "created_at",
    "description",
];
const SUBNET_FIELDS: &[&str] = &["id", "network_id", "cidr"];
/// This many ids keep a request line under 4 KB.
const IDS_PER_REQUEST: usize = 80;
/// So do this many names of ports.
const NAMES_PER_REQUEST: usize = 50;

pub struct Neutron(Rest);

fn parse_port(object: &Value) -> Result<Port, Cause> {
    let mut port = Port::deserialize(object).map_err(Cause::malformed)?;
    port.fixed_ips.shrink_to_fit();
    let created = object["created_at"].as_str().and_then(|time| humantime::parse_rfc3339_weak(time).ok());
    Ok(port.aged(created.and_then(|created| created.elapsed().ok())))
}

impl Neutron {
    pub fn new(account: &Account) -> anyhow::Result<Self> {
        Rest::new("Neutron", "v2.0", account).map(Self)
    }

    pub fn problem(&self) -> Option<String> {
        self.0.problem()
    }

    /// Fails unless the account sees every project, since only such an account may list quotas.
    pub(crate) async fn ask_as_administrator(&self) -> Result<()> {
        self.0.try_list("quotas", &[]).await
    }

    /// Fails if `missing` may only be hidden: Neutron says "not found" of what the caller may not see.
    pub async fn confirm_absence(&self, missing: impl std::fmt::Display) -> Result<()> {
        match self.ask_as_administrator().await {
            Err(Error { cause: Cause::Denied { status: 403, section, .. }, .. }) => {
                let why = format!(
                    "it is gone or hidden, for these credentials cannot see every project; give the user in \
                     [{section}] the admin role"
                );
                Err(Cause::Unusable(why).at(format_args!("Neutron, {missing}")))
            }
            // Quotas are an extension.
            Err(Error { cause: Cause::Status { status: 404, .. }, .. }) => Ok(()),
            other => other,
        }
    }

    async fn list<T>(
        &self,
        collection: &str,
        filter: Query<'_>,
        fields: &[&str],
        keep: impl Fn(&Value) -> Result<Option<T>, Cause>,
    ) -> Result<Vec<T>> {
        let fields = fields.iter().map(|field| ("fields", field.to_string()));
        self.0.list(collection, &Vec::from_iter(filter.iter().cloned().chain(fields)), keep).await
    }

    /// Returns those of the objects that exist. One that a list leaves out is asked for by itself.
    async fn by_id<T>(
        &self,
        kind: &str,
        ids: &BTreeSet<Uuid>,
        fields: &[&str],
        parse: impl Fn(&Value) -> Result<T, Cause>,
    ) -> Result<BTreeMap<Uuid, T>> {
        let collection = format!("{kind}s");
        let keep = |object: &Value| {
            let id = as_id(&object["id"]).filter(|id| ids.contains(id));
            id.map(|id| Ok((id, parse(object)?))).transpose()
        };
        let mut found = BTreeMap::new();
        for some in Vec::from_iter(ids.iter().map(|id| ("id", id.to_string()))).chunks(IDS_PER_REQUEST) {
            found.extend(self.list(&collection, some, fields, keep).await?);
        }
        for id in ids {
            if !found.contains_key(id)
                && let Some(object) = self.0.get(&format!("{collection}/{id}"), kind).await?
            {
                found.insert(
                    *id,
                    parse(&object).map_err(|cause| cause.at(format_args!("Neutron, {collection}")))?,
                );
            }
        }
        Ok(found)
    }

    /// Lists the ports of ours in which `field` has one of the values.
    pub(crate) async fn ports_with(&self, field: &str, values: &[String]) -> Result<Vec<Port>> {
        let filter = Vec::from_iter(values.iter().map(|value| (field, value.clone())));
        let ours = |object: &Value| Ok(Some(parse_port(object)?).filter(Port::is_ours));
        let mut found = Vec::new();
        for some in filter.chunks(NAMES_PER_REQUEST) {
            found.extend(self.list("ports", some, PORT_FIELDS, ours).await?);
        }
        Ok(found)
    }

    pub async fn ports(&self, ids: &BTreeSet<Uuid>) -> Result<Vec<Port>> {
        Ok(self.by_id("port", ids, PORT_FIELDS, parse_port).await?.into_values().collect())
    }

    pub async fn subnets(&self, ids: &BTreeSet<Uuid>) -> Result<BTreeMap<Uuid, Subnet>> {
        self.by_id("subnet", ids, SUBNET_FIELDS, |object| {
            Subnet::deserialize(object).map_err(Cause::malformed)
        })
        .await
    }

    pub(crate) async fn network_ids(&self) -> Result<Vec<Uuid>> {
        self.list("networks", &[], &["id"], |network| Ok(as_id(&network["id"]))).await
    }

    /// Returns the ids of these networks' segments, by network.
    pub async fn segments(&self, networks: &BTreeSet<Uuid>) -> Result<BTreeMap<Uuid, Vec<Uuid>>> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        let filters = Vec::from_iter(networks.iter().map(|id| ("network_id", id.to_string())));
        for some in filters.chunks(IDS_PER_REQUEST) {
            let pair = |it: &Value| Ok(as_id(&it["network_id"]).zip(as_id(&it["id"])));
            let pairs = match self.list("segments", some, &["id", "network_id"], pair).await {
                // Segments are an extension, which only an administrator may list.
                Err(error) if !error.is_outage() => break,
                other => other?,
            };
            for (network, segment) in pairs {
                found.entry(network).or_default().push(segment);
            }
        }
        Ok(found)
    }

    /// Makes a port without port security or, if it has an id, sets its owner, device and description.
    pub(crate) async fn write_port(&self, port: &Port) -> Result<Port> {
        let mut fields = json!({"device_owner": port.device_owner, "device_id": port.device_id});
        let (method, path) = match port.id {
            Some(id) => {
                fields["description"] = json!(port.description);
                (Method::PUT, format!("ports/{id}"))
            }
            None => {
                fields["name"] = json!(port.name);
                fields["network_id"] = json!(port.network_id);
                fields["fixed_ips"] = json!(port.fixed_ips);
                fields["admin_state_up"] = json!(true);
                fields["port_security_enabled"] = json!(false);
                if !port.project_id.is_empty() {
                    fields["project_id"] = json!(port.project_id);
                }
                (Method::POST, "ports".to_owned())
            }
        };
        let answer = self.0.call(method, &path, Some(&json!({"port": fields}))).await?;
        parse_port(&answer["port"]).map_err(|cause| cause.at("Neutron, ports"))
    }

    pub async fn delete_port(&self, id: Uuid) -> Result<()> {
        match self.0.call(Method::DELETE, &format!("ports/{id}"), None).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends an update that changes nothing, which makes Neutron work out the floating IP's NAT row again.
    pub(crate) async fn refresh_floating_ip(&self, id: Uuid) -> Result<()> {
        let path = format!("floatingips/{id}");
        let Some(found) = self.0.get(&path, "floatingip").await? else { return Ok(()) };
        let same = json!({"floatingip": {"description": found["description"].as_str().unwrap_or_default()}});
        self.0.call(Method::PUT, &path, Some(&same)).await.map(drop)
    }
}
