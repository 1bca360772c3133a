//! Clouds with load balancers, from the replaced provider's recordings, and the rules for their plans.

use std::sync::LazyLock;

use reconcilers::db::Dump;
use reconcilers::lb::{Backend, Inputs, Northbound, Planner, Southbound, batch, explain, transaction};
use serde_json::Value;
use testkit::lb::{World, plan_one};

use super::assert_inert;
use super::nodes::check_plan;

pub struct Cloud {
    pub nb: Dump,
    pub sb: Dump,
    pub inputs: Inputs,
}

pub fn all() -> &'static [Cloud] {
    static ALL: LazyLock<[Cloud; 2]> = LazyLock::new(|| {
        [
            include_str!("../../../../fixtures/lb/dual-stack-with-a-monitor.jsonl"),
            include_str!("../../../../fixtures/lb/monitor-after-the-floating-ip.jsonl"),
        ]
        .map(with_a_monitor)
    });
    &*ALL
}

/// Replays a recording up to the step that makes a health monitor.
fn with_a_monitor(recording: &str) -> Cloud {
    let mut world = World::default();
    for step in recording.lines().map(|line| line.parse::<Value>().unwrap()) {
        world.patch(&step["pending"]);
        world.patch(&step["after"]);
        if world.rows("healthmonitors").next().is_some() {
            break;
        }
    }
    Cloud { nb: world.dump::<Northbound>(), sb: world.dump::<Southbound>(), inputs: world.inputs() }
}

/// Plans each load balancer, and prints it in each form for a terminal.
pub fn check(inputs: &Inputs) {
    assert_inert(&Planner::of_all(inputs).to_text());
    for id in inputs.balancers() {
        let plan = plan_one(inputs, id);
        check_plan(&plan);
        transaction(inputs, id, &batch(&plan, Backend::Northbound));
        assert_inert(&explain(inputs, id).to_string());
    }
}
