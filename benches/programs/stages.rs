//! Times each stage of an uncached pass, and prints the samples as JSON.
//!
//! Usage: `stages sb|nb OVN_DATABASE OVS_DATABASE`.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ovn_reconciler::ovsdb::read_file;
use reconcilers::bgp;
use reconcilers::db::Replica;
use reconcilers::settings::{Driver, Settings};
use reconcilers::snapshot::{Northbound, Ovn, Ovs, Snapshot, Southbound};

const RUNS: usize = 5;

#[derive(Default)]
struct Samples(BTreeMap<&'static str, Vec<f64>>);

impl Samples {
    /// The first run warms the caches, and gives the result.
    fn time<T>(&mut self, stage: &'static str, work: impl Fn() -> T) -> T {
        let result = work();
        for _ in 0..RUNS {
            let start = Instant::now();
            let _dropped_later = black_box(work());
            self.0.entry(stage).or_default().push(start.elapsed().as_secs_f64());
        }
        result
    }
}

fn main() -> Result<()> {
    let arguments: Result<[String; 3], _> = std::env::args().skip(1).collect::<Vec<_>>().try_into();
    let [driver, ovn, ovs] = arguments.ok().context("usage: stages sb|nb OVN_DATABASE OVS_DATABASE")?;
    let driver = if driver == "nb" { Driver::Northbound } else { Driver::Southbound };
    let settings = Settings { driver, router_id: Some(Ipv4Addr::new(192, 0, 2, 1)), ..Settings::default() };
    let mut samples = Samples::default();

    let ovn = samples.time("parse", || match driver {
        Driver::Northbound => read_file(&ovn, Northbound::LAYOUT).map(|dump| Ovn::Northbound(dump.view())),
        _ => read_file(&ovn, Southbound::LAYOUT).map(|dump| Ovn::Southbound(dump.view())),
    })?;
    let snapshot = Snapshot::new(read_file(ovs, Ovs::LAYOUT)?.view(), ovn);
    let mut host = bgp::prepared_host(&snapshot, &settings);
    let desired = samples.time("desire", || bgp::desire(&snapshot, &settings, &host));
    // On a blank host, the work is in ordering the actions. On a converged one, it is all in comparing.
    let plan = samples.time("order", || bgp::plan(&snapshot, &settings, &desired, &host));
    ensure!(plan.actions.len() > desired.addresses.len(), "the first plan does too little");
    plan.actions.iter().for_each(|action| host.objects.record(&action.change));
    let plan = samples.time("diff", || bgp::plan(&snapshot, &settings, &desired, &host));
    ensure!(plan.is_converged(), "the second plan is not empty");

    println!("{}", serde_json::to_string(&samples.0)?);
    Ok(())
}
