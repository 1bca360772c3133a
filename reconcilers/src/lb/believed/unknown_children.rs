//! Listeners, pools, members and monitors that serve in a load balancer's rows and that Octavia does not
//! know, as after its database was restored. A deletion takes a child out of the rows before Octavia
//! forgets it, so nobody has asked for these to go. They are read back from the rows and go on serving.

use std::borrow::Cow;
use std::collections::BTreeSet;

use uuid::Uuid;

use crate::lb::read::{
    AFFINITY_OPTION, BalancerRow, CHECK_MONITOR_KEY, CHECK_POOL_KEY, DISABLED_SUFFIX, Inputs,
    LISTENER_PREFIX, MemberEntry, OVERRIDDEN_PREFIX, OvnRow, POOL_PREFIX, Settings, child_key, json_at,
    parse_id, pool_keys, pool_members,
};
use crate::neutron::key;
use crate::openstack::{
    BalancerTree, CommonFields, Listener, Member, Monitor, Operating, Pool, PoolTree, Protocol, Provisioning,
};

impl Inputs {
    /// Returns the tree with its members' subnets, and with the children that only its rows know, less any whose
    /// place a request takes.
    pub(crate) fn with_unknown_children<'a>(&self, known: &'a BalancerTree) -> Cow<'a, BalancerTree> {
        let mut extended = TreeExtender { inputs: self, known, ids: known.ids(), tree: Cow::Borrowed(known) };
        for ovn_row in self.nb.rows.main_rows_of(known.id()) {
            if let Some(protocol) = ovn_row.row.protocol.filter(|it| *it != Protocol::Unsupported) {
                extended.add_listeners(&ovn_row.row, protocol);
                extended.add_members(&ovn_row.row);
            }
        }
        self.nb.rows.rows_of(known.id()).for_each(|ovn_row| extended.add_monitors(ovn_row));
        match self.with_member_subnets(&extended.tree) {
            Cow::Owned(placed) => Cow::Owned(placed),
            Cow::Borrowed(_) => extended.tree,
        }
    }
}

struct TreeExtender<'a, 'b> {
    inputs: &'b Inputs,
    known: &'a BalancerTree,
    /// Every object that Octavia has, or that has been added.
    ids: BTreeSet<Uuid>,
    tree: Cow<'a, BalancerTree>,
}

fn common(id: Uuid) -> CommonFields {
    CommonFields {
        id,
        admin_state_up: true,
        provisioning_status: Provisioning::Active,
        operating_status: Operating::Online,
        created_at: None,
    }
}

/// Returns each listener of a main row, with the key of its pool.
pub(crate) fn listeners_in(row: &BalancerRow) -> impl Iterator<Item = (Listener, &str)> {
    row.external_ids.iter().filter_map(|(key, value)| {
        let name = key.strip_prefix(LISTENER_PREFIX)?;
        let id = parse_id(name.trim_end_matches(DISABLED_SUFFIX))?;
        let (port, key_of_pool) = value.split_once(':')?;
        let listener = Listener {
            common: CommonFields { admin_state_up: !name.ends_with(DISABLED_SUFFIX), ..common(id) },
            protocol: row.protocol?,
            is_https: false,
            protocol_port: port.parse().ok()?,
            default_pool_id: key_of_pool.strip_prefix(POOL_PREFIX).and_then(parse_id),
            connection_limit: None,
            allowed_cidrs: Settings::read(&row.external_ids, id).allowed_cidrs,
            overridden_pool_id: None,
        };
        Some((listener, key_of_pool))
    })
}

/// Returns each listener of the row that leads to a pool, with that pool. A disabled listener or pool counts only
/// if Octavia has it, for no other can be enabled again.
fn listeners(row: &BalancerRow, known: &BalancerTree) -> Vec<(Listener, Uuid)> {
    let leading = listeners_in(row).filter_map(|(listener, key_of_pool)| {
        let (CommonFields { id, admin_state_up, .. }, pool) = (&listener.common, listener.default_pool_id?);
        let can_listen = *admin_state_up || known.listeners.iter().any(|it| it.common.id == *id);
        let can_forward = row.external_ids.contains_key(key_of_pool) || known.pool(pool).is_some();
        (can_listen && can_forward).then_some((listener, pool))
    });
    leading.collect()
}

/// Returns whether a request gives the listener this pool. Octavia also locks a listener for any other change to
/// it or under its pool, so the row notes which pool Octavia named before.
fn is_redirected(row: &BalancerRow, listener: &Listener, to: &PoolTree) -> bool {
    let status = to.pool.common.provisioning_status;
    let noted = row.external_ids.get(&format!("{}{}", OVERRIDDEN_PREFIX, listener.common.id));
    let is_new = match noted {
        Some(before) => parse_id(before) != Some(to.pool.common.id),
        // A change to a member or a monitor locks its pool too.
        None => status != Provisioning::PendingUpdate,
    };
    is_new && listener.common.provisioning_status.is_pending()
}

