"""The tests of holding and fencing again, with `exposing_method = vrf`."""
