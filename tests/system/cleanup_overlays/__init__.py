"""`cleanup` in each mode but the underlay, on a rig where no other test has run a daemon."""
