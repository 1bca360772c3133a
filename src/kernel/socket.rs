//! The netlink sockets. The kernel handles a request inside the call that sends it, so only notifications
//! have to be waited for.

use std::io;

use anyhow::{Context, Result, ensure};
use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{Socket, SocketAddr};
use socket2::{SockFilter, SockRef};

use super::dependents::AUTOMATIC_PROTOCOLS;
use super::kinds::route::UNOBSERVED_TABLES;
use super::wire::{self, Message, Refusal, Request};

/// The kernel fills a datagram up to 32 KiB, unless a single message is larger.
const MAX_DATAGRAM_BYTES: usize = 256 << 10;
/// The queue of notifications may grow to this size. The memory is not allocated in advance.
const MAX_QUEUE_BYTES: usize = 32 << 20;

const GROUPS: [u32; 10] = [
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_NEIGH,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_IPV4_RULE,
    libc::RTNLGRP_IPV6_RULE,
    libc::RTNLGRP_IPV4_NETCONF,
    libc::RTNLGRP_IPV6_NETCONF,
];

fn open() -> io::Result<Socket> {
    let mut socket = Socket::new(NETLINK_ROUTE)?;
    socket.bind_auto()?;
    socket.connect(&SocketAddr::new(0, 0))?;
    socket.set_cap_ack(true)?;
    socket.set_ext_ack(true)?;
    // Before Linux 4.20 the kernel does not filter dumps. The readers do so too.
    socket.set_netlink_get_strict_chk(true).ok();
    Ok(socket)
}

pub fn subscribe() -> io::Result<Socket> {
    let socket = open()?;
    socket.set_non_blocking(true)?;
    // Only a privileged process may go beyond net.core.rmem_max.
    setsockopt(&socket, sockopt::RcvBufForce, &MAX_QUEUE_BYTES)
        .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &MAX_QUEUE_BYTES))?;
    SockRef::from(&socket).attach_filter(&without_bgp_feeds())?;
    GROUPS.into_iter().try_for_each(|group| socket.add_membership(group))?;
    // Before Linux 5.3 there are no nexthop objects.
    socket.add_membership(libc::RTNLGRP_NEXTHOP).ok();
    Ok(socket)
}

/// Has the kernel drop the notifications of routing daemons' routes in these tables, so that a BGP feed neither
/// wakes us nor fills the queue.
fn without_bgp_feeds() -> Vec<SockFilter> {
    let load = |size, offset| SockFilter::new((libc::BPF_LD | size | libc::BPF_ABS) as u16, 0, 0, offset);
    let jump = |test, value, yes, no| SockFilter::new((libc::BPF_JMP | test) as u16, yes, no, value);
    let keep = |bytes| SockFilter::new(libc::BPF_RET as u16, 0, 0, bytes);
    let mut filter = vec![
        // nlmsg_type, which the filter reads as big-endian.
        load(libc::BPF_H, 4),
        jump(libc::BPF_JEQ, libc::RTM_NEWROUTE.to_be().into(), 1, 0),
        jump(libc::BPF_JEQ, libc::RTM_DELROUTE.to_be().into(), 0, 2),
        // rtm_table, which is 252 for any table above 255.
        load(libc::BPF_B, wire::HEADER_LENGTH as u32 + 4),
        jump(libc::BPF_JGE, *UNOBSERVED_TABLES.start(), 1, 0),
        keep(u32::MAX),
        // rtm_protocol.
        load(libc::BPF_B, wire::HEADER_LENGTH as u32 + 5),
    ];
    for range in AUTOMATIC_PROTOCOLS {
        let (first, last) = range.into_inner();
        filter.extend([
            jump(libc::BPF_JGE, first.into(), 0, 2),
            jump(libc::BPF_JGT, last.into(), 1, 0),
            keep(0),
        ]);
    }
    filter.push(keep(u32::MAX));
    filter
}

/// A buffer for one datagram.
pub struct ReceiveBuffer(Vec<u8>);

impl ReceiveBuffer {
    pub fn new() -> Self {
        Self(Vec::with_capacity(MAX_DATAGRAM_BYTES))
    }

