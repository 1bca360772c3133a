"""The sync tools, with a script in the place of ovn-reconciler."""

import sys

import pytest
from oslo_config import cfg
from ovn_reconciler_octavia import program, sync
from ovn_reconciler_octavia.config_paths import config_paths
from ovn_reconciler_octavia.driver import Driver


def run_util(monkeypatch, *args):
    monkeypatch.setattr(sys, "argv", ["octavia-ovn-db-sync-util", *map(str, args)])
    return sync.main()


def test_util_passes_what_it_was_given_and_returns_the_status(
    binary, config, drop_ins, monkeypatch
):
    directory = config.with_name("conf.d")
    directory.mkdir()
    assert run_util(monkeypatch, "--debug", "--config-file", config, "--config-dir", directory) == 1
    assert binary.read_text() == f"apply --octavia-config={config} --octavia-config={directory}\n"


@pytest.mark.parametrize(
    "words",
    [
        "",
        "--config-file {file}",
        "--config-dir {directory}",
        "--config-dir={directory} --config-file={file}",
        "--config-file {file} --config-dir {directory} --config-file {usual}",
    ],
)
def test_paths_are_in_the_order_in_which_oslo_config_reads(binary, config, drop_ins, words):
    places = {"usual": config, "file": config.with_name("other.conf")}
    places["directory"] = config.with_name("named.d")
    places["directory"].mkdir()
    for path in (*places.values(), drop_ins):
        (path / "one.conf" if path.is_dir() else path).write_text(f"[DEFAULT]\nread = {path}\n")
    conf = cfg.ConfigOpts()
    conf.register_opt(cfg.MultiStrOpt("read"))
    conf(words.format(**places).split(), project="octavia", default_config_files=[str(config)])
    assert [str(path) for path in config_paths(conf)] == conf.read


def test_util_prefers_the_wheels_binary_to_that_on_the_path(binary, config, monkeypatch, capsys):
    bundled = config.with_name("bundled")
    bundled.write_text("#!/bin/sh\nexit 7\n")
    monkeypatch.setattr(program, "BUNDLED", bundled)
    assert run_util(monkeypatch, "--config-file", config) == 2
    assert f"Cannot run {bundled}: Permission denied. Install" in capsys.readouterr().err
    bundled.chmod(0o755)
    assert run_util(monkeypatch, "--config-file", config) == 7


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("password hunter2", "names the line"),
        ("debug = true\n  password = hunter2", "an indented line"),
        ("use_stderr = true\n  password = hunter2", "an indented line"),
        ("log_dir = /a\n  password = top$hunter2", "an indented line"),
    ],
)
def test_util_does_not_quote_a_bad_line(binary, config, monkeypatch, capsys, lines, cause):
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


def test_drivers_sync_raises_when_apply_fails(binary, config, monkeypatch):
    conf = cfg.ConfigOpts()
    conf(["--config-file", str(config)])
    monkeypatch.setattr(cfg, "CONF", conf)
    with pytest.raises(sync.SyncError, match="status 1"):
        Driver().do_sync(provider="ovn")
    assert binary.read_text() == f"apply --octavia-config={config}\n"
