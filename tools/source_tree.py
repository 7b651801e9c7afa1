"""Makes the source tree importable as `irtool` without installing it, and runs a script that way.

Usage: source_tree.py ARGUMENT..., where the arguments are those of `python`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def link_package(folder: Path) -> None:
    """Lay out `folder/irtool` as setup.cfg installs it."""
    (package := folder / "irtool").mkdir()
    parts = [ROOT / name for name in ("ir", "translator", "passes", "backends")]
    for path in [*parts, *(ROOT / "tools" / "irtool").iterdir()]:
        if path.name != "__pycache__":
            (package / path.name).symlink_to(path)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        link_package(Path(folder))
        # Python would put a script's own folder first, where tools/irtool is only a part of the package.
        search_path = os.pathsep.join(filter(None, [folder, str(ROOT / "tools"), os.environ.get("PYTHONPATH")]))
        return subprocess.call([sys.executable, "-P", *sys.argv[1:]], env=os.environ | {"PYTHONPATH": search_path})


if __name__ == "__main__":
    sys.exit(main())
