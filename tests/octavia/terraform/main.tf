# This is a load balancer as a tenant would write it for any provider of Octavia.

terraform {
  required_providers {
    openstack = { source = "hashicorp/openstack" }
  }
}

provider "openstack" {
  use_octavia = true
}

variable "provider_name" { type = string }
variable "vip_subnet_id" { type = string }
variable "allowed_cidrs" { type = list(string) }
variable "members" {
  type = map(object({ address = string, weight = number, subnet_id = optional(string) }))
}

resource "openstack_lb_loadbalancer_v2" "web" {
  name                  = "web"
  vip_subnet_id         = var.vip_subnet_id
  loadbalancer_provider = var.provider_name
}

resource "openstack_lb_listener_v2" "web" {
  loadbalancer_id = openstack_lb_loadbalancer_v2.web.id
  protocol        = "TCP"
  protocol_port   = 80
  allowed_cidrs   = var.allowed_cidrs
}

resource "openstack_lb_pool_v2" "web" {
  listener_id = openstack_lb_listener_v2.web.id
  protocol    = "TCP"
  lb_method   = "ROUND_ROBIN"
}

resource "openstack_lb_monitor_v2" "web" {
  pool_id     = openstack_lb_pool_v2.web.id
  type        = "TCP"
  delay       = 3
  timeout     = 2
  max_retries = 1
}

resource "openstack_lb_member_v2" "web" {
  for_each      = var.members
  name          = each.key
  pool_id       = openstack_lb_pool_v2.web.id
  address       = each.value.address
  protocol_port = 8080
  subnet_id     = each.value.subnet_id
  weight        = each.value.weight
}

output "vip" {
  value = openstack_lb_loadbalancer_v2.web.vip_address
}
