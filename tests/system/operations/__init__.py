"""Installing, checking and watching a node."""
