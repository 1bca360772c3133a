//! Fuzzing of snapshot files, from their bytes to what the commands print.
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

use anyhow::Result;
use futures_util::FutureExt;
use reconcilers::db::Replica;
use reconcilers::lb::{Northbound, Southbound};
use serde_json::json;

use super::balancers::BalancerRole;
use super::node::NodeRole;
use super::snapshot_file::SnapshotFile;
use crate::db_source::DbSources;
use crate::fuzz::{Parser, balancers, nodes};

/// There is no runtime, so any use of a socket would be a panic.
pub const SNAPSHOT: Parser = Parser {
    name: "snapshot file",
    rounds: 100,
    seeds,
    accepts: |input| plan(input).now_or_never().unwrap().is_ok(),
};

/// Each node has all that it desires: once with its cloud, and once with the ports gone.
fn seeds() -> Vec<Vec<u8>> {
    let mut files = Vec::new();
    for node in nodes::all() {
        let (mut file, mut observed) = (node.file.clone(), node.observed.clone());
        node.pass().plan.actions.iter().for_each(|action| observed.objects.record(&action.change));
        file["node"]["observed"] = json!(observed);
        files.push(file.clone());
        for (_, database) in file["node"]["databases"].as_object_mut().unwrap() {
            let tables = database["tables"].as_object_mut().unwrap();
            tables.retain(|name, _| name.ends_with("_Global") || name == "Open_vSwitch" || name == "Chassis");
        }
        files.push(file);
    }
    files.extend(balancers::all().iter().map(|cloud| {
        let (nb, mut sb) = (cloud.nb.to_json(), cloud.sb.to_json());
        // The recordings leave it out.
        sb["tables"]["SB_Global"] = json!({uuid::Uuid::max().to_string(): {}});
        let databases = json!({Northbound::LAYOUT.database: nb, Southbound::LAYOUT.database: sb});
        json!({"format": 1, "load_balancers": {"databases": databases, "cloud": cloud.inputs.cloud}})
    }));
    files.iter().map(|file| file.to_string().into_bytes()).collect()
}

async fn plan(input: &[u8]) -> Result<()> {
    let file = SnapshotFile::parse(input)?;
    if let Some(record) = file.node {
        let role = NodeRole {
            config: record.config.clone(),
            db_sources: DbSources::default(),
            record: Some(record),
            allow_removals: false,
        };
        let pass = role.described(&role.inputs().await?, false).await?.unwrap();
        nodes::check(&pass, &role.config.settings(), &["203.0.113.2"]);
        pass.plan.to_json();
    }
    if let Some(role) = BalancerRole::new(&[], &DbSources::default(), file.load_balancers)? {
        balancers::check(&role.inputs().await?);
    }
    Ok(())
}
