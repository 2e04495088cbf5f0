"""The folder that `setup` fills, and how to give up."""

import os
import sys
from pathlib import Path
from typing import NoReturn

USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("BACKDRIVE_GPU_KIT") or USER_CACHE / "backdrive-gpu-kit").resolve()
# Not 1 or 2, which are backdrive's own.
FAILED = 70


def fail(message: str) -> NoReturn:
    sys.stdout.flush()
    print(f"isa: {message}", file=sys.stderr)
    sys.exit(FAILED)


def cached(name: str) -> Path:
    if not (CACHE / name).exists():
        fail(f"{CACHE / name} is missing: run `{Path(__file__).with_name('setup')}` first")
    return CACHE / name