    pub fn receive(&mut self, socket: &Socket) -> io::Result<impl Iterator<Item = Result<Message<'_>>>> {
        self.0.clear();
        while let Err(error) = socket.recv(&mut self.0, 0) {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(wire::messages(&self.0))
    }
}

/// This error says that a dump may have missed entries.
#[derive(Debug, thiserror::Error)]
#[error("its state keeps changing while it is being read")]
pub struct Interrupted;

pub struct Requester {
    socket: Socket,
    buffer: ReceiveBuffer,
    /// An exchange was abandoned, so replies to it may still be queued.
    unfinished: bool,
}

impl Requester {
    pub fn open() -> io::Result<Self> {
        Ok(Self { socket: open()?, buffer: ReceiveBuffer::new(), unfinished: false })
    }

    fn send(&mut self, requests: impl IntoIterator<Item = Request>) -> io::Result<()> {
        let mut datagram = Vec::new();
        (0..).zip(requests).for_each(|(sequence, request)| request.append_to(&mut datagram, sequence));
        self.send_datagram(&datagram)
    }

    fn send_datagram(&mut self, datagram: &[u8]) -> io::Result<()> {
        if std::mem::replace(&mut self.unfinished, true) {
            self.socket = open()?;
        }
        self.socket.send(datagram, 0).map(drop)
    }

    /// Sends the requests in one datagram, and returns what became of each.
    pub fn execute(&mut self, mut requests: Vec<Request>) -> Result<Vec<Option<Refusal>>> {
        let mut outcomes: Vec<_> = requests.iter().map(|_| None).collect();
        // Errors are reported unasked and in order, so one acknowledgement covers the lot.
        let Some(last) = requests.last_mut() else { return Ok(outcomes) };
        last.flags |= NLM_F_ACK;
        self.send(requests)?;
        while self.unfinished {
            for message in self.buffer.receive(&self.socket)? {
                let message = message?;
                let at = message.sequence as usize;
                if message.kind == NLMSG_ERROR {
                    *outcomes.get_mut(at).context("the kernel answered an unknown request")? =
                        message.refusal();
                    self.unfinished = at + 1 < outcomes.len();
                }
            }
        }
        Ok(outcomes)
    }

    /// Asks for a dump, and calls `each` for its messages. It lets other tasks run between datagrams, since a full
    /// BGP feed takes seconds to pass.
    pub async fn dump(
        &mut self,
        request: RouteNetlinkMessage,
        each: impl FnMut(&Message) -> Result<()>,
    ) -> Result<()> {
        self.send([Request::new(request, NLM_F_DUMP)])?;
        self.receive_dump(each).await
    }

    /// Does as [`Self::dump`] for a type of request that rtnetlink lacks and whose header has eight bytes.
    pub async fn dump_all(&mut self, kind: u16, each: impl FnMut(&Message) -> Result<()>) -> Result<()> {
        let mut datagram = [0; wire::HEADER_LENGTH + 8];
        let length = datagram.len() as u32;
        let mut header = NetlinkBuffer::new(&mut datagram);
        header.set_length(length);
        header.set_message_type(kind);
        header.set_flags(NLM_F_REQUEST | NLM_F_DUMP);
        self.send_datagram(&datagram)?;
        self.receive_dump(each).await
    }

    async fn receive_dump(&mut self, mut each: impl FnMut(&Message) -> Result<()>) -> Result<()> {
        for datagrams in 1_u64.. {
            for message in self.buffer.receive(&self.socket)? {
                let message = message?;
                ensure!(message.flags & NLM_F_DUMP_INTR == 0, Interrupted);
                if matches!(message.kind, NLMSG_DONE | NLMSG_ERROR) {
                    self.unfinished = false;
                    // A table or an address family that does not exist is empty.
                    let absent = [libc::ENOENT, libc::EAFNOSUPPORT];
                    let refusal = message.refusal().filter(|refusal| !absent.contains(&refusal.code));
                    return refusal.map_or(Ok(()), |refusal| Err(refusal.into()));
                }
                each(&message)?;
            }
            if datagrams % 8 == 0 {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }
}
