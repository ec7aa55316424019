"""Installed away from the checkout, with its prompts, tasks and Dockerfiles inside."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--isolated", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What git would keep of this tree."""
    folder = tmp_path_factory.mktemp("source") / "kernelgym"
    hidden_folders = [path.name for path in ROOT.glob(".*") if path.is_dir()]
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(*hidden_folders, ".git", "__pycache__"))
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for arguments in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "all"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.mark.parametrize(("origin", "language"), [("wheel", "triton"), ("git", "cpp")])
def test_it_does_its_main_job(origin, language, repository, tmp_path):
    home = tmp_path / "my environment"
    venv.create(home)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    # Our dependencies serve. A folder named in a .pth file brings none of its own .pth files, so no checkout.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    target = f"git+{repository.as_uri()}"
    if origin == "wheel":
        run(*PIP, "wheel", *OFFLINE, repository, cwd=tmp_path)
        (target,) = tmp_path.glob("*.whl")
    python, command = home / "bin" / "python", home / "bin" / "kernelgym"
    run(python, *PIP[1:], "install", "--ignore-installed", *OFFLINE, target, cwd=tmp_path)

    shipped = {path.relative_to(packages / "kernelgym") for path in (packages / "kernelgym").rglob("*")}
    for file in run("git", "ls-files", "kernelgym", "prompts", "tasks", "sandboxes", cwd=repository).split():
        assert (
            Path(file.removeprefix("kernelgym/") if file.startswith("kernelgym/") else f"data/{file}")
            in shipped
        )
    where = run(
        python, "-c", "from kernelgym.assets import asset_dir; print(asset_dir('tasks'))", cwd=tmp_path
    )
    assert Path(where.strip()).is_relative_to(packages)

    choices = f"--suite smoke --tasks relu --language {language} --dtype float32 --effort quick --out run"
    run(command, "eval", "--model", "baseline", "--sandbox", "local", *choices.split(), cwd=tmp_path)
    assert json.loads((tmp_path / "run" / "records.jsonl").read_text())["verdict"] == "correct"
    run(command, "leaderboard", "run", "--out", "site", cwd=tmp_path)
    assert "baseline" in (tmp_path / "site" / "index.html").read_text()
    assert "aten.relu.default" in run(command, "export", "run", "--out", "winners", cwd=tmp_path)
