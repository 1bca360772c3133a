"""Record what the real oslo.config makes of seeded random INI files.

Usage, with oslo.config installed: record_oslo.py COUNT > fixtures/config/oslo.jsonl
"""

import json
import logging
import os
import random
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from oslo_config import cfg

SECTIONS = ["[DEFAULT]"] * 4 + ["[ovn]"] * 3 + ["[OVN]", "[default]", "[ ovn ]", "[x]"]
ODD_LINES = ["", " ", "# c", "; c", "  more", "\t# c", "  text = x", "[ovn", "[]", "x", "= 1"]
WORDS = ["a", "b c", "é", "#", " # c", ";", ",", ", ", "'", '"', "=", ":", "\\", "[", "\u00a0"]
DOLLARS = ["$", "$$", "\\$", "$1", "${", "}", "$other", "${other}", "$text", "${ovn.moved}"]
DOLLARS += ["$moved", "$ovn.text", "$unknown", "$Other", "$other.", "${x.text}"]
TYPED = {
    "flag": ["true", "No", "ON", "0", "1", "t", "y", "", "'yes'", "' yes'", "off # c"],
    "count": ["5", "+5", "-5", "010", "1_0", "1__0", "_1", "0x10", "1.0", "", "' 7 '", "' '"],
}
KEYS = ["text", "other", "moved", "items", "flag", "count"] * 3 + ["Text", "unknown"]
VARIABLES = ["OS_DEFAULT__OTHER", "OS_OVN__MOVED", "OS_DEFAULT__MOVED", "OS_default__TEXT"]


def value(rng: random.Random) -> str:
    pieces = WORDS + DOLLARS if rng.random() < 0.5 else WORDS
    quote = rng.choice(["", "", "", "'", '"'])
    return quote + "".join(rng.choices(pieces, k=rng.randrange(5))) + quote


def line(rng: random.Random) -> str:
    kind = rng.random()
    if kind < 0.15:
        return rng.choice(SECTIONS)
    if kind < 0.25:
        return rng.choice(ODD_LINES)
    key = rng.choice(KEYS)
    separator = rng.choice(["=", " = ", ":", "\t=\t"])
    return key + separator + (rng.choice(TYPED[key]) if key in TYPED else value(rng))


def file(rng: random.Random) -> str:
    head = [rng.choice(SECTIONS)] if rng.random() < 0.97 else []
    end = rng.choice(["\n", "\n", "\r\n", "\r", " \n"])
    lines = head + [line(rng) for _ in range(rng.randrange(1, 8))]
    return end.join(lines) + rng.choice([end, ""])


def read(files: list[str], directory: Path) -> dict[str, Any] | None:
    """Each option that is set, "!" for one that cannot be read; None for bad syntax."""
    conf = cfg.ConfigOpts()
    general = [cfg.StrOpt("text"), cfg.StrOpt("other", default="default")]
    general += [cfg.BoolOpt("flag"), cfg.IntOpt("count"), cfg.ListOpt("items")]
    grouped = [cfg.StrOpt("text"), cfg.StrOpt("moved", deprecated_group="DEFAULT")]
    conf.register_opts(general)
    conf.register_opts(grouped, group="ovn")
    args = []
    for index, text in enumerate(files):
        path = directory / f"{index}.conf"
        path.write_bytes(text.encode())
        args += ["--config-file", str(path)]
    try:
        conf(args, default_config_files=[], default_config_dirs=[])
    except cfg.ConfigFileParseError:
        return None
    values: dict[str, Any] = {}
    for prefix, group, options in [("", conf, general), ("ovn.", conf.ovn, grouped)]:
        for option in options:
            try:
                found = group[option.name]
            except (cfg.Error, RecursionError):
                found = "!"
            if found != option.default:
                values[prefix + option.name] = found
    return values


def main() -> None:
    logging.disable()
    rng = random.Random(1)
    with tempfile.TemporaryDirectory() as directory:
        for _ in range(int(sys.argv[1])):
            files = [file(rng) for _ in range(rng.randrange(1, 3))]
            env = {name: value(rng) for name in VARIABLES if rng.random() < 0.08}
            with mock.patch.dict(os.environ, env):
                values = read(files, Path(directory))
            print(json.dumps({"files": files, "env": env, "values": values}))


if __name__ == "__main__":
    main()
