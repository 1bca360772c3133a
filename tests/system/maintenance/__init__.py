"""The manual's maintenance procedures, under systemd."""
