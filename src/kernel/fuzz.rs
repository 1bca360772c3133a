//! Reads netlink messages and `rt_tables` from memory.
//!
//! The fuzz targets in `tests/kit/fuzz` call these functions, since the parsers are private to this folder.

use anyhow::Result;
use nix::libc::RTM_NEWLINK;
use reconcilers::net::IfName;
use reconcilers::plan::{Change, Plan};
use reconcilers::state::{HostObject, Link, LinkKind, Observed};

use super::view::KernelView;
use super::{kinds, rt_tables, wire};

/// Gives a datagram of notifications to an empty view, and returns true if it was well formed.
pub fn netlink(datagram: &[u8]) -> bool {
    update(&mut KernelView::default(), datagram).is_ok()
}

/// Returns true if the input, as an `rt_tables` file, names any table.
pub fn table_names(input: &[u8]) -> bool {
    !rt_tables::parse(&String::from_utf8_lossy(input)).is_empty()
}

fn update(view: &mut KernelView, datagram: &[u8]) -> Result<()> {
    for message in wire::messages(datagram) {
        let message = message?;
        message.refusal();
        view.update(&message)?;
    }
    view.take_parts_to_recheck();
    Ok(())
}

/// Returns a datagram in which a plan's objects appear and then go. A request to add an object has the
/// same form as the notification of it.
pub fn notifications(observed: &Observed, plan: Plan<HostObject>) -> Vec<u8> {
    let mut links: Vec<_> = observed.links().cloned().collect();
    links.push(Link { name: IfName::literal("lo"), ..links[0].clone() });
    let links =
        links.into_iter().map(|link| Change::Add(HostObject::from(Link { device: LinkKind::Dummy, ..link })));
    let (mut view, mut messages) = (KernelView::default(), Vec::new());
    for (change, index) in links.chain(plan.actions.into_iter().map(|it| it.change)).zip(1_u32..) {
        let Ok(Some(request)) = kinds::request(&change, &[], &view.devices) else { continue };
        let mut message = wire::datagram([request]);
        if message[4..6] == RTM_NEWLINK.to_ne_bytes() && matches!(change.object(), HostObject::Link(_)) {
            message[wire::HEADER_LENGTH + 4..][..4].copy_from_slice(&index.to_ne_bytes());
        }
        if update(&mut view, &message).is_ok() {
            messages.push(message);
        }
    }
    let deletions = messages.iter().rev().cloned().map(|mut message| {
        let kind = u16::from_ne_bytes([message[4], message[5]]) + 1;
        message[4..6].copy_from_slice(&kind.to_ne_bytes());
        message
    });
    messages.iter().cloned().chain(deletions).flatten().collect()
}
