"""Runs ruff on all code, and mypy and import-linter on the source. Run it with `make lint`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from source_tree import ROOT, link_package


def passes(folder: Path, *command: str) -> bool:
    return subprocess.run([sys.executable, *command], cwd=folder, check=False).returncode == 0


def main() -> int:
    results = [passes(ROOT, "-m", "ruff", "check", "."), passes(ROOT, "-m", "ruff", "format", "--check", ".")]
    with tempfile.TemporaryDirectory() as name:
        # Neither checker can see through the package_dir mapping of setup.cfg.
        link_package(folder := Path(name))
        shutil.copy(ROOT / "pyproject.toml", folder)
        scripts = [path for path in (ROOT / "tools").iterdir() if path.name not in ("irtool", "__pycache__")]
        for path in [*scripts, *ROOT.glob("examples/*.py")]:
            (folder / path.name).symlink_to(path)
        results.append(passes(folder, "-m", "mypy", "--cache-dir", str(ROOT / ".mypy_cache"), "."))
        results.append(
            passes(folder, "-c", "from importlinter.cli import lint_imports; exit(lint_imports(no_logo=True))")
        )
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
