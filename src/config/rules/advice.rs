//! Finds the rules that are well formed, but cannot do what they seem meant to.

use reconcilers::role::Role;
use reconcilers::rules::Selector;
use reconcilers::settings::{Driver, Settings, TenantAdvertisement, TenantNetworks};
use uuid::Uuid;

use super::Written;
use crate::config::ini::Error;

pub(super) fn warnings(written: &[Written], settings: &Settings) -> Vec<Error> {
    let mut warnings = Vec::new();
    for (at, it) in written.iter().enumerate() {
        let causes = [never_matches(&it.rule.selector, &written[..at]), odd_id(&it.rule.selector)];
        warnings.extend(causes.into_iter().flatten().map(|cause| it.error(cause)));
        let roles = &it.rule.selector.role;
        if roles.contains(&Role::BalancerFloatingIp) && !roles.contains(&Role::CentralisedFloatingIp) {
            warnings.push(it.error(
                "a load balancer's floating IP has the role centralised_floating_ip wherever it has a NAT row, \
                 so balancer_floating_ip misses it; add that role, or match on prefix",
            ));
        }
        let names_hosts = roles.contains(&Role::TenantHost) || roles.contains(&Role::TenantVip);
        if names_hosts && !roles.contains(&Role::TenantSubnet) && announces_subnets(settings) {
            warnings.push(it.error(
                "tenant networks are announced as whole subnets, so it does nothing to their hosts and VIPs; \
                 match the role tenant_subnet, or announce the hosts one by one",
            ));
        }
    }
    let first_refusal = written.iter().find(|it| !it.rule.announce);
    warnings.extend(first_refusal.filter(|_| reconcilers::bgp::profile(settings).may_bridge).map(|it| {
        it.error(
            "a network of type l2 is bridged as a whole, and no rule keeps its addresses out of the fabric",
        )
    }));
    warnings
}

fn announces_subnets(Settings { driver, tenants, .. }: &Settings) -> bool {
    match driver {
        Driver::StretchedL2 => true,
        Driver::Evpn => false,
        _ => tenants.expose != TenantNetworks::None && tenants.advertisement == TenantAdvertisement::Subnet,
    }
}

fn never_matches(selector: &Selector, earlier: &[Written]) -> Option<String> {
    if selector.is_contradictory() {
        return Some(
            "it can never match, as none of its prefixes is of its family; correct one of the two".into(),
        );
    }
    let Written { rule, origin } = earlier.iter().find(|it| it.rule.selector.covers(selector))?;
    Some(format!("it can never match, as {rule} at {origin} covers it; put the narrower rule first"))
}

/// Points out a name in the place of an id. It would match nothing, with no other sign.
fn odd_id(Selector { network, project, address_scope, .. }: &Selector) -> Option<String> {
    let is_uuid = |text: &str| Uuid::try_parse(text).is_ok_and(|id| id.to_string() == text);
    let is_keystones =
        |text: &str| text.len() >= 32 && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
    let odd_project = project.iter().find(|it| !is_keystones(it));
    let odd = network.iter().chain(address_scope).find(|it| !is_uuid(it)).or(odd_project)?;
    Some(format!("{odd:?} is not an id; give the id that OpenStack shows, in lower case, and not a name"))
}
