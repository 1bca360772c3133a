"""The sync tools, with a script in the place of ovn-reconciler."""

import contextlib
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
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return noted


@pytest.fixture
def config(tmp_path):
    file = tmp_path / "octavia.conf"
    file.touch()
    return file


def run_util(monkeypatch, *args):
    monkeypatch.setattr(sys, "argv", ["octavia-ovn-db-sync-util", *map(str, args)])
    return sync.main()


@pytest.fixture
def drop_ins(tmp_path):
    """The first place where oslo.config looks for octavia.conf.d."""
    directory = tmp_path / "home/.octavia/octavia.conf.d"
    directory.mkdir(parents=True)
    return directory


def test_util_passes_what_it_was_given_and_returns_the_status(
    program, config, drop_ins, monkeypatch
):
    directory = config.with_name("conf.d")
    directory.mkdir()
    assert run_util(monkeypatch, "--debug", "--config-file", config, "--config-dir", directory) == 1
    assert program.read_text() == f"apply --octavia-config={config} --octavia-config={directory}\n"


def test_every_tool_passes_the_drop_ins_that_oslo_config_finds(
    program, config, drop_ins, monkeypatch
):
    conf = cfg.ConfigOpts()
    conf([], project="octavia", default_config_files=[str(config)])
    monkeypatch.setattr(cfg, "CONF", conf)
    monkeypatch.setattr(neutron_sync, "CONFIG_FILES", [config])
    for tool in (
        lambda: run_util(monkeypatch, "--config-file", config),
        lambda: Driver().do_sync(provider="ovn"),
        neutron_sync.Synchronizer(Mock(), Mock(), "repair").do_sync,
    ):
        with contextlib.suppress(sync.SyncError):
            tool()
        assert (
            program.read_text() == f"apply --octavia-config={config} --octavia-config={drop_ins}\n"
        )
        program.unlink()


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("password hunter2", "names the line"),
        ("debug = true\n  password = hunter2", "an indented line"),
        ("use_stderr = true\n  password = hunter2", "an indented line"),
        ("log_dir = /a\n  password = top$hunter2", "an indented line"),
    ],
)
def test_util_does_not_quote_a_bad_line(program, config, monkeypatch, capsys, lines, cause):
    config.write_text(f"[DEFAULT]\n{lines}\n")
    assert run_util(monkeypatch, "--config-file", config) == 2
    said = capsys.readouterr().err
    assert cause in said
    assert "hunter2" not in said


def test_util_still_names_a_bad_flag(monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run_util(monkeypatch, "--nonsense")
    assert "--nonsense" in capsys.readouterr().err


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
