"""The sync tools, with a script in the place of ovn-reconciler."""

import sys
from unittest.mock import Mock

import pytest
from oslo_config import cfg
from ovn_reconciler_octavia import neutron_sync, sync
from ovn_reconciler_octavia.driver import Driver


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Notes its arguments in the file returned, and exits with status 1."""
    script, noted = tmp_path / "ovn-reconciler", tmp_path / "arguments"
    script.write_text(f'#!/bin/sh\necho "$@" >{noted}\nexit 1\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return noted


@pytest.fixture
def config(tmp_path):
    file = tmp_path / "octavia.conf"
    file.touch()
    return file


def run_util(monkeypatch, *args):
    monkeypatch.setattr(sys, "argv", ["octavia-ovn-db-sync-util", *map(str, args)])
    return sync.main()


def test_util_passes_every_file_in_order_and_returns_the_status(program, config, monkeypatch):
    directory = config.with_name("conf.d")
    directory.mkdir()
    for name in ("b.conf", "a.conf", "notes.txt"):
        (directory / name).touch()
    assert run_util(monkeypatch, "--debug", "--config-file", config, "--config-dir", directory) == 1
    files = (config, directory / "a.conf", directory / "b.conf")
    assert program.read_text().split() == ["apply", *(f"--octavia-config={f}" for f in files)]


def test_util_names_a_missing_file_or_program(config, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(config.parent))
    assert run_util(monkeypatch, "--config-file", config.with_name("absent.conf")) == 2
    assert "absent.conf" in capsys.readouterr().err
    assert run_util(monkeypatch, "--config-file", config) == 2
    assert "Put it on PATH" in capsys.readouterr().err


def test_drivers_sync_raises_when_apply_fails(program, config, monkeypatch):
    conf = cfg.ConfigOpts()
    conf(["--config-file", str(config)])
    monkeypatch.setattr(cfg, "CONF", conf)
    with pytest.raises(sync.SyncError, match="status 1"):
        Driver().do_sync(provider="ovn")
    assert program.read_text() == f"apply --octavia-config={config}\n"


def test_neutrons_util_applies_only_when_it_repairs(program, config, monkeypatch):
    monkeypatch.setattr(neutron_sync, "CONFIG_FILES", [config.with_name("absent"), config])
    for mode in ("off", "log"):
        neutron_sync.Synchronizer(Mock(), Mock(), mode).do_sync()
    assert not program.exists()
    with pytest.raises(sync.SyncError, match="status 1"):
        neutron_sync.Synchronizer(Mock(), Mock(), "repair").do_sync()
    assert program.read_text() == f"apply --octavia-config={config}\n"
    config.unlink()
    with pytest.raises(sync.SyncError, match=r"no octavia\.conf"):
        neutron_sync.Synchronizer(Mock(), Mock(), "repair").do_sync()
