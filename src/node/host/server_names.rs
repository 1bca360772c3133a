//! Resolves the database servers that are given by name, so that no tenant's range can cover them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use reconcilers::snapshot::Ovs;
use reconcilers::state::Observed;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::config::Config;

/// An answer is used for this long before the name is looked up again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

/// With systemd-resolved, the first names only its local stub, and the second the real servers.
const RESOLVER_FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];

#[derive(Clone, Default, PartialEq)]
struct Answers {
    /// A name keeps its last addresses while it cannot be resolved.
    addresses: BTreeMap<String, BTreeSet<IpAddr>>,
    dns_servers: BTreeSet<IpAddr>,
}

pub(super) struct ServerNames {
    configured: BTreeSet<String>,
    names: watch::Sender<BTreeSet<String>>,
    answers: watch::Receiver<Answers>,
    _resolver: JoinSet<()>,
}

impl ServerNames {
    /// Starts the look-ups, which end when this is dropped. `wake` is notified when an answer changes.
    pub fn spawn(config: &Config, wake: Arc<Notify>) -> Self {
        let (names, wanted) = watch::channel(BTreeSet::new());
        let (publish, answers) = watch::channel(Answers::default());
        let _resolver = JoinSet::from_iter([resolve(wanted, publish, wake)]);
        Self { configured: only_names(config.database_hosts()).collect(), names, answers, _resolver }
    }

    /// Adds the latest answers to `observed`, and follows the names that Open vSwitch has now.
    pub fn observe(&self, ovs: &Ovs, observed: &mut Observed) {
        self.follow(ovs);
        let answers = self.answers.borrow();
        observed.ovn_servers = answers.addresses.values().flatten().copied().collect();
        observed.dns_servers.clone_from(&answers.dns_servers);
    }

    /// Waits until each name has been looked up once.
    pub async fn first_answers(&mut self, ovs: &Ovs) {
        let names = self.follow(ovs);
        drop(self.answers.wait_for(|answers| answers.addresses.keys().eq(&names)).await);
    }

    fn follow(&self, ovs: &Ovs) -> BTreeSet<String> {
        let names: BTreeSet<_> = only_names(ovs.ovn_hosts()).chain(self.configured.clone()).collect();
        if *self.names.borrow() != names {
            self.names.send_replace(names.clone());
        }
        names
    }
}

fn only_names<'a>(hosts: impl Iterator<Item = &'a str>) -> impl Iterator<Item = String> {
    hosts.filter(|host| !host.contains(':') && host.parse::<IpAddr>().is_err()).map(str::to_owned)
}

async fn resolve(
    mut wanted: watch::Receiver<BTreeSet<String>>,
    publish: watch::Sender<Answers>,
    wake: Arc<Notify>,
) {
    let tell = |answers: &Answers| {
        if publish.send_replace(answers.clone()) != *answers {
            wake.notify_one();
        }
    };
    let mut answers = Answers::default();
    loop {
        let names = wanted.borrow_and_update().clone();
        // These come first, because a rule over a DNS server keeps the look-ups from ending.
        answers.dns_servers = if names.is_empty() { BTreeSet::new() } else { dns_servers() };
        tell(&answers);
        let mut old = std::mem::take(&mut answers.addresses);
        for (name, found) in names.iter().zip(join_all(names.iter().map(|name| look_up(name))).await) {
            answers.addresses.insert(name.clone(), found.or(old.remove(name)).unwrap_or_default());
        }
        tell(&answers);
        let refresh = if names.is_empty() { Duration::MAX } else { REFRESH_INTERVAL };
        if let Ok(Err(_closed)) = timeout(refresh, wanted.changed()).await {
            return;
        }
    }
}

async fn look_up(name: &str) -> Option<BTreeSet<IpAddr>> {
    Some(tokio::net::lookup_host((name, 0)).await.ok()?.map(|socket| socket.ip()).collect())
}

fn dns_servers() -> BTreeSet<IpAddr> {
    let texts: Vec<_> = RESOLVER_FILES.iter().flat_map(std::fs::read_to_string).collect();
    let server = |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
    texts.iter().flat_map(|text| text.lines()).filter_map(server).collect()
}
