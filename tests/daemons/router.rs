//! A bgpd with the backend that follows it, and the statements that the tests of `Frr` share.

use std::sync::Arc;
use std::time::Duration;

use ovn_reconciler::frr::{BgpdQuery, Frr, FrrDaemon, RunningConfig};
use reconcilers::bgp::SCOPE;
use reconcilers::net::{Asn, Family, IfName};
use reconcilers::plan::Change;
use reconcilers::state::{Instance, RedistributeOptions, RouteSource, Statement};
use tempfile::TempDir;
use testkit::frr::{self, Netns};
use testkit::process::Process;
use tokio::sync::Notify;

use crate::support::{assert_all_ok, failed, known};

pub const VRF: IfName = IfName::literal("bgp-vrf");
pub const DEFAULT: Instance = Instance { asn: Asn(65546), vrf: None };
pub const OURS: Instance = Instance { vrf: Some(VRF), ..DEFAULT };
pub const OPERATOR: &str = "router bgp 65546; bgp router-id 192.0.2.1";

pub struct Router {
    pub bgpd: Option<Process>,
    pub frr: Frr,
    pub wake: Arc<Notify>,
    pub dir: TempDir,
}

impl Router {
    pub async fn show(&self, command: &str) -> Result<serde_json::Value, String> {
        BgpdQuery::open(self.dir.path()).await?.show(command).await
    }

    /// Starts the backend without any daemon. Its poll is so rare that no test can rest on it.
    pub fn stopped() -> Self {
        let (dir, wake) = (TempDir::new().unwrap(), Arc::new(Notify::new()));
        let frr = Frr::spawn(FrrDaemon::Bgpd, dir.path(), Duration::from_secs(3600), SCOPE, wake.clone());
        Self { bgpd: None, frr, wake, dir }
    }

    pub async fn start(configuration: &str) -> Self {
        let mut router = Self::stopped();
        router.bgpd = Some(router.launch("bgpd"));
        router.configure(configuration);
        router.sees(|running| !running.statements.is_empty()).await;
        // That reading may be of half the commands. This one is not.
        router.each(Change::Add, &[]).await;
        router
    }

    pub fn launch(&self, daemon: &str) -> Process {
        frr::start(daemon, self.dir.path(), Netns::New, &[])
    }

    pub fn vtysh(&self, commands: &str) -> String {
        frr::vtysh(self.dir.path(), commands)
    }

    pub fn configure(&self, commands: &str) {
        frr::configure(self.dir.path(), commands);
    }

    /// Returns the lines of the `router bgp` blocks.
    pub fn shown(&self) -> Vec<String> {
        let text = self.vtysh("show running-config");
        let lines = text.lines().map(str::trim).skip_while(|line| !line.starts_with("router bgp"));
        lines.filter(|line| !matches!(*line, "" | "!" | "exit" | "end")).map(str::to_owned).collect()
    }

    pub async fn sees(&self, holds: impl Fn(&RunningConfig) -> bool) -> Arc<RunningConfig> {
        known(&self.wake, || self.frr.reading(), |running| holds(running)).await
    }

    pub async fn fails(&self, cause: &str) -> String {
        failed(&self.wake, || self.frr.reading(), cause).await
    }

    pub async fn each(&self, change: fn(Statement) -> Change<Statement>, statements: &[Statement]) {
        assert_all_ok(
            self.frr.apply(statements.iter().cloned().map(change).collect()).await,
            statements.len(),
        );
    }

    pub fn statements(&self) -> Vec<Statement> {
        match self.frr.reading() {
            Ok(running) => running.statements.clone(),
            other => panic!("{other:?}"),
        }
    }
}

pub fn router_id(instance: Instance, id: &str) -> Statement {
    Statement::RouterId { instance, id: id.parse().unwrap() }
}

pub fn redistribute(family: Family, source: RouteSource, customised: bool) -> Statement {
    let route_map = customised.then(|| "only".into());
    let options = RedistributeOptions { customised, route_map, ..Default::default() };
    Statement::Redistribute { instance: OURS, family, source, options }
}

/// Returns a statement of each kind, in the order in which they can be added.
pub fn leak() -> Vec<Statement> {
    vec![
        Statement::Router { instance: OURS },
        router_id(OURS, "192.0.2.1"),
        redistribute(Family::Ipv4, RouteSource::Connected, false),
        redistribute(Family::Ipv6, RouteSource::Kernel, false),
        Statement::ImportVrf { instance: DEFAULT, family: Family::Ipv4, vrf: VRF },
        Statement::ImportVrf { instance: DEFAULT, family: Family::Ipv6, vrf: VRF },
    ]
}
