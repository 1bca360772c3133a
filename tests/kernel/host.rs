//! A private host for one test: the test runs again in user, network and mount namespaces of its own.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::sync::Arc;

use ovn_reconciler::kernel::Kernel;
use reconcilers::bgp::SCOPE;
use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::HostObject;
use testkit::namespace::enter_namespaces;
use testkit::process::sh;
use testkit::wait::{was_woken, when_woken};
use tokio::sync::Notify;

pub const DEVICE: IfName = IfName::literal("eth0");

/// Runs a test on a host that has the veth pair `eth0` and `peer0`, both up, and no `rt_tables`.
pub fn on_private_host(test: impl AsyncFnOnce(Host)) {
    if !enter_namespaces() {
        return;
    }
    sh("command -v ip || { echo install iproute2 >&2; exit 1; }
        mount -t tmpfs none /etc; mount -t tmpfs none /usr/share
        [ ! -d /usr/lib/iproute2 ] || mount -t tmpfs none /usr/lib/iproute2
        ip link set lo up; ip link add eth0 type veth peer name peer0
        for device in eth0 peer0; do ip link set $device addrgenmode none; ip link set $device up; done");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { test(Host::connect().await).await });
}

pub fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub struct Host {
    pub kernel: Kernel,
    wake: Arc<Notify>,
}

impl Host {
    pub async fn connect() -> Self {
        let wake = Arc::new(Notify::new());
        Self { kernel: Kernel::connect(SCOPE, wake.clone()).await.unwrap(), wake }
    }

    /// Returns the text of each observed object that begins with `start`.
    pub fn seen(&self, start: &str) -> Vec<String> {
        let observed = self.kernel.observed();
        assert_eq!(observed.unreadable, []);
        observed.objects.iter().map(HostObject::to_string).filter(|text| text.starts_with(start)).collect()
    }

    /// Looks only when woken.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        when_woken(&self.wake, || condition().then_some(()), || format!("{:#?}", self.seen(""))).await;
    }

    pub async fn until_seen(&self, start: &str, expected: &[&str]) {
        self.until(|| self.seen(start) == expected).await;
    }

    /// Gives a device an address that is usable at once, and waits until it is seen. The kernel announces such an
    /// IPv6 address from a work queue, so the notification can come long after `ip` has ended.
    pub async fn give_address(&self, address: &str, device: &str) {
        let nodad = if address.contains(':') { "nodad" } else { "" };
        sh(&format!("ip address add {address} dev {device} {nodad}"));
        let text = format!("address {address} dev {device}");
        self.until_seen(&text, &[&text]).await;
    }

    /// Returns true if there was a wake-up since the last call, counting all notifications sent so far.
    pub async fn was_woken(&self) -> bool {
        self.kernel.apply(&[]).await;
        was_woken(&self.wake)
    }

    pub async fn attempt(&self, change: Change<HostObject>) -> Result<(), String> {
        self.kernel.apply(&[&change]).await.remove(0)
    }

    pub async fn add(&self, object: impl Into<HostObject>) -> Result<(), String> {
        self.attempt(Change::Add(object.into())).await
    }

    pub async fn remove(&self, object: impl Into<HostObject>) -> Result<(), String> {
        self.attempt(Change::Remove(object.into())).await
    }

    pub async fn update<T: Into<HostObject>>(&self, from: T, to: T) -> Result<(), String> {
        self.attempt(Change::Update { from: from.into(), to: to.into() }).await
    }

    pub async fn assert_agrees_with_a_fresh_dump(&self) {
        assert_eq!(self.seen(""), Self::connect().await.seen(""));
    }
}
