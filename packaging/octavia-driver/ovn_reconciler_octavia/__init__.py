"""The Octavia provider plug-in of ovn-reconciler."""
