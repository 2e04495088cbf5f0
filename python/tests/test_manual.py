"""Runs the commands and Python programs of the README and the tutorial, in their order and in one folder.

Their Rust programs are doc tests of the crate.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMAND = Path(os.environ.get("BACKDRIVE_COMMAND", ROOT / "target/release/backdrive"))
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# These build, install and test the project, which is how this test comes to run.
SET_UP = ("cargo run --release", "cargo install --path .", "scripts/test")


def shell(command):
    path = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-ec", command], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


def shows(printed, shown):
    """Whether the output begins as the page shows it, where … stands for any text."""
    return re.match(".*?".join(re.escape(part) for part in shown.strip().split("…")), printed, re.DOTALL)


def run_script(text):
    for command in text.replace("\\\n", "").splitlines():
        if command.partition("#")[0].strip() not in SET_UP:
            shell(command)


def run_transcript(text):
    for exchange in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, _, shown = exchange.partition("\n")
        printed = shell(command)
        assert shows(printed, shown), f"{command}\n{printed}"


@pytest.mark.parametrize(("page", "last_result"), [("README.md", "three.png"), ("docs/tutorial.md", "best.csv")])
def test_the_page_runs_as_it_is_written(page, last_result, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "assets", tmp_path / "assets")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, file, text in BLOCK.findall((ROOT / page).read_text(encoding="utf-8")):
        match language:
            case "sh":
                run_script(text)
            case "console":
                run_transcript(text)
            case "python":
                exec(text, names)
            case "csv":
                Path(file).write_text(text)
            case _:
                assert language in ("rust", "toml")
    assert Path(last_result).exists()
