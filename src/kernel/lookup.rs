//! Asks the kernel what it would do with a packet, without sending one.

use std::net::{Ipv4Addr, UdpSocket};

/// Tells whether the kernel's route to the address is a blackhole.
///
/// Connecting a datagram socket only looks the route up, and fails with `EINVAL` for a blackhole. That spares us from
/// observing the main table, which may hold the whole fabric.
pub fn is_blackholed(address: Ipv4Addr) -> bool {
    const DISCARD_PORT: u16 = 9;
    let Ok(socket) = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)) else { return false };
    socket.connect((address, DISCARD_PORT)).is_err_and(|it| it.raw_os_error() == Some(nix::libc::EINVAL))
}
