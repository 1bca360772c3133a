"""Things that tenants do. Each leaves the topology as it found it."""

from world import NEAR, WEB6_1, WEB6_2, WEB_1, WEB_2

VIP, VIP6, FIP = "10.0.1.50", "fd00:1::50", "203.0.113.50"
SOURCE_IP = {"type": "SOURCE_IP"}
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__.replace("_", "-")] = function
    return function


def web(t, protocol="TCP", vip=VIP, members=(WEB_1, WEB_2), monitored=False, **fields):
    """A load balancer made in one call, its listener on port 80 and its pool."""
    lb = t.balancer(vip, t.service_of(protocol, 80, *members, monitored=monitored), **fields)
    return lb, *lb.nested(80)


def add_fip(t, address, port_id):
    return t.event(f"add floating IP {address}", t.world.floating_ip, address, port_id)


def remove_fip(t, fip):
    text = f"remove floating IP {fip['floating_ip_address']}"
    t.event(text, t.world.remove_floating_ip, fip)


def interface(t, verb, router, address):
    subnet = t.world.subnet_of(address)
    text = f"{verb} interface of router {router['name']} on {subnet['cidr']}"
    t.event(text, t.world.interface, verb, router, subnet_id=subnet["id"])


@scenario
def tcp_built_and_removed_piece_by_piece(t):
    lb = t.balancer(VIP)
    listener = lb.listener("TCP", 80)
    pool = lb.pool("TCP", listener)
    for item in (pool.member(WEB_1), pool.member(NEAR), pool, listener, lb):
        item.delete()


@scenario
def udp_pool_before_its_listener(t):
    lb = t.balancer(VIP)
    pool = lb.pool("UDP")
    pool.member(WEB_1)
    listener = lb.listener("UDP", 53, default_pool_id=pool.id)
    listener.delete()
    pool.delete()
    lb.delete()


@scenario
def three_protocols_added_and_removed(t):
    lb, listener, pool = web(t)
    udp = lb.listener("UDP", 53)
    udp_pool = lb.pool("UDP", udp)
    udp_pool.member(NEAR)
    lb.pool("SCTP", lb.listener("SCTP", 3868)).member(WEB_2)
    for item in (pool, listener, udp, udp_pool):
        item.delete()
    lb.cascade()


@scenario
def whole_tree_in_one_call(t):
    t.balancer(
        VIP,
        t.service_of("TCP", 80, WEB_1, WEB_2, monitored=True),
        t.service_of("TCP", 443, NEAR),
    ).cascade()


@scenario
def two_protocols_in_one_call(t):
    t.balancer(VIP, t.service_of("TCP", 80, WEB_1), t.service_of("UDP", 53, WEB_2)).cascade()


@scenario
def balancer_disabled_and_enabled(t):
    lb, _, _ = web(t)
    lb.disable_and_enable()
    lb.update(name="renamed")
    lb.cascade()


@scenario
def balancer_created_disabled_gains_a_protocol(t):
    lb, _, _ = web(t, admin_state_up=False)
    lb.pool("UDP", lb.listener("UDP", 53)).member(WEB_1)
    lb.update(admin_state_up=True)
    lb.cascade()


@scenario
def listener_disabled_then_deleted(t):
    lb, listener, _ = web(t)
    listener.disable_and_enable()
    listener.update(admin_state_up=False)
    listener.delete()
    lb.cascade()


@scenario
def pool_made_for_a_disabled_listener(t):
    lb = t.balancer(VIP)
    listener = lb.listener("TCP", 80, admin_state_up=False)
    lb.pool("TCP", listener).member(WEB_1)
    listener.update(admin_state_up=True)
    lb.cascade()


@scenario
def pool_disabled_and_enabled(t):
    lb, _, pool = web(t)
    pool.disable_and_enable()
    lb.cascade()


@scenario
def pool_created_disabled(t):
    lb = t.balancer(VIP)
    pool = lb.pool("TCP", lb.listener("TCP", 80), admin_state_up=False)
    pool.member(WEB_1)
    pool.update(admin_state_up=True)
    lb.cascade()


@scenario
def members_disabled_and_renamed(t):
    lb, _, pool = web(t)
    pool.members()[WEB_1].disable_and_enable()
    pool.member(NEAR, admin_state_up=False).update(name="renamed")
    lb.cascade()


