"""Every mode but `underlay`, with real packets."""