impl TreeExtender<'_, '_> {
    fn add_listeners(&mut self, row: &BalancerRow, protocol: Protocol) {
        let known = self.known;
        for (listed, pool) in listeners(row, known) {
            let (id, port) = (listed.common.id, listed.protocol_port);
            if let Some(listener) = known.listeners.iter().find(|listener| listener.common.id == id) {
                let named = listener.default_pool_id.and_then(|named| known.pool(named));
                let named = named.filter(|branch| !branch.pool.common.is_being_deleted());
                if known.pool(pool).is_none()
                    && !listener.common.is_being_deleted()
                    && named.is_none_or(|to| !is_redirected(row, listener, to))
                {
                    self.add_pool(row, protocol, pool);
                    for listener in self.tree.to_mut().listeners.iter_mut().filter(|it| it.common.id == id) {
                        listener.default_pool_id = Some(pool);
                        listener.overridden_pool_id = named.map(|branch| branch.pool.common.id);
                    }
                }
                continue;
            }
            // Octavia can have an older listener on this port. Only a new one takes the port.
            let is_rival = |other: &Listener| {
                (other.protocol, other.protocol_port) == (protocol, port) && !other.common.is_being_deleted()
            };
            let is_in_force = |other: &Listener| {
                other.common.provisioning_status == Provisioning::PendingCreate
                    || row.external_ids.contains_key(&child_key(LISTENER_PREFIX, &other.common))
            };
            if self.tree.listeners.iter().any(|other| is_rival(other) && is_in_force(other))
                || self.tree.pool(pool).is_some_and(|branch| branch.pool.common.is_being_deleted())
                || !self.ids.insert(id)
            {
                continue;
            }
            self.add_pool(row, protocol, pool);
            let listeners = &mut self.tree.to_mut().listeners;
            listeners.retain(|other| !is_rival(other));
            listeners.push(listed);
        }
    }

    fn add_pool(&mut self, row: &BalancerRow, protocol: Protocol, id: Uuid) {
        if !self.ids.insert(id) {
            return;
        }
        let of_row = row.hashes_by_source() || row.options.contains_key(AFFINITY_OPTION);
        let by_source = Settings::read(&row.external_ids, id).by_source.unwrap_or(of_row);
        let pool = Pool {
            common: common(id),
            protocol,
            is_https: false,
            lb_algorithm: if by_source { "SOURCE_IP" } else { "SOURCE_IP_PORT" }.to_owned(),
            session_persistence: None,
            tls_enabled: None,
            healthmonitor_id: None,
            members: Vec::new(),
        };
        self.tree.to_mut().pools.push(PoolTree { pool, members: Vec::new(), monitor: None });
    }

    fn add_members(&mut self, row: &BalancerRow) {
        for at in 0..self.tree.pools.len() {
            let keys = pool_keys(self.tree.pools[at].pool.common.id);
            for listed in keys.iter().flat_map(|key| pool_members(&row.external_ids, key)) {
                let Some(member) = self.unknown_member(row, &listed) else { continue };
                if self.tree.pools[at].members.iter().all(|other| other.backend() != member.backend()) {
                    self.ids.insert(member.common.id);
                    self.tree.to_mut().pools[at].members.push(member);
                }
            }
        }
    }

    /// Returns the member of this entry, if Octavia does not have it and it can get traffic.
    fn unknown_member(&self, row: &BalancerRow, listed: &MemberEntry) -> Option<Member> {
        let id = parse_id(listed.id).filter(|id| !self.ids.contains(id))?;
        let statuses = json_at(&row.external_ids, key::MEMBER_STATUS).unwrap_or_default();
        let operating_status =
            serde_json::from_value(statuses[listed.id].clone()).unwrap_or(Operating::Online);
        let Settings { weight, backup, monitor_address, monitor_port, .. } =
            Settings::read(&row.external_ids, id);
        let member = Member {
            common: CommonFields { operating_status, ..common(id) },
            address: listed.address.parse().ok()?,
            protocol_port: listed.port.parse().ok()?,
            subnet_id: parse_id(listed.subnet),
            weight,
            backup,
            monitor_address,
            monitor_port,
            monitor_subnet_id: None,
        };
        let has_no_subnet =
            self.tree.subnet_of(&member).is_some_and(|id| self.inputs.api.subnets.get(&id) == Some(&None));
        (operating_status != Operating::Offline && !has_no_subnet).then_some(member)
    }

    fn add_monitors(&mut self, ovn_row: &OvnRow) {
        for check in self.inputs.nb.rows.checks.pick(ovn_row.checks.iter().copied()) {
            let id = |key| parse_id(check.external_ids.get(key)?);
            let Some((monitor, pool)) = id(CHECK_MONITOR_KEY).zip(id(CHECK_POOL_KEY)) else { continue };
            let is_unmonitored =
                |branch: &PoolTree| branch.pool.common.id == pool && branch.monitor.is_none();
            let Some(at) = self.tree.pools.iter().position(is_unmonitored) else { continue };
            // The defaults are OVN's.
            let option =
                |name, default| check.options.get(name).and_then(|it| it.parse().ok()).unwrap_or(default);
            if self.ids.insert(monitor) {
                self.tree.to_mut().pools[at].monitor = Some(Monitor {
                    common: common(monitor),
                    kind: None,
                    delay: option("interval", 5),
                    timeout: option("timeout", 3),
                    max_retries: option("success_count", 1),
                    max_retries_down: option("failure_count", 1),
                });
            }
        }
    }
}
