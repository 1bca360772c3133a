"""A load balancer that uses all that the replaced provider lacks."""

from observe import assert_operating
from scenarios import FIP, SOURCE_IP, VIP
from world import NEAR, WEB_1, WEB_2, eventually


def elaborate_balancer(tenant):
    """It has a row of every role, and both port groups. 10.0.1.0/24 may not use port 80."""
    weighted = tenant.service_of("TCP", 80, monitored=True, lb_algorithm="ROUND_ROBIN")
    weighted["allowed_cidrs"] = ["10.0.3.0/24"]
    weighted["default_pool"]["members"] = [
        tenant.member_of(WEB_1, weight=3, subnet_id=None),
        tenant.member_of(WEB_2, monitor_address=WEB_1),
        tenant.member_of(NEAR, backup=True),
    ]
    sticky = tenant.service_of("HTTPS", 443, WEB_1, WEB_2, session_persistence=SOURCE_IP)
    lb = tenant.balancer(VIP, weighted, sticky, provider="ovn-reconciler")
    tenant.world.floating_ip(FIP, lb.fields["vip_port_id"])
    lb.nested(443)[1].members()[WEB_2].update(weight=0)
    members = lb.nested(80)[1].members()
    statuses = {WEB_1: "ONLINE", WEB_2: "ONLINE", NEAR: "ERROR"}
    eventually(lambda: assert_operating({members[a]: status for a, status in statuses.items()}))
    return lb
