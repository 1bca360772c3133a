"""What the clients of a load balancer see, by each path, as its settings change."""
