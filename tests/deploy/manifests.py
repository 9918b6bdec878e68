"""The overlays as Kustomize renders them."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
import yaml

K8S = Path(__file__).parents[2] / "k8s"
OVERLAYS = sorted(f"overlays/{path.name}" for path in (K8S / "overlays").iterdir())


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")


def rendered(folder):
    needs("kubectl")
    return list(yaml.safe_load_all(_kustomize(folder)))


@cache
def _kustomize(folder):
    return subprocess.check_output(["kubectl", "kustomize", K8S / folder])


def only(objects, kind):
    (found,) = [each for each in objects if each["kind"] == kind]
    return found


def cluster_of(item):
    return item["spec"] if item["kind"] == "RayCluster" else item["spec"].get("rayClusterSpec")


def pod_templates(objects):
    for item in (each for each in objects if "spec" in each):
        if cluster := cluster_of(item):
            yield cluster["headGroupSpec"]["template"]
            yield from (group["template"] for group in cluster["workerGroupSpecs"])
        keys = ("template", "submitterPodTemplate")
        yield from (item["spec"][key] for key in keys if key in item["spec"])
