//! The table of options. To add one, add its entry here and its row in `docs/configuration.md`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use reconcilers::net::{Asn, IfName};
use reconcilers::settings::{
    Advertisement, Driver, Evpn, LocalOvn, Method, Settings, Steering, TenantNetworks, Tenants,
};

use super::ini::DEFAULT;
use super::table::{Spec, Users, assign, options};
use super::value::Value;
use crate::logging::Facility;
use crate::ovsdb::Remotes;

pub(super) const OVN: &str = "ovn";
pub(super) const LOCAL_OVN: &str = "local_ovn_cluster";

const PRIVATE_KEY: &str = "/etc/pki/tls/private/ovn_bgp_agent.key";
const CERTIFICATE: &str = "/etc/pki/tls/certs/ovn_bgp_agent.crt";
const CA_CERT: &str = "/etc/ipa/ca.crt";

options! {
    /// Every option. `docs/configuration.md` says what each one does.
    Config, GENERAL, |config| config, { logging: Logging }

    driver: Driver = Driver::default(), DEFAULT, All;
    exposing_method: Method = Method::default(), DEFAULT, Providers;
    reconcile_interval: Duration = Duration::from_secs(300), DEFAULT, All;
    frr_reconcile_interval: Duration = Duration::from_secs(15), DEFAULT, All;
    expose_tenant_networks: bool = false, DEFAULT, Providers;
    expose_ipv6_gua_tenant_networks: bool = false, DEFAULT, Providers;
    advertisement_method_tenant_networks: Advertisement = Advertisement::default(), DEFAULT, Providers;
    require_snat_disabled_for_tenant_networks: bool = false, DEFAULT, Northbound;
    address_scopes: Vec<String> = Vec::new(), DEFAULT, Bgp;
    ovsdb_connection: Option<Remotes> = None, DEFAULT, All;
    ovsdb_connection_timeout: Duration = Duration::from_secs(180), DEFAULT, All;
    bgp_as as "bgp_AS": Asn = Settings::default().asn, DEFAULT, Bgp;
    bgp_router_id: Option<Ipv4Addr> = None, DEFAULT, All;
    bgp_nic: IfName = Settings::default().nic, DEFAULT, Bgp;
    bgp_vrf: IfName = Settings::default().vrf, DEFAULT, Bgp;
    bgp_vrf_table_id: u32 = Settings::default().vrf_table, DEFAULT, Bgp;
    clear_vrf_routes_on_startup: bool = false, DEFAULT, Bgp;
    delete_vrf_on_disconnect: bool = Settings::default().evpn.delete_vrf_on_disconnect, DEFAULT, Vxlan;
    expose_unannotated_networks: bool = Settings::default().evpn.expose_unannotated, DEFAULT, Vxlan;
    evpn_local_ip: Option<IpAddr> = None, DEFAULT, Vxlan;
    evpn_nic: Option<IfName> = None, DEFAULT, Vxlan;
    evpn_udp_dstport: u16 = Settings::default().evpn.udp_port, DEFAULT, Vxlan;

    metrics_listen: Option<SocketAddr> = None, DEFAULT, All;
    protected_prefixes: Vec<IpNet> = Vec::new(), DEFAULT, All;
    steering: Steering = Steering::default(), DEFAULT, Providers;
    max_stale_age: Option<Duration> = None, DEFAULT, All;
    frr_socket_dir: PathBuf = "/run/frr".into(), DEFAULT, All;
    /// As configured; [`Config::ovs_dir`] also looks for it.
    ovs_run_dir: Option<PathBuf> = None, DEFAULT, All;
    state_dir: PathBuf = "/run/ovn-reconciler".into(), DEFAULT, All;

    ovn_sb_connection: Option<Remotes> = None, OVN, Southbound;
    ovn_sb_private_key: PathBuf = PRIVATE_KEY.into(), OVN, Southbound;
    ovn_sb_certificate: PathBuf = CERTIFICATE.into(), OVN, Southbound;
    ovn_sb_ca_cert: PathBuf = CA_CERT.into(), OVN, Southbound;
    ovn_nb_connection: Option<Remotes> = None, OVN, Northbound;
    ovn_nb_private_key: PathBuf = PRIVATE_KEY.into(), OVN, Northbound;
    ovn_nb_certificate: PathBuf = CERTIFICATE.into(), OVN, Northbound;
    ovn_nb_ca_cert: PathBuf = CA_CERT.into(), OVN, Northbound;

    local_nb_connection as "ovn_nb_connection": Option<Remotes> = None, LOCAL_OVN, LocalOvn;
    external_nics: Vec<IfName> = Vec::new(), LOCAL_OVN, LocalOvn;
    peer_ips: Vec<IpAddr> = Vec::new(), LOCAL_OVN, LocalOvn;
    provider_networks_pool_prefixes: Vec<IpNet> = Settings::default().local_ovn.pool, LOCAL_OVN, LocalOvn;
    bfd: bool = Settings::default().local_ovn.bfd, LOCAL_OVN, LocalOvn;
    bgp_chassis_id: String = Settings::default().local_ovn.chassis_id, LOCAL_OVN, LocalOvn;

    root_helper: String = "sudo".into(), "agent", Nobody;
}

