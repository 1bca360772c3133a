//! The chassis name in ovn-controller's file `system-id-override`, which wins over Open vSwitch's `system-id`.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use reconcilers::db::{Atom, Datum, Dump, Replica};
use reconcilers::snapshot::Ovs;
use tracing::warn;

/// Reads the file's first line. Like ovn-controller, we do so once, and go on without a file that cannot be read.
pub(super) fn read_override() -> Option<Arc<str>> {
    let dir = std::env::var_os("OVN_SYSCONFDIR").filter(|dir| !dir.is_empty()).unwrap_or("/etc/ovn".into());
    let path = PathBuf::from(dir).join("system-id-override");
    match std::fs::read_to_string(&path) {
        Ok(text) => text.lines().next().filter(|name| !name.is_empty()).map(Arc::from),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => {
            let path = path.display();
            warn!("cannot read {path}: {error}; if ovn-controller has that file, let this user read it");
            None
        }
    }
}

/// Writes the name into a copy of the database, so that a snapshot means the same on another host.
pub(super) fn store_override(dump: &mut Dump, name: &Arc<str>) {
    let key = Atom::from("system-id");
    for root in dump.tables.get_mut(Ovs::LAYOUT.global).into_iter().flat_map(|rows| rows.values_mut()) {
        let others = root.get("external_ids").pairs().iter().filter(|(other, _)| *other != key).cloned();
        root.set("external_ids", Datum::map(others.chain([(key.clone(), Atom::from(&**name))])));
    }
}
