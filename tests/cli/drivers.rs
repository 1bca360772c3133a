//! The two drivers agree on random clouds whose Southbound database a real northd has written.

use std::collections::BTreeSet;

use fastrand::Rng;
use ovn_reconciler::ovsdb::read_file;
use reconcilers::bgp::{self, Desired};
use reconcilers::db::{Dump, Replica};
use reconcilers::settings::{Driver, Settings, Tenants};
use reconcilers::snapshot::{Northbound, Southbound};
use testkit::cloud::Cloud;
use testkit::northd::Central;

fn desire(cloud: &Cloud, driver: Driver, rows: &Dump, tenants: &Tenants) -> Desired {
    let snapshot = cloud.snapshot_of(driver, rows);
    let settings = Settings { driver, tenants: tenants.clone(), ..Settings::default() };
    bgp::desire(&snapshot, &settings, &bgp::prepared_host(&snapshot, &settings))
}

#[test]
fn the_southbound_and_northbound_drivers_announce_the_same_addresses() {
    let mut roles = BTreeSet::new();
    for seed in 0..std::env::var("SEEDS").map_or(20, |count| count.parse().unwrap()) {
        let rng = &mut Rng::with_seed(seed);
        let cloud = Cloud::random(rng, true);
        let central = Central::serving(&cloud);
        let sb_rows = read_file(central.sb.file(), Southbound::LAYOUT).unwrap();
        let nb_rows = read_file(central.nb.file(), Northbound::LAYOUT).unwrap();
        for _ in 0..8 {
            // Only the Northbound driver has the SNAT filter.
            let tenants = Tenants { require_snat_disabled: false, ..Cloud::random_tenants(rng) };
            let sb = desire(&cloud, Driver::Southbound, &sb_rows, &tenants);
            let nb = desire(&cloud, Driver::Northbound, &nb_rows, &tenants);
            assert_eq!(cloud.disagreements(&sb, &nb, &tenants), [""; 0], "seed {seed}, {tenants:?}");
            roles.extend(
                nb.announced().map(|prefix| sb.addresses.get(&prefix)).filter_map(|it| Some(it?.origin.role)),
            );

            // The other tests rest on modelled rows, which must mean what the real ones do.
            let modelled = desire(&cloud, Driver::Southbound, &cloud.southbound(), &tenants);
            assert_eq!(modelled.objects, sb.objects, "seed {seed}, {tenants:?}");
            let modelled = desire(&cloud, Driver::Northbound, &cloud.northbound(), &tenants);
            assert_eq!(modelled.objects, nb.objects, "seed {seed}, {tenants:?}");
        }
    }
    assert_eq!(roles.len(), 10, "the clouds had only {roles:?}");
}
