"""Lists the configuration that oslo.config has read, so that the daemon can read the same."""

import argparse
from pathlib import Path

from oslo_config import cfg


def config_paths(conf: cfg.ConfigOpts) -> list[Path]:
    """Return the files and directories in oslo.config's order, in which later ones win."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--config-file", dest="named", action="append", type=lambda x: (x, True))
    parser.add_argument("--config-dir", dest="named", action="append", type=lambda x: (x, False))
    # No public attribute has the order in which files and directories were named.
    named = parser.parse_known_args(conf._args)[0].named or []
    paths = []
    if not any(is_file for _, is_file in named):
        paths += conf.default_config_files
    if all(is_file for _, is_file in named):
        paths += [name for name in conf.default_config_dirs if Path(name).is_dir()]
    return [Path(name).expanduser() for name in (*paths, *(name for name, _ in named))]
