//! The netlink sockets. The kernel handles a request inside the call that sends it, so only notifications
//! have to be waited for.

use std::io;

use anyhow::{Context, Result, ensure};
use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP_INTR, NLMSG_DONE, NLMSG_ERROR};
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

/// Receives one datagram into `buffer`, and returns its messages.
pub fn receive<'a>(
    socket: &Socket,
    buffer: &'a mut Vec<u8>,
) -> io::Result<impl Iterator<Item = Result<Message<'a>>> + use<'a>> {
    buffer.clear();
    buffer.reserve_exact(MAX_DATAGRAM_BYTES);
    while let Err(error) = socket.recv(buffer, 0) {
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(wire::messages(buffer))
}

/// This error says that a dump may have missed entries.
#[derive(Debug, thiserror::Error)]
#[error("its state keeps changing while it is being read")]
pub struct Interrupted;

pub struct Requester {
    socket: Socket,
    buffer: Vec<u8>,
    /// An exchange was abandoned, so replies to it may still be queued.
    unfinished: bool,
}

impl Requester {
    pub fn open() -> io::Result<Self> {
        Ok(Self { socket: open()?, buffer: Vec::new(), unfinished: false })
    }

    fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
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
        self.send(&wire::datagram(requests))?;
        while self.unfinished {
            for message in receive(&self.socket, &mut self.buffer)? {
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

    /// Sends the request for a dump, and returns what `decode` makes of its messages. It lets other tasks run between
    /// datagrams, since a full BGP feed takes seconds to pass.
    pub async fn dump<T>(
        &mut self,
        request: Vec<u8>,
        mut decode: impl FnMut(&Message) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        self.send(&request)?;
        let mut found = Vec::new();
        for datagrams in 1_u64.. {
            for message in receive(&self.socket, &mut self.buffer)? {
                let message = message?;
                ensure!(message.flags & NLM_F_DUMP_INTR == 0, Interrupted);
                if matches!(message.kind, NLMSG_DONE | NLMSG_ERROR) {
                    self.unfinished = false;
                    // A table or an address family that does not exist is empty.
                    let absent = [libc::ENOENT, libc::EAFNOSUPPORT];
                    let refusal = message.refusal().filter(|refusal| !absent.contains(&refusal.code));
                    return refusal.map_or(Ok(found), |refusal| Err(refusal.into()));
                }
                found.extend(decode(&message)?);
            }
            if datagrams % 8 == 0 {
                tokio::task::yield_now().await;
            }
        }
        Ok(found)
    }
}
