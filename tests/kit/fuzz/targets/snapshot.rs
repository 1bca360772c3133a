//! Fuzzes snapshot files, from their bytes to what the commands print.

use futures_util::FutureExt;
use ovn_reconciler::cli::fuzz::plan;
use ovn_reconciler::node::Pass;
use reconcilers::db::{Replica, Uuid};
use reconcilers::lb::{Northbound, Southbound};
use reconcilers::settings::Settings;
use serde_json::json;

use super::{Parser, balancers, nodes};

/// There is no runtime, so any use of a socket would be a panic.
pub const FILE: Parser = Parser {
    name: "snapshot file",
    rounds: 100,
    seeds,
    accepts: |input| plan(input, check_node, balancers::check).now_or_never().unwrap().is_ok(),
};

fn check_node(pass: &Pass, settings: &Settings) {
    nodes::check(pass, settings, &["203.0.113.2"]);
    pass.plan.to_json();
}

/// Returns files in which each node has all that it desires: once with its cloud, and once with the ports
/// gone.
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
        sb["tables"]["SB_Global"] = json!({Uuid::max().to_string(): {}});
        let databases = json!({Northbound::LAYOUT.database: nb, Southbound::LAYOUT.database: sb});
        json!({"format": 1, "load_balancers": {"databases": databases, "cloud": cloud.inputs.api}})
    }));
    files.iter().map(|file| file.to_string().into_bytes()).collect()
}
