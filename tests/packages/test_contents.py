"""Every piece has its checksum, its bill of materials, and a binary for its own processor."""

import hashlib
import json
import os
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from release import MACHINES, PACKAGES, ROOT, VERSION, expect_plan, files, run

ARCHES = ["amd64", pytest.param("arm64", marks=pytest.mark.full)]
KINDS = list(files("amd64"))


def extract(kind, piece, directory):
    """Return the binary."""
    if kind == "deb":
        run("dpkg-deb", "--extract", piece, directory)
    elif kind == "rpm":
        run("sh", "-c", 'rpm2archive - <"$0" | tar -xz', piece, cwd=directory)
    elif kind in ("docker", "oci"):
        run("skopeo", "copy", f"{kind}-archive:{piece}", "oci:layout:image", cwd=directory)
        run("umoci", "unpack", "--image", "layout:image", "bundle", cwd=directory)
    else:
        run("python3", "-m", "zipfile", "--extract", piece, directory)
    [binary] = directory.glob("**/bin/ovn-reconciler")
    binary.chmod(0o755)
    return binary


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_checksums_hold_and_the_bill_of_materials_is_valid(kind, arch):
    piece = files(arch)[kind]
    checked = run("sha256sum", "--check", f"{piece.name}.sha256", cwd=PACKAGES)
    assert checked == f"{piece.name}: OK\n{piece.name}.cdx.json: OK\n"
    text = (PACKAGES / f"{piece.name}.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_5).validate_str(text) is None
    bill = json.loads(text)
    [digest] = bill["metadata"]["component"]["hashes"]
    assert digest["content"] == hashlib.sha256(piece.read_bytes()).hexdigest()
    names = {component["name"] for component in bill["components"]}
    assert names >= {"rustls", "ring", "tokio"}
    assert not names & {"testkit", "windows-sys"}
    assert ("libc6" in names) == (kind in ("docker", "oci"))
    unsummed = {
        it["name"] for it in bill["components"] if "cargo" in it["purl"] and "hashes" not in it
    }
    assert unsummed == {"ovn-reconciler", "reconcilers"}
    assert str(ROOT) not in text


@pytest.mark.full
@pytest.mark.parametrize("arch", MACHINES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_binary_prints_alphas_plan_with_the_oldest_c_library(kind, arch, tmp_path):
    binary = extract(kind, files(arch)[kind], tmp_path)
    oldest = os.environ[f"OLDEST_{arch.upper()}"]
    [loader] = Path(oldest).glob("*/sysroot/lib64/ld-linux-*.so.?")
    emulator = ["qemu-aarch64-static"] * (arch == "arm64")
    assert "version 2.34." in run(*emulator, loader, "--version")
    libraries = f"{loader.parent}:{oldest}/lib"
    expect_plan(tmp_path, *emulator, loader, "--library-path", libraries, binary)


@pytest.mark.parametrize("arch", ARCHES)
def test_each_package_names_its_processor_and_its_c_library(arch):
    pieces = files(arch)
    fields = run("dpkg-deb", "--field", pieces["deb"], "Architecture", "Depends")
    assert fields.startswith(f"Architecture: {arch}\nDepends: libc6 (>= 2.34), ")
    assert run("rpm", "-qp", "--queryformat", "%{ARCH}", pieces["rpm"]) == MACHINES[arch]
    assert "libc.so.6(GLIBC_2.34)(64bit)" in run("rpm", "-qp", "--requires", pieces["rpm"])
    for kind in ("docker", "oci"):
        image = json.loads(run("skopeo", "inspect", f"{kind}-archive:{pieces[kind]}"))
        assert image["Architecture"] == arch


def test_a_binary_for_another_processor_is_refused(tmp_path):
    said = run(ROOT / "packaging/build-deb", "--arch", "arm64", tmp_path, status=2)
    assert "is not a program for arm64" in said
    assert not any(tmp_path.iterdir())


def test_the_changelog_starts_with_this_version():
    assert f"# Changelog\n\n## {VERSION}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.full
def test_cargo_installs_the_last_commit_from_its_url(tmp_path):
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    source = ("--git", f"file://{ROOT}", "--rev", commit)
    # In a directory that has been used, cargo would take the working tree's build for the commit's.
    places = ("--root", tmp_path, "--target-dir", tmp_path / "target")
    run("cargo", "install", "--locked", *source, *places, "ovn-reconciler", cwd=tmp_path)
    expect_plan(tmp_path, tmp_path / "bin/ovn-reconciler")
