//! Octavia before 15.1.0 and 16.0.1, whose API names no port for an additional VIP.

use reconcilers::db::Uuid;
use serde_json::json;
use testkit::lb::{Service, World, pairs};
use testkit::wait::eventually;

use crate::site::Site;

const ADDITIONAL: &str = "10.0.1.51";
const FLOATING: &str = "203.0.113.51";

/// Asks for a load balancer, and returns it with the port of its additional VIP.
fn request(world: &mut World) -> (Service, Uuid) {
    let service = world.service("10.0.1.50");
    world.additional_vip(service.lb, ADDITIONAL);
    world.floating_ip(FLOATING, ADDITIONAL);
    (service, world.port_at(ADDITIONAL).unwrap())
}

fn hide_port_id(world: &mut World, lb: Uuid) {
    world.at(lb)["additional_vips"][0].as_object_mut().unwrap().remove("port_id").unwrap();
}

/// Older releases of ovn-octavia-provider left their ports like this.
fn unmark(world: &mut World, port: Uuid) {
    world.at(port)["device_owner"] = json!("");
    world.at(port)["device_id"] = json!("");
}

fn assert_served(site: &Site, lb: Uuid, port: Uuid) {
    let world = site.observed();
    let row = world.get(world.rows_of(lb)[0]).unwrap();
    let (ids, vips) = (pairs(&row["external_ids"]), pairs(&row["vips"]));
    assert_eq!(Vec::from_iter(vips.keys()), ["10.0.1.50:80", "10.0.1.51:80", "203.0.113.51:80"]);
    assert_eq!(ids["neutron:additional_vips"], ADDITIONAL);
    assert_eq!(ids["neutron:additional_vip_port_ids"], port.to_string());
    assert_eq!(ids["neutron:additional_vip_fips"], FLOATING);
}

#[test]
fn a_new_additional_vip_is_served_with_its_floating_ip_and_its_port_goes_with_it() {
    for is_marked in [true, false] {
        let site = Site::new(World::example());
        let _daemon = site.leader();
        let (service, port) = site.change(|world| {
            let (service, port) = request(world);
            hide_port_id(world, service.lb);
            if !is_marked {
                unmark(world, port);
            }
            (service, port)
        });
        site.await_status(service.lb, "ACTIVE ONLINE");
        assert_served(&site, service.lb, port);
        site.change(|world| world.delete(service.lb));
        site.await_status(service.lb, "gone");
        assert_eq!(site.services().world.get(port), None);
    }
}

#[test]
fn an_audit_finds_the_port_by_its_owner_or_its_name_or_the_row() {
    for (is_marked, is_renamed, has_row) in [(true, true, false), (false, false, false), (false, true, true)]
    {
        let mut world = World::example();
        let (service, port) = request(&mut world);
        world.settle();
        hide_port_id(&mut world, service.lb);
        if !is_marked {
            unmark(&mut world, port);
        }
        if is_renamed {
            world.at(port)["name"] = json!("renamed");
        }
        let site = Site::new(world);
        if !has_row {
            site.destroy_rows();
        }
        let (plan, _) = site.command(&["plan"], 0);
        assert!(!plan.contains("additional VIP"), "{plan}");
        site.command(&["apply"], 0);
        assert_served(&site, service.lb, port);
    }
}

#[test]
fn an_additional_vip_whose_port_is_gone_goes_on_serving_and_is_named() {
    let mut world = World::example();
    let (service, port) = request(&mut world);
    world.settle();
    hide_port_id(&mut world, service.lb);
    world.remove(port);
    let site = Site::new(world);
    let daemon = site.leader();
    eventually("a warning", || daemon.state().warnings.contains_key(&service.lb));
    let warnings = daemon.state().warnings[&service.lb].join("\n");
    assert!(warnings.contains("no port of its own holds its additional VIP"), "{warnings}");
    assert_served(&site, service.lb, port);
}
