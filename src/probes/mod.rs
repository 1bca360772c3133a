//! Finds out whether ovs-vswitchd, ovn-controller, zebra and bgpd are alive, and whether OVN's flows are there.
//!
//! A program that hangs closes no connection and sends no update, so each is asked a trivial question every few
//! seconds. The probes write nothing, and run on a thread of their own. They wake the node's loop only when what
//! they find has changed.

mod controller;
mod sign;
mod targets;

pub use targets::{Switch, Targets};

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use reconcilers::state::{Pulse, Vitals};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use self::controller::ControllerProbe;
use self::sign::Sign;
use crate::ovsdb::run_dir::DATABASE_SOCKET;
use crate::{frr, openflow};

/// The pause between two questions to one program. With the 10 seconds that it has to answer, a hang shows in 12.
const INTERVAL: Duration = Duration::from_secs(2);

/// A handle on the probes' thread, which ends with it.
pub struct Probes {
    targets: watch::Sender<Option<Targets>>,
    wake: watch::Sender<Arc<Notify>>,
    vitals: watch::Receiver<Vitals>,
}

impl Probes {
    /// Starts the thread, which waits for [`Self::aim`]. `wake` is notified when [`Self::vitals`] changes.
    pub fn spawn(wake: Arc<Notify>) -> io::Result<Self> {
        let ((targets, aimed), (wake, woken)) = (watch::channel(None), watch::channel(wake));
        let (found, vitals) = watch::channel(Vitals::default());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let rounds = Rounds { targets: aimed, found, wake: woken };
        let work = async move || {
            tokio::select! {
                () = rounds.found.closed() => {}
                never = rounds.repeat(SwitchProbe::default()) => match never {},
                never = rounds.repeat(ControllerProbe::patient()) => match never {},
                never = rounds.repeat(FrrProbe::zebra()) => match never {},
                never = rounds.repeat(FrrProbe::bgpd()) => match never {},
            }
        };
        std::thread::Builder::new().name("probes".into()).spawn(move || runtime.block_on(work()))?;
        Ok(Self { targets, wake, vitals })
    }

    pub fn aim(&self, targets: Targets) {
        let targets = Some(targets);
        if *self.targets.borrow() != targets {
            self.targets.send_replace(targets);
        }
    }

    /// Has later changes notify another loop.
    pub fn redirect(&self, wake: Arc<Notify>) {
        self.wake.send_replace(wake);
    }

    pub fn vitals(&self) -> Vitals {
        *self.vitals.borrow()
    }
}

/// Asks each program once.
pub async fn once(targets: &Targets) -> Vitals {
    let mut probes =
        (SwitchProbe::default(), ControllerProbe::default(), FrrProbe::zebra(), FrrProbe::bgpd());
    let ((vswitchd, has_ovn_flows), controller, zebra, bgpd) = tokio::join!(
        probes.0.look(targets),
        probes.1.look(targets),
        probes.2.look(targets),
        probes.3.look(targets)
    );
    Vitals { vswitchd, has_ovn_flows, controller, zebra, bgpd }
}

trait Probe {
    type Finding;

    async fn look(&mut self, targets: &Targets) -> Self::Finding;

    fn note(&self, finding: Self::Finding, vitals: &mut Vitals);
}

struct Rounds {
    targets: watch::Receiver<Option<Targets>>,
    found: watch::Sender<Vitals>,
    wake: watch::Receiver<Arc<Notify>>,
}

impl Rounds {
    /// Runs one probe for ever. Each has its own rounds, so that a program that hangs delays no news of another.
    async fn repeat(&self, mut probe: impl Probe) -> Infallible {
        let mut aimed = self.targets.clone();
        loop {
            let targets = aimed.borrow_and_update().clone();
            if let Some(targets) = targets {
                let (finding, before) = (probe.look(&targets).await, *self.found.borrow());
                self.found.send_modify(|vitals| probe.note(finding, vitals));
                if *self.found.borrow() != before {
                    self.wake.borrow().notify_one();
                }
            }
            if let Ok(Err(_)) = timeout(INTERVAL, aimed.changed()).await {
                return std::future::pending().await;
            }
        }
    }
}

#[derive(Default)]
struct SwitchProbe {
    was_seen: bool,
}

impl Probe for SwitchProbe {
    type Finding = (Option<Pulse>, Option<bool>);

    /// Asks the integration bridge. If that has no socket, another bridge shows whether ovs-vswitchd is to blame.
    async fn look(&mut self, targets: &Targets) -> Self::Finding {
        let Some(Switch { dir, integration, others, .. }) = &targets.switch else { return (None, None) };
        let is_in_sight = self.was_seen || dir.join(DATABASE_SOCKET).exists();
        let (mut pulse, mut has_flows) = (None, None);
        for bridge in integration.iter().chain(others) {
            let socket = dir.join(format!("{bridge}.mgmt"));
            let sign = Sign::of(async || openflow::tables_in_use(&socket).await).await;
            pulse = sign.pulse(is_in_sight);
            if Some(bridge) == integration.as_ref() {
                has_flows = match &sign {
                    Sign::Answer(tables) => tables.as_ref().map(|tables| matches!(tables[..], [0, _, ..])),
                    _ => (pulse == Some(Pulse::Stopped)).then_some(false),
                };
            }
            if !matches!(sign, Sign::Absent | Sign::Refused) {
                break;
            }
        }
        self.was_seen |= pulse.is_some();
        (pulse, has_flows)
    }

    fn note(&self, finding: Self::Finding, vitals: &mut Vitals) {
        (vitals.vswitchd, vitals.has_ovn_flows) = finding;
    }
}

struct FrrProbe {
    socket: &'static str,
    field: fn(&mut Vitals) -> &mut Option<Pulse>,
    was_seen: bool,
}

impl FrrProbe {
    fn zebra() -> Self {
        Self { socket: "zebra.vty", field: |vitals| &mut vitals.zebra, was_seen: false }
    }

    fn bgpd() -> Self {
        // The daemon cannot work without this socket, so it is never merely out of sight.
        Self { socket: "bgpd.vty", field: |vitals| &mut vitals.bgpd, was_seen: true }
    }
}

impl Probe for FrrProbe {
    type Finding = Option<Pulse>;

    async fn look(&mut self, targets: &Targets) -> Self::Finding {
        let socket = targets.frr_dir.join(self.socket);
        let pulse = Sign::of(async || frr::ping(&socket).await).await.pulse(self.was_seen);
        self.was_seen |= pulse.is_some();
        pulse
    }

    fn note(&self, finding: Self::Finding, vitals: &mut Vitals) {
        *(self.field)(vitals) = finding;
    }
}
