//! One OpenFlow connection to a bridge.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::{Flow, Scope};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::message::{self, ALL_TABLES, Frame, Incoming, Message};
use super::tables::next_frame;
use crate::backend_task::{self, BackendTask, DaemonConnection, Outcomes, with_timeout};

/// This many changes are sent before waiting. The switch stops reading when 100 of its answers are unread.
const BATCH_SIZE: usize = 32;
/// Open vSwitch 2.17 has no flow monitor in OpenFlow 1.3, so its flows are read this often.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// This is room for over a million flows. A provider bridge has a few for each network.
const MAX_DUMP_BYTES: usize = 128 << 20;
/// This is far more than the requests between two barriers.
const MAX_REFUSALS: usize = 1024;

/// A task that stays connected to one bridge. It reads every flow of table 0, and those of other tables that are in
/// scope, in the order of their keys. A removal takes only the flow with that very key and cookie, and succeeds if
/// there is none.
pub type Bridge = BackendTask<BridgeConnection>;

impl Bridge {
    /// Starts the task. `socket` is `NAME.mgmt` in Open vSwitch's run directory.
    pub fn spawn(name: IfName, socket: PathBuf, scope: Scope, wake: Arc<Notify>) -> Self {
        Self::start(BridgeEndpoint { name, socket, cookies: scope.flow_cookies }, wake)
    }
}

pub struct BridgeEndpoint {
    name: IfName,
    socket: PathBuf,
    cookies: Option<(u64, u64)>,
}

pub struct BridgeConnection {
    name: IfName,
    cookies: Option<(u64, u64)>,
    stream: UnixStream,
    inbox: Vec<u8>,
    /// These bytes have not been sent yet. They are kept here so that a cancelled wait cannot cut a message short.
    outbox: Vec<u8>,
    last_xid: u32,
    monitored: bool,
    /// The monitor has reported a change since the last reading began. Its report is not decoded: a provider bridge
    /// has few flows, and a dump cannot drift.
    changed: bool,
    /// The next reading waits until this time, so that flows which never stop changing take only a small share of
    /// the processor.
    next_read: Instant,
}

impl BridgeConnection {
    async fn next_frame(&mut self) -> io::Result<Frame> {
        next_frame(&mut self.stream, &mut self.inbox).await
    }

    /// Queues a message and returns its transaction id, which is never the 0 of unrequested messages.
    fn send(&mut self, message: &Message) -> u32 {
        self.last_xid = self.last_xid.checked_add(1).unwrap_or(1);
        self.outbox.extend(message.encode(self.last_xid));
        self.last_xid
    }

    /// Sends what is queued, takes the next message, and deals with it if it was not asked for.
    async fn receive(&mut self) -> io::Result<Frame> {
        while !self.outbox.is_empty() {
            let sent = self.stream.write(&self.outbox).await?;
            self.outbox.drain(..sent);
        }
        let frame = self.next_frame().await?;
        match frame.parse()? {
            Incoming::Echo(reply) => self.outbox.extend(reply.encode(frame.xid)),
            Incoming::Part { .. } | Incoming::Extension if frame.xid == 0 => self.changed = true,
            _ => {}
        }
        Ok(frame)
    }

    /// Waits until the switch has dealt with all that was sent, and returns what it refused.
    async fn await_barrier(&mut self) -> io::Result<Vec<(u32, String)>> {
        let barrier = self.send(&message::barrier());
        let mut refusals = Vec::new();
        with_timeout(async {
            loop {
                let frame = self.receive().await?;
                match frame.parse()? {
                    Incoming::Error(_) if refusals.len() == MAX_REFUSALS => {
                        return Err(io::Error::other(format!(
                            "it sent more than {MAX_REFUSALS} errors in a row: see ovs-vswitchd's log"
                        )));
                    }
                    Incoming::Error(why) => refusals.push((frame.xid, why)),
                    Incoming::BarrierDone if frame.xid == barrier => return Ok(refusals),
                    _ => {}
                }
            }
        })
        .await
    }

