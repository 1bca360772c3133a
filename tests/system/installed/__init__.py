"""The image, the RPM and the last release on a whole node. tests/packages/run builds them."""
