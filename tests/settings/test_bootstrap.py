import site
import sys
from contextlib import nullcontext

import pytest

import bootstrap

INDEX = "https://download.pytorch.org/whl/"


@pytest.mark.parametrize(
    ("system", "report", "index"),
    [
        ("linux-x86_64", "", "cpu"),
        ("linux-aarch64", "NVIDIA-SMI has failed", "cpu"),
        ("win-amd64", "", None),
        ("macosx-arm64", "", None),
        ("win-amd64", "581.29, 12.0", "cu130"),
        ("win-amd64", "576.02, 12.0", "cu128"),
        ("linux-x86_64", "580.65.06, 6.1", "cu126"),
        ("linux-x86_64", "550.54.15, 9.0\n550.54.15, 9.0", "cu126"),
    ],
)
def test_the_build_of_torch_fits_the_machine(system, report, index):
    arguments = bootstrap.torch_arguments(system, bootstrap.parse_card(report), "2.14.0, 2.13.0")
    assert arguments[1:] == (["--index-url", INDEX + index] if index else [])


def test_a_cpu_build_that_pip_offers_is_preferred():
    listing = "Available versions: 2.14.0, 2.13.0+cpu, 2.13.0, 2.9.1+cpu"
    assert bootstrap.torch_arguments("linux-x86_64", None, listing) == ["torch==2.13.0+cpu"]
    assert INDEX + "cpu" in bootstrap.torch_arguments("linux-x86_64", None, "2.5.1+cpu")


@pytest.mark.parametrize(
    ("python", "system", "cause"),
    [
        ((3, 9), "linux-x86_64", "this is Python 3.9"),
        ((3, 15), "win-amd64", r"this is Python 3.15.*py -3.13"),
        ((3, 12), "macosx-x86_64", "Intel Macs"),
        ((3, 12), "win32", "built for win32"),
    ],
)
def test_an_unsupported_pair_is_named(python, system, cause):
    with pytest.raises(bootstrap.SetupError, match=cause):
        bootstrap.check_support(python, system)


@pytest.mark.parametrize(
    ("path", "long_paths", "problem"),
    [
        ("C:/José M/.venv", False, None),
        ("C:/田中/.venv", False, "code page"),
        ("C:/R&D/.venv", True, "has an &"),
        ("C:/" + "a" * 108, False, "over 110"),
        ("C:/" + "a" * 108, True, None),
    ],
)
def test_a_folder_that_would_fail_on_windows_is_refused(path, long_paths, problem):
    refusal = pytest.raises(bootstrap.SetupError, match=f"{problem}.*PLAYFLEET_VENV")
    with refusal if problem else nullcontext():
        bootstrap.check_windows_path(path, "cp1252", long_paths)


def test_advice_fits_the_system(monkeypatch, tmp_path):
    assert "python3-venv" in bootstrap.venv_cure("linux-x86_64")
    assert "python3-venv" not in bootstrap.venv_cure("win-amd64")
    monkeypatch.setattr(bootstrap, "WINDOWS", True)
    assert f"$env:Path = '{tmp_path / 'Scripts'};'" in bootstrap.how_to_run(tmp_path)


def test_only_a_finished_installation_is_not_repeated(tmp_path, monkeypatch):
    steps = []

    def step(title, _cure, *_command):
        steps.append(title)
        if len(steps) == 3:
            raise bootstrap.SetupError("The network went down.")

    monkeypatch.setattr(bootstrap, "step", step)
    monkeypatch.setenv("PLAYFLEET_TORCH", "torch==2.13.0")
    with pytest.raises(bootstrap.SetupError):
        bootstrap.install(tmp_path)
    bootstrap.install(tmp_path)
    bootstrap.install(tmp_path)
    once = [f"creating {tmp_path}", "installing torch==2.13.0", "installing playfleet"]
    assert steps == once * 2


def test_a_checkout_with_an_accent_is_found_in_any_code_page(tmp_path, monkeypatch):
    monkeypatch.setattr(bootstrap, "ROOT", tmp_path / "José")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    file = tmp_path / "Lib" / "site-packages" / "_playfleet.pth"
    file.parent.mkdir(parents=True)
    file.write_text(str(bootstrap.ROOT), encoding="utf-8")
    bootstrap.escape_checkout_path(tmp_path)
    site.addsitedir(str(file.parent))
    assert file.read_bytes().isascii() and str(bootstrap.ROOT) in sys.path