options! {
    /// Where the daemon's logs go.
    Logging, LOGGING, |config| config.logging, {}

    debug: bool = false, DEFAULT, All;
    log_file: Option<PathBuf> = None, DEFAULT, All;
    log_dir: Option<PathBuf> = None, DEFAULT, All;
    use_stderr: bool = false, DEFAULT, All;
    use_journal: bool = false, DEFAULT, All;
    use_syslog: bool = false, DEFAULT, All;
    use_json: bool = false, DEFAULT, All;
    syslog_log_facility: Facility = Facility::default(), DEFAULT, Syslog;
}

/// Options of ovn-bgp-agent's libraries that mean nothing here. A `*` stands for any text.
pub(super) const IGNORED_OPTIONS: &[&str] = &[
    "config_source",
    "default_log_levels",
    "graceful_shutdown_timeout",
    "instance_*format",
    "log_color",
    "log_config_append",
    "log_date_format",
    "log_options",
    "log_rotate_*",
    "log_rotation_type",
    "logging_*",
    "max_logfile_*",
    "publish_errors",
    "rate_limit_*",
    "watch_log_file",
];

/// Options that ovn-bgp-agent once had or that deployment tools write for it, with their sections.
pub(super) const RETIRED_OPTIONS: &[(&str, &str)] =
    &[("agent", "root_helper_daemon"), ("agent", "use_helper_for_ns_read"), (LOCAL_OVN, "ovn_sb_connection")];

pub(super) const IGNORED_SECTIONS: &[&str] = &["privsep", "privsep_ovs_vsctl", "privsep_vtysh"];

pub(super) fn specs() -> impl Iterator<Item = &'static Spec> + Clone {
    GENERAL.iter().chain(LOGGING)
}

pub(super) fn logging_specs() -> &'static [Spec] {
    LOGGING
}

pub(super) fn spec(section: &str, key: &str) -> Option<&'static Spec> {
    specs().find(|spec| spec.section == section && spec.key == key)
}

/// `DEFAULT` first, then the others in the table's order.
pub(super) fn sections() -> Vec<&'static str> {
    specs().fold(Vec::new(), |mut sections, spec| {
        if !sections.contains(&spec.section) {
            sections.push(spec.section);
        }
        sections
    })
}

impl Config {
    /// The part that decides what is desired.
    pub fn settings(&self) -> Settings {
        let expose = match (self.expose_tenant_networks, self.expose_ipv6_gua_tenant_networks) {
            (true, _) => TenantNetworks::All,
            (false, true) => TenantNetworks::GlobalIpv6,
            (false, false) => TenantNetworks::None,
        };
        Settings {
            driver: self.driver,
            method: if Users::Providers.include(self) { self.exposing_method } else { Method::default() },
            asn: self.bgp_as,
            router_id: self.bgp_router_id,
            nic: self.bgp_nic,
            vrf: self.bgp_vrf,
            vrf_table: self.bgp_vrf_table_id,
            steering: self.steering,
            tenants: Tenants {
                expose,
                advertisement: self.advertisement_method_tenant_networks,
                require_snat_disabled: self.require_snat_disabled_for_tenant_networks,
                address_scopes: self.address_scopes.clone(),
            },
            protected_prefixes: self.protected_prefixes.iter().map(IpNet::trunc).collect(),
            ovn_servers: self.database_hosts().flat_map(str::parse).collect(),
            evpn: Evpn {
                local_ip: self.evpn_local_ip,
                nic: self.evpn_nic,
                udp_port: self.evpn_udp_dstport,
                delete_vrf_on_disconnect: self.delete_vrf_on_disconnect,
                expose_unannotated: self.expose_unannotated_networks,
            },
            local_ovn: LocalOvn {
                external_nics: self.external_nics.clone(),
                peer_ips: self.peer_ips.clone(),
                pool: self.provider_networks_pool_prefixes.clone(),
                chassis_id: self.bgp_chassis_id.clone(),
                bfd: self.bfd,
            },
        }
    }
}
