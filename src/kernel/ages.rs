//! Remembers the order in which the addresses came.
//!
//! zebra and bgpd keep a device's addresses in lists, and search them from the oldest. Removing thousands costs them a
//! tenth as much if the oldest goes first.

use std::collections::HashMap;

use reconcilers::state::{Address, HostObject};

#[derive(Default)]
pub struct AddressAges {
    serials: HashMap<Address, u64>,
    next: u64,
}

impl AddressAges {
    pub fn note(&mut self, address: Address, exists: bool) {
        if exists {
            self.serials.entry(address).or_insert(self.next);
            self.next += 1;
        } else {
            self.serials.remove(&address);
        }
    }

    /// Takes in a dump, which has a device's IPv4 addresses from the oldest, and its IPv6 ones from the newest.
    pub fn note_dump(&mut self, dump: &[HostObject]) {
        let old = std::mem::take(&mut self.serials);
        let all = dump.iter().filter_map(HostObject::try_as_address_ref);
        let is_ipv4 = |it: &&Address| it.address.addr().is_ipv4();
        for &address in all.clone().filter(is_ipv4).chain(all.filter(|it| !is_ipv4(it)).rev()) {
            self.serials.extend(old.get(&address).map(|serial| (address, *serial)));
            self.note(address, true);
        }
    }

    /// Returns a number that is the lower, the older an address is.
    pub fn serial(&self, address: &Address) -> Option<u64> {
        self.serials.get(address).copied()
    }
}
