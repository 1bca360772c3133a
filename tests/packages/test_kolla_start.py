"""The image's default command, in the image's own root."""

import json

import pytest

from release import PACKAGES, run

CONFIG = "var/lib/kolla/config_files/config.json"


@pytest.fixture
def root(tmp_path):
    run("cp", "-a", "--link", PACKAGES / "bundle/rootfs", tmp_path / "root")
    return tmp_path / "root"


def start(root, files, status=0):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text if isinstance(text, str) else json.dumps(text))
    path = "PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin"
    return run("env", "-i", path, "chroot", root, "kolla_start", status=status)


def test_it_copies_patterns_files_and_directories_and_merges_only_if_asked(root):
    copies = [
        {"source": "/src/*", "dest": "/to/all/"},
        {"source": "/src/one $(file)", "dest": "/to/renamed"},
        {"source": "/src/tree", "dest": "/to/merged", "merge": True},
        {"source": "/src/tree", "dest": "/to/replaced"},
        {"source": "/absent/*", "dest": "/to/", "optional": True},
    ]
    files = dict.fromkeys(
        ("src/one $(file)", "src/tree/new", "to/merged/old", "to/replaced/old"), "x"
    )
    files[CONFIG] = {"command": "grep -rl x /to", "config_files": copies}
    assert sorted(start(root, files).splitlines()) == [
        "/to/all/one $(file)",
        "/to/all/tree/new",
        "/to/merged/new",
        "/to/merged/old",
        "/to/renamed",
        "/to/replaced/new",
    ]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", 'is not a JSON file with a "command"'),
        ("{", 'is not a JSON file with a "command"'),
        ({"command": " "}, 'is not a JSON file with a "command"'),
        (
            {"command": "true", "config_files": [{"source": "/etc"}]},
            'needs a "source" and a "dest"',
        ),
    ],
)
def test_a_bad_file_is_named(root, config, cause):
    assert f"/{CONFIG} {cause}" in start(root, {CONFIG: config}, status=2)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("etc/ovn-bgp-agent/bgp-agent.conf", "[DEFAULT]\nbgp_AS = many\n"),
        ("etc/ovn-reconciler/ovn-reconciler.toml", 'bgp_AS = "many"\n'),
    ],
)
def test_without_kollas_file_the_daemon_reads_the_one_that_is_mounted(root, name, text):
    """A bad value ends it before it touches anything."""
    said = start(root, {name: text}, status=2)
    assert f"/{name}" in said
    assert "bgp_AS" in said
