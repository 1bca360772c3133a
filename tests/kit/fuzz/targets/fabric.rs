//! Fuzzes the files of `overview --compare`, from their bytes to each form of the report.

use std::sync::LazyLock;
use std::time::Duration;

use ovn_reconciler::cli::fuzz;
use ovn_reconciler::ovsdb::read_file;
use reconcilers::bgp::OvnDatabase;
use reconcilers::bgp::overview::{Databases, Overview};
use reconcilers::settings::{Settings, TenantNetworks};
use testkit::fixtures::alpha;

use super::{Parser, assert_inert};

pub const TABLE: Parser = Parser {
    name: "a leaf's table",
    rounds: 100,
    seeds: || {
        let utf16 = format!("\u{feff}{LIST}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        vec![LEAF.replace("node-", "cmp-").into(), LIST.into(), utf16]
    },
    accepts: |input| {
        let mut settings = Settings::default();
        settings.tenants.expose = TenantNetworks::All;
        let reports = fuzz::compare(Overview::new(&CLOUD, &settings, Duration::ZERO), input);
        for report in reports.iter().flatten() {
            assert_inert(report);
            assert!(report.matches("<script").count() <= 1 || !report.starts_with("<!DOCTYPE"));
        }
        reports.is_ok()
    },
};

static CLOUD: LazyLock<Databases> = LazyLock::new(|| Databases {
    southbound: read_file(alpha("sb.db"), Databases::layout(OvnDatabase::Southbound, true)).unwrap(),
    northbound: None,
});

const LEAF: &str = include_str!("../../../../fixtures/fabric/leaf.json");
const LIST: &str = "leaf-1# show\r\n# a comment\r\n203.0.113.0/24\r\n203.0.113.14 ! unbound\r\n192.0.2.70/32\r\n3fff:1000::/32\r\n";
