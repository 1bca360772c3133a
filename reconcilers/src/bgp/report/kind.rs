//! The kinds of problem, which `/readyz`, the metrics and the alerts go by.

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// The ways in which a daemon can be not ready. `Display` names nothing of the cloud, so anyone may read it.
#[derive(
    Clone,
    Copy,
    Debug,
    Display,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    #[display("still starting")]
    Starting,
    #[display("a source is out of reach")]
    Source,
    #[display("a database does not match this node")]
    Mismatch,
    #[display("a change keeps failing")]
    FailedChange,
    #[display("no BGP session is established")]
    BgpSession,
    #[display("an address is not advertised")]
    NotAdvertised,
    #[display("a blackhole route covers a provider subnet's gateway")]
    Blackhole,
    #[display("FRR's mgmtd is locked")]
    MgmtdLocked,
    #[display("an EVPN annotation is refused")]
    Annotation,
    #[display("ovs-vswitchd is stopped or hangs")]
    OvsVswitchd,
    #[display("ovn-controller is stopped, hangs or is cut off")]
    OvnController,
    #[display("the integration bridge is missing or has no flows")]
    IntegrationBridge,
    #[display("a bridge mapping is wrong")]
    BridgeMapping,
    #[display("a provider bridge is missing")]
    ProviderBridge,
    #[display("OVN does not know this chassis")]
    Chassis,
    #[display("zebra is stopped or hangs")]
    Zebra,
    #[display("a gateway is fenced")]
    Fenced,
    #[display("a gateway is active here and cannot serve: run ovn-reconciler drain")]
    StrandedGateway,
}