    async fn dump(&mut self, table: u8, cookie: u64, mask: u64) -> io::Result<Vec<Flow>> {
        let request = self.send(&message::dump(table, cookie, mask));
        let (mut flows, mut size) = (Vec::new(), 0);
        loop {
            let frame = self.receive().await?;
            match frame.parse()? {
                Incoming::Part { more, body } if frame.xid == request => {
                    size += body.len();
                    if size > MAX_DUMP_BYTES {
                        return Err(io::Error::other(format!(
                            "its list of flows is longer than {} MiB: check that {} is a provider bridge",
                            MAX_DUMP_BYTES >> 20,
                            self.name
                        )));
                    }
                    flows.extend(message::decode_flows(self.name, body)?);
                    if !more {
                        return Ok(flows);
                    }
                }
                Incoming::Error(why) if frame.xid == request => {
                    return Err(io::Error::other(format!("it refused to list the flows: {why}")));
                }
                _ => {}
            }
        }
    }
}

impl DaemonConnection for BridgeConnection {
    type Endpoint = BridgeEndpoint;
    type State = Arc<[Flow]>;
    type Object = Flow;

    async fn open(&BridgeEndpoint { name, ref socket, cookies }: &BridgeEndpoint) -> io::Result<Self> {
        let mut switch = Self {
            name,
            cookies,
            stream: with_timeout(UnixStream::connect(socket)).await?,
            inbox: Vec::new(),
            outbox: Vec::new(),
            last_xid: 0,
            monitored: true,
            changed: false,
            next_read: Instant::now(),
        };
        if !with_timeout(switch.next_frame()).await?.offers_our_version()? {
            return Err(io::Error::other(format!(
                "the bridge does not allow OpenFlow 1.3: run \"ovs-vsctl add Bridge {name} protocols OpenFlow13\""
            )));
        }
        switch.send(&message::hello());
        let monitor = switch.send(&message::monitor());
        for (xid, why) in switch.await_barrier().await? {
            if xid != monitor {
                return Err(io::Error::other(format!("it refused the connection: {why}")));
            }
            tracing::info!(bridge = %name, why, "no flow monitor: polling the flows instead");
            switch.monitored = false;
        }
        Ok(switch)
    }

    async fn read(&mut self) -> io::Result<Self::State> {
        self.changed = false;
        let began = Instant::now();
        let mut flows = with_timeout(self.dump(0, 0, 0)).await?;
        if let Some((cookie, mask)) = self.cookies {
            let marked = with_timeout(self.dump(ALL_TABLES, cookie, mask)).await?;
            flows.extend(marked.into_iter().filter(|flow| flow.key.table != 0));
        }
        flows.sort_by(|a, b| a.key.cmp(&b.key));
        self.next_read = Instant::now() + POLL_INTERVAL.min(began.elapsed() * 10);
        Ok(flows.into())
    }

    async fn write(&mut self, changes: &[Change<Flow>]) -> io::Result<Outcomes> {
        let mut outcomes = Vec::new();
        for window in changes.chunks(BATCH_SIZE) {
            let send = |change| message::flow_mod(change).map(|message| self.send(&message));
            let sent: Vec<_> = window.iter().map(send).collect();
            let refusals = self.await_barrier().await?;
            outcomes.extend(sent.into_iter().map(|sent| {
                let sent = sent?;
                let refusal = refusals.iter().find(|(xid, _)| *xid == sent);
                refusal.map_or(Ok(()), |(_, why)| Err(format!("ovs-vswitchd refused it: {why}")))
            }));
        }
        Ok(outcomes)
    }

    async fn wait_until_stale(&mut self) -> io::Result<()> {
        let poll = Instant::now() + POLL_INTERVAL;
        while !self.changed {
            if self.monitored {
                self.receive().await?;
            } else if timeout_at(poll, self.receive()).await.ok().transpose()?.is_none() {
                break;
            }
        }
        sleep_until(self.next_read).await;
        Ok(())
    }

    fn confirm(flows: &Self::State, change: &Change<Flow>) -> Result<(), String> {
        let flow = change.object();
        let found =
            flows.binary_search_by(|found| found.key.cmp(&flow.key)).ok().and_then(|at| flows.get(at));
        match found {
            Some(found) if change.is_removal() && found.cookie == flow.cookie => {
                Err("ovs-vswitchd accepted the removal, but still has the flow".to_owned())
            }
            _ if change.is_removal() || found == Some(flow) => Ok(()),
            _ => Err("ovs-vswitchd accepted the flow, but does not show it as written".to_owned()),
        }
    }

    fn describe_error(BridgeEndpoint { name, socket, .. }: &BridgeEndpoint, error: &io::Error) -> String {
        let advice = format!("check that ovs-vswitchd runs and has the bridge {name}");
        backend_task::describe_error("ovs-vswitchd", socket, error, &advice)
    }
}
