"""Installs the trainers that we are compared with, each in an environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

_HERE = Path(__file__).parent
PEERS = Path(os.environ.get("PLAYFLEET_PEERS", _HERE / ".peers"))
RELEASED, _RELEASED_COMMIT = PEERS / "released", "35a1230"

_MLAGENTS_NEEDS = [
    *("numpy==1.23.5", "protobuf==3.20.3", "grpcio", "h5py", "Pillow", "pyyaml", "six", "attrs"),
    *("cattrs<1.7", "tensorboard<2.17", "onnx==1.15.0", "cloudpickle", "filelock"),
    *("huggingface_hub", "setuptools<80"),
]
# Current torch exports ONNX in a way that mlagents 1.1.0 cannot use.
_MLAGENTS_LAUNCHER = """\
import functools, torch
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
from mlagents.trainers.learn import main
if __name__ == "__main__":
    main()
"""


def mlagents() -> list[str]:
    """The command that stands for `mlagents-learn`, at its best: with protobuf's C++ build.

    Needs Python 3.11 and micromamba. pip's protobuf 3.20 is pure Python there, and half as fast.
    """
    home = PEERS / "mlagents"
    python, launcher = home / "bin" / "python", home / "learn.py"
    if not launcher.exists():
        pip = [python, "-m", "pip", "install", "--quiet"]
        unpinned = ["--no-deps", "--ignore-requires-python"]
        conda = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        for command in (
            [sys.executable, "-m", "venv", "--clear", home],
            [*pip, "torch==2.13.0"],
            [*pip, *unpinned, "mlagents==1.1.0", "mlagents-envs==1.1.0"],
            [*pip, *_MLAGENTS_NEEDS],
            [*conda, "--prefix", home / "conda", "python=3.11", "protobuf=3.20.3"],
        ):
            subprocess.run(list(map(str, command)), check=True)
        protobuf = Path("lib/python3.11/site-packages/google/protobuf")
        shutil.rmtree(home / protobuf)
        (home / protobuf).symlink_to((home / "conda" / protobuf).absolute())
        check = (
            "from google.protobuf.internal import api_implementation as a; assert a.Type()=='cpp'"
        )
        subprocess.run([python, "-c", check], check=True)
        launcher.write_text(_MLAGENTS_LAUNCHER)
    return [str(python), str(launcher)]


def released() -> list[str]:
    """The command of playfleet 0.1.0, from this clone's history, with this Python's packages."""
    if not RELEASED.exists():
        git = ["git", "-C", _HERE.parent, "archive", _RELEASED_COMMIT]
        archive = subprocess.run(git, check=True, capture_output=True).stdout
        RELEASED.mkdir(parents=True)
        subprocess.run(["tar", "-xC", RELEASED], input=archive, check=True)
    return ["env", f"PYTHONPATH={RELEASED}", sys.executable, "-m", "cluster", "train"]


def stable_baselines() -> list[str]:
    """Stable-Baselines3, and godot-rl without its old pins, as a command like ours."""
    packages = ["stable-baselines3", "wget", "huggingface_hub"], ["--no-deps", "godot-rl==0.8.2"]
    return [_python_with("stable-baselines3", *packages), str(_HERE / "sb3_peer.py")]


def rllib() -> list[str]:
    return [_python_with("rllib", ["ray[rllib]"]), str(_HERE / "rllib_peer.py")]


def _python_with(name: str, *installs: list[str]) -> str:
    """The Python of an environment with torch and these arguments' packages."""
    home = PEERS / name
    python, done = str(home / "bin" / "python"), home / "installed"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        for arguments in (["torch==2.13.0"], *installs):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
        done.touch()
    return python
