"""The step of Neutron's sync tool. It is loaded by Neutron, so it needs Neutron's libraries."""

from unittest.mock import Mock

import pytest
from ovn_reconciler_octavia import neutron_sync, sync


def test_neutrons_util_applies_only_when_it_repairs(binary, config, monkeypatch):
    monkeypatch.setattr(neutron_sync, "CONFIG_FILES", [config.with_name("absent"), config])
    for mode in ("off", "log"):
        neutron_sync.Synchronizer(Mock(), Mock(), mode).do_sync()
    assert not binary.exists()
    with pytest.raises(sync.SyncError, match="status 1"):
        neutron_sync.Synchronizer(Mock(), Mock(), "repair").do_sync()
    assert binary.read_text() == f"apply --octavia-config={config}\n"
    config.unlink()
    with pytest.raises(sync.SyncError, match=r"no octavia\.conf"):
        neutron_sync.Synchronizer(Mock(), Mock(), "repair").do_sync()


def test_neutrons_util_passes_the_drop_ins(binary, config, drop_ins, monkeypatch):
    monkeypatch.setattr(neutron_sync, "CONFIG_FILES", [config])
    with pytest.raises(sync.SyncError):
        neutron_sync.Synchronizer(Mock(), Mock(), "repair").do_sync()
    assert binary.read_text() == f"apply --octavia-config={config} --octavia-config={drop_ins}\n"