@scenario
def members_replaced_in_batches(t):
    lb, _, pool = web(t)
    pool.replace_members(t.member_of(WEB_2), t.member_of(NEAR), t.member_of(WEB_1, 81))
    pool.replace_members(t.member_of(WEB_2), t.member_of("10.0.2.13", admin_state_up=False))
    pool.replace_members()
    lb.cascade()


@scenario
def member_without_a_subnet(t):
    lb, _, pool = web(t, members=[WEB_1])
    pool.member(NEAR, subnet_id=None).delete()
    lb.cascade()


@scenario
def default_pool_shared_changed_and_cleared(t):
    lb, listener, pool = web(t)
    lb.listener("TCP", 81, default_pool_id=pool.id)
    other = lb.pool("TCP")
    other.member(NEAR)
    listener.update(default_pool_id=other.id)
    listener.update(default_pool_id=None)
    lb.cascade()


@scenario
def algorithm_chosen_and_changed(t):
    lb = t.balancer(VIP)
    pool = lb.pool("TCP", lb.listener("TCP", 80), lb_algorithm="SOURCE_IP")
    pool.member(WEB_1)
    pool.update(lb_algorithm="SOURCE_IP_PORT")
    lb.cascade()


@scenario
def udp_persistence_with_timeouts(t):
    lb = t.balancer(VIP)
    persistence = {**SOURCE_IP, "persistence_timeout": 30}
    pool = lb.pool("UDP", lb.listener("UDP", 53), session_persistence=persistence)
    longer = {**SOURCE_IP, "persistence_timeout": 90}
    pool.update(session_persistence=longer, admin_state_up=True)
    lb.pool("UDP").delete()
    pool.update(session_persistence=None, admin_state_up=True)
    lb.cascade()


@scenario
def tcp_persistence_without_a_timeout(t):
    lb = t.balancer(VIP)
    lb.pool("TCP", lb.listener("TCP", 80), session_persistence=SOURCE_IP).member(WEB_1)
    lb.cascade()


@scenario
def ipv6_with_a_monitor(t):
    lb, _, pool = web(t, vip=VIP6, members=[WEB6_1])
    pool.monitor()
    pool.member(WEB6_2).delete()
    lb.cascade()


@scenario
def dual_stack_with_a_monitor(t):
    lb, _, pool = web(t, members=[WEB_1], more=[VIP6])
    pool.member(WEB6_2)
    pool.monitor()
    lb.cascade()


@scenario
def floating_ip_added_and_removed(t):
    lb, _, _ = web(t)
    fip = add_fip(t, FIP, lb.fields["vip_port_id"])
    lb.pool("UDP", lb.listener("UDP", 53)).member(WEB_1)
    remove_fip(t, fip)
    lb.cascade()


@scenario
def floating_ip_on_an_additional_vip(t):
    lb, _, _ = web(t, vip=VIP6, members=[WEB_1, WEB6_2], more=[VIP])
    remove_fip(t, add_fip(t, FIP, lb.read()["additional_vips"][0]["port_id"]))
    lb.cascade()


@scenario
def members_with_floating_ips_of_their_own(t):
    own = add_fip(t, "203.0.113.61", t.world.web_1.port["id"])
    other = add_fip(t, "203.0.113.62", t.world.web_2.port["id"])
    lb, _, pool = web(t, members=[WEB_1])
    fip = add_fip(t, FIP, lb.fields["vip_port_id"])
    pool.member(WEB_2).delete()
    remove_fip(t, fip)
    lb.cascade()
    remove_fip(t, own)
    remove_fip(t, other)


@scenario
def vip_port_given_by_the_user(t):
    port = t.event("create a port", t.world.port, "mine", VIP)
    lb, _, _ = web(t, vip=None, vip_port_id=port["id"])
    remove_fip(t, add_fip(t, FIP, port["id"]))
    lb.cascade()
    t.event("delete the port", t.world.delete, "port", port)


@scenario
def vip_on_the_external_network(t):
    lb = t.balancer("203.0.113.40")
    lb.pool("TCP", lb.listener("TCP", 80)).member(WEB_1).delete()
    lb.cascade()


@scenario
def router_interface_comes_and_goes(t):
    lb, _, _ = web(t, vip="10.0.5.50", members=["10.0.5.11"])
    interface(t, "add", t.world.router, "10.0.5.1")
    interface(t, "remove", t.world.router, "10.0.5.1")
    lb.cascade()


