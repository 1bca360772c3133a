"""Measures the packets that a drain, an undrain and a gateway's death cost."""
