//! A gateway of the bundled cloud in each mode, and the rules for what a pass gives.

use std::sync::LazyLock;

use ovn_reconciler::config::Config;
use ovn_reconciler::frr::fuzz::assert_reads_back;
use ovn_reconciler::node::Pass;
use reconcilers::bgp::explain::{Evidence, explain};
use reconcilers::db::{Dump, Layout, Replica};
use reconcilers::plan::{Object, Plan, Style};
use reconcilers::settings::{Driver, Settings};
use reconcilers::snapshot::{Northbound, Ovn, Ovs, Snapshot, Southbound};
use reconcilers::state::{HostObject, Observed};
use serde_json::{Value, from_value, json};

use super::assert_inert;

pub struct Node {
    /// The node in the form of a snapshot file.
    pub file: Value,
    pub settings: Settings,
    pub ovs: Dump,
    pub ovn: Dump,
    pub snapshot: Snapshot,
    pub observed: Observed,
}

pub fn all() -> &'static [Node] {
    static ALL: LazyLock<[Node; 9]> = LazyLock::new(|| {
        let nb = |method| Node::new("nb_ovn_bgp_driver", method, "subnet");
        let sb = |driver| Node::new(driver, "underlay", "host");
        [
            sb("ovn_bgp_driver"),
            sb("ovn_evpn_driver"),
            sb("ovn_stretched_l2_bgp_driver"),
            Node::new("nb_ovn_bgp_driver", "underlay", "host"),
            nb("underlay"),
            nb("vrf"),
            nb("l2vni"),
            nb("dynamic"),
            nb("ovn"),
        ]
    });
    &*ALL
}

impl Node {
    fn new(driver: &str, method: &str, advertisement: &str) -> Self {
        let mut file: Value = serde_json::from_str(if driver.starts_with("nb") {
            include_str!("../../../../fixtures/clouds/alpha/annotated/nb.json")
        } else {
            include_str!("../../../../fixtures/clouds/alpha/annotated/sb.json")
        })
        .unwrap();
        file["node"]["config"] = json!({
            "DEFAULT": {
                "driver": driver, "exposing_method": method,
                "expose_tenant_networks": true, "advertisement_method_tenant_networks": advertisement,
            },
            "local_ovn_cluster": {
                "external_nics": ["uplink"], "peer_ips": ["100.64.0.1"],
                "provider_networks_pool_prefixes": ["203.0.113.0/24"],
            },
        });
        let settings = from_value::<Config>(file["node"]["config"].clone()).unwrap().settings();
        let dump =
            |layout: &Layout| Dump::from_json(layout, &file["node"]["databases"][layout.database]).unwrap();
        let is_northbound = settings.driver == Driver::Northbound;
        let (ovs, ovn) =
            (dump(Ovs::LAYOUT), dump(if is_northbound { Northbound::LAYOUT } else { Southbound::LAYOUT }));
        let view = if is_northbound { Ovn::Northbound(ovn.view()) } else { Ovn::Southbound(ovn.view()) };
        let observed = from_value(file["node"]["observed"].clone()).unwrap();
        Self { snapshot: Snapshot::new(ovs.view(), view), file, settings, ovs, ovn, observed }
    }

    pub fn pass(&self) -> Pass {
        Pass::offline(self.snapshot.clone(), &self.settings, self.observed.clone())
    }
}

/// Prints the pass in each form for a terminal, and explains `what`.
pub fn check(Pass { snapshot, desired, observed, plan }: &Pass, settings: &Settings, what: &[&str]) {
    check_plan(plan);
    [desired.to_text(), desired.to_frr(), desired.to_prefixes()].iter().for_each(|text| assert_inert(text));
    for object in desired.objects.objects() {
        if let HostObject::Statement(statement) = object {
            assert_reads_back(statement);
        }
    }
    let evidence = Evidence { snapshot, settings, desired, host: observed, plan: Some(plan), is_live: false };
    for explanation in what.iter().flat_map(|what| explain(what, evidence)) {
        assert_inert(&explanation.to_string());
    }
}

pub fn check_plan<O: Object>(plan: &Plan<O>) {
    assert_inert(&plan.to_text(Style::Plain));
    let dot = plan.to_dot();
    assert_inert(&dot);
    // Each label is one quoted string.
    assert_eq!(
        dot.replace("\\\\", "").replace("\\\"", "").matches('"').count(),
        2 * plan.actions.len(),
        "{dot}"
    );
}