@scenario
def member_behind_another_router(t):
    router = t.event("create a router", t.world.create, "router", name="other")
    interface(t, "add", router, "10.0.5.1")
    lb, _, pool = web(t)
    pool.member("10.0.5.11").delete()
    lb.cascade()
    interface(t, "remove", router, "10.0.5.1")
    t.event("delete the router", t.world.delete, "router", router)


@scenario
def vip_subnet_with_two_routers(t):
    w = t.world
    router = t.event("create a router", w.create, "router", name="other")
    port = t.event("create a port", w.port, "second gateway", "10.0.1.2")
    t.event("add it to the router", w.interface, "add", router, port_id=port["id"])
    interface(t, "add", router, "10.0.5.1")
    lb, _, _ = web(t)
    interface(t, "remove", router, "10.0.1.2")
    lb.cascade()
    interface(t, "remove", router, "10.0.5.1")
    t.event("delete the router", w.delete, "router", router)


@scenario
def vlan_network_joins_the_router(t):
    w = t.world
    vlan = {"network_type": "vlan", "physical_network": "physnet1", "segmentation_id": 6}
    fields = {f"provider:{key}": value for key, value in vlan.items()}
    network = t.event("create a VLAN network", w.network, "vlan", "10.0.6.0/24", **fields)
    lb, _, pool = web(t)
    interface(t, "add", w.router, "10.0.6.1")
    pool.member("10.0.6.11")
    lb.cascade()
    interface(t, "remove", w.router, "10.0.6.1")
    t.event("delete the network", w.delete, "network", network)


@scenario
def port_forwarding_beside_a_balancer(t):
    fip = add_fip(t, "203.0.113.70", None)
    t.event("forward a port", t.world.forward, fip, t.world.web_1.port)
    lb, _, _ = web(t)
    interface(t, "add", t.world.router, "10.0.5.1")
    interface(t, "remove", t.world.router, "10.0.5.1")
    lb.cascade()
    remove_fip(t, fip)


@scenario
def monitor_updated_disabled_and_deleted(t):
    lb, _, pool = web(t)
    monitor = pool.monitor()
    monitor.update(delay=4, timeout=2, max_retries=2, max_retries_down=4)
    monitor.disable_and_enable()
    monitor.delete()
    lb.cascade()


@scenario
def members_fail_and_recover(t):
    lb, _, _ = web(t, monitored=True)
    machines = (t.world.web_1, t.world.web_2)
    for machine in machines:
        t.event(f"stop {machine.name}", t.world.set_health, machine, "offline")
    for machine in machines:
        t.event(f"start {machine.name}", t.world.set_health, machine, "online")
    lb.cascade()


@scenario
def monitored_members_come_and_go(t):
    lb, _, pool = web(t, "UDP", members=[WEB_1], monitored=True)
    near = pool.member(NEAR)
    pool.member(WEB_2).disable_and_enable()
    near.delete()
    pool.member("10.0.2.13")
    pool.delete()
    lb.cascade()


@scenario
def monitored_balancer_disabled_and_enabled(t):
    lb, _, _ = web(t, monitored=True)
    lb.disable_and_enable()
    lb.cascade()


@scenario
def monitor_before_the_floating_ip(t):
    lb, _, _ = web(t, monitored=True)
    remove_fip(t, add_fip(t, FIP, lb.fields["vip_port_id"]))
    lb.cascade()


@scenario
def monitor_after_the_floating_ip(t):
    lb, _, pool = web(t)
    fip = add_fip(t, FIP, lb.fields["vip_port_id"])
    pool.monitor()
    remove_fip(t, fip)
    lb.cascade()


@scenario
def monitored_pool_gains_listeners(t):
    lb = t.balancer(VIP)
    pool = lb.pool("TCP")
    pool.member(WEB_1)
    pool.monitor()
    first = lb.listener("TCP", 80, default_pool_id=pool.id)
    lb.listener("TCP", 81, default_pool_id=pool.id)
    first.delete()
    lb.cascade()


@scenario
def unmonitored_pool_beside_a_monitored_one(t):
    lb, _, _ = web(t, members=[WEB_1], monitored=True)
    lb.pool("TCP", lb.listener("TCP", 81)).member(WEB_2)
    lb.cascade()


@scenario
def two_balancers_share_a_monitor_port(t):
    first, _, _ = web(t, monitored=True)
    second, _, _ = web(t, vip="10.0.1.51", monitored=True)
    first.cascade()
    second.cascade()


@scenario
def sctp_with_a_monitor(t):
    lb, _, pool = web(t, "SCTP")
    pool.monitor()
    lb.cascade()
