"""k8s/, against a real API server that holds KubeRay's CRDs. No pod is started."""

import os
import re
import shlex
import subprocess

import pytest
import yaml

from playfleet.core.errors import UsageError
from playfleet.settings.schema import RunSettings
from playfleet_cluster.cli.options import settings_for
from playfleet_cluster.cli.parser import parse
from playfleet_cluster.runtime.resources import ResourceRequest
from tests.deploy.manifests import K8S, OVERLAYS, cluster_of, needs, only, pod_templates, rendered
from tests.shared import shared

RAY_OVERLAYS = [name for name in OVERLAYS if name != "overlays/tensorboard"]
JOBS = [name for name in OVERLAYS if name.startswith("overlays/job")]

CLUSTER = "spec.rayClusterSpec"
WORKERS = f"{CLUSTER}.workerGroupSpecs.0"
HEAD = f"{CLUSTER}.headGroupSpec.template.spec"
GONE = object()

# Each is one change to the RayJob: where, to what, and a word of the refusal.
REFUSED = {
    "unknown field": ("spec.entryPoint", "x", "unknown field"),
    "wrong type": (f"{WORKERS}.rayStartParams.num-cpus", 2, "must be of type string"),
    "wrong unit": (f"{HEAD}.containers.0.resources.limits.memory", "4GB", "4GB"),
    "nameless group": (f"{WORKERS}.groupName", GONE, "groupName"),
}
REFUSED_ONLY_AS_A_POD = {
    "mount without volume": (f"{HEAD}.volumes", [], "Not found"),
    "bad container name": (f"{HEAD}.containers.0.name", "Head_1", "RFC 1123"),
    "no image": (f"{HEAD}.containers.0.image", GONE, "Required value"),
    "root": (f"{HEAD}.securityContext.runAsUser", 0, "PodSecurity"),
}
LET_THROUGH = {
    "no entrypoint": ("spec.entrypoint", GONE),
    "misspelt flag": ("spec.entrypoint", "playfleet train --auto-resum3"),
    "no cluster": (CLUSTER, GONE),
    "unknown mode": ("spec.submissionMode", "Nonsense"),
    "minimum above maximum": (f"{WORKERS}.minReplicas", 99),
    "broken runtime env": ("spec.runtimeEnvYAML", "env_vars: ["),
    "hashed config name": (f"{HEAD}.volumes.2.configMap.name", "playfleet-config-7h2k"),
}

SCRIPT = """
set -e
kubectl apply -k "$1/setup"
kubectl apply -f "$1/setup/volume.yaml"
for case in *.yaml; do
    kubectl apply --dry-run=server -f "$case" >"$case.said" 2>&1 && echo accepted >"$case.said"
done
true
"""


def broken(path, value, *_):
    objects = rendered("overlays/job")
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    block = only(objects, "RayJob")
    for key in parents:
        block = block[key]
    if value is GONE:
        del block[last]
    else:
        block[last] = value
    return objects


def as_pods(objects):
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {**template.get("metadata", {}), "name": f"p{n}", "namespace": "playfleet"},
            "spec": template["spec"],
        }
        for n, template in enumerate(pod_templates(objects))
    ]


def ask_the_server(cases, folder):
    """What it says to each list of objects."""
    needs("etcd", "kube-apiserver", "openssl", "ip")
    shared("corpus/kuberay")
    if os.geteuid():
        pytest.skip("a private network for the API server needs root")
    for number, objects in enumerate(cases.values()):
        (folder / f"{number}.yaml").write_text(yaml.safe_dump_all(objects))
    command = [shared("tools/test-kube-api"), "bash", "-c", SCRIPT, "bash", K8S]
    subprocess.run(command, cwd=folder, check=True)
    return {name: (folder / f"{n}.yaml.said").read_text().strip() for n, name in enumerate(cases)}


@pytest.mark.slow
def test_the_server_accepts_every_overlay_and_refuses_broken_ones(tmp_path):
    """One test, so that one server serves all cases however the suite is spread."""
    good = {name: rendered(name) + as_pods(rendered(name)) for name in OVERLAYS}
    good |= {name: broken(*change) for name, change in LET_THROUGH.items()}
    good |= {f"{name}, in a job": broken(*c) for name, c in REFUSED_ONLY_AS_A_POD.items()}
    bad = {name: broken(*change) for name, change in REFUSED.items()}
    bad |= {name: as_pods(broken(*change)) for name, change in REFUSED_ONLY_AS_A_POD.items()}
    said = ask_the_server(good | bad, tmp_path)
    assert {name: said[name] for name in good} == dict.fromkeys(good, "accepted")
    for name, (_, _, reason) in (REFUSED | REFUSED_ONLY_AS_A_POD).items():
        assert reason in said[name], name


def check_job(objects):
    """What the server lets through."""
    job = only(objects, "RayJob")["spec"]
    program, *arguments = shlex.split(job["entrypoint"])
    flags = dict(parse(arguments).given)
    assert program == "playfleet"
    assert flags["--auto-resume"]
    assert job["backoffLimit"] > 0
    assert job["submissionMode"] == "K8sJobMode"
    assert job["shutdownAfterJobFinishes"]
    assert int(yaml.safe_load(job["runtimeEnvYAML"])["env_vars"]["RAY_JOB_STOP_WAIT_TIME_S"]) >= 60
    for group in job["rayClusterSpec"]["workerGroupSpecs"]:
        assert group["minReplicas"] <= group["replicas"] <= group["maxReplicas"]
    mounts = mounts_of(job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"])
    assert mounts["/config"]["configMap"]["name"] == only(objects, "ConfigMap")["metadata"]["name"]
    results = flags["--results-dir"]
    assert "://" in results or "persistentVolumeClaim" in mounts[results]


def mounts_of(pod):
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    return {m["mountPath"]: volumes[m["name"]] for m in pod["containers"][0]["volumeMounts"]}


@pytest.mark.parametrize("overlay", JOBS)
def test_a_job_resumes_on_retry_from_results_that_outlive_it(overlay, tmp_path):
    objects = rendered(overlay)
    check_job(objects)
    options = parse(shlex.split(only(objects, "RayJob")["spec"]["entrypoint"])[1:])
    assert options.config.parent.as_posix() == "/config"
    text = only(objects, "ConfigMap")["data"][options.config.name]
    options.config = tmp_path / "config.yaml"
    options.config.write_text(text)
    assert settings_for(options).notes == []


@pytest.mark.parametrize("fault", LET_THROUGH)
def test_what_the_server_lets_through_is_caught_here(fault):
    objects = broken(*LET_THROUGH[fault])
    with pytest.raises((AssertionError, KeyError, yaml.YAMLError, UsageError)):
        check_job(objects)


@pytest.mark.parametrize("overlay", RAY_OVERLAYS)
def test_clusters_are_private_sized_and_have_time_to_save(overlay):
    objects = rendered(overlay)
    (cluster,) = [cluster_of(item) for item in objects if item["kind"].startswith("Ray")]
    head = cluster["headGroupSpec"]
    assert {item["kind"] for item in objects} <= {"RayCluster", "RayJob", "ConfigMap"}
    assert (cluster["authOptions"]["mode"], head["serviceType"]) == ("token", "ClusterIP")
    assert f"ray=={cluster['rayVersion']} " in (K8S / "Dockerfile").read_text()
    for group in [head, *cluster["workerGroupSpecs"]]:
        pod = group["template"]["spec"]
        assert mounts_of(pod)["/dev/shm"]["emptyDir"]["medium"] == "Memory"
        assert pod["containers"][0]["resources"]["limits"].keys() >= {"cpu", "memory"}
    pod = head["template"]["spec"]
    hook = " ".join(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"])
    stop = parse(shlex.split(hook.partition("playfleet ")[2].partition("&")[0]))
    assert 60 <= stop.timeout < pod["terminationGracePeriodSeconds"]


@pytest.mark.parametrize("overlay", RAY_OVERLAYS)
def test_the_pods_that_rays_autoscaler_can_add_hold_a_run(overlay):
    reader = pytest.importorskip("ray.autoscaler._private.kuberay.autoscaling_config")
    (cluster,) = [cluster_of(item) for item in rendered(overlay) if item["kind"].startswith("Ray")]
    kinds = reader._generate_available_node_types_from_ray_cr_spec(cluster)
    del kinds["headgroup"]
    pods = [kind["resources"] for kind in kinds.values() if kind["max_workers"]]

    run = ResourceRequest.of(
        RunSettings.model_validate({"fleet_settings": {"address": "auto"}}), pods
    )
    assert run.shortfall(pods) is None
    assert ("GPU" in run.learner) == ("gpu" in overlay)


@pytest.mark.parametrize("overlay", [name for name in OVERLAYS if "gpu-spot" in name])
def test_only_the_engines_are_on_spot_nodes_and_only_the_learner_has_a_gpu(overlay):
    head, engines, learner, *_ = (t["spec"] for t in pod_templates(rendered(overlay)))
    assert ["affinity" in pod for pod in (head, engines, learner)] == [False, True, False]
    containers = [pod["containers"][0] for pod in (head, engines, learner)]
    assert [c["resources"]["limits"].get("nvidia.com/gpu") for c in containers] == [None, None, 1]
    assert [c["image"].rpartition(":")[2] for c in containers] == ["cpu", "cpu", "cuda"]


@pytest.mark.parametrize("overlay", JOBS)
def test_a_head_that_stays_away_fails_the_submitter_before_kuberay_gives_up(overlay):
    """Each of its pods starts, fails its probe, and is followed by a Job's doubling back-off."""
    job = only(rendered(overlay), "RayJob")["spec"]
    submitter = job["submitterPodTemplate"]["spec"]
    for pod in (submitter, job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]):
        stays = {each["key"]: each["tolerationSeconds"] for each in pod["tolerations"]}
        assert stays == {f"node.kubernetes.io/{key}": 30 for key in ("unreachable", "not-ready")}
    probe = submitter["containers"][0]["livenessProbe"]
    life = probe["periodSeconds"] * probe["failureThreshold"] + probe["timeoutSeconds"]
    life += submitter["terminationGracePeriodSeconds"]
    pod_starts = 30
    retries = range(job["submitterConfig"]["backoffLimit"])
    assert life + sum(10 * 2**n + pod_starts + life for n in retries) < 300


def test_the_submitters_probe_passes_only_while_the_head_answers(head):
    needs("wget")
    submitter = only(rendered("overlays/job"), "RayJob")["spec"]["submitterPodTemplate"]["spec"]
    probe = submitter["containers"][0]["livenessProbe"]["exec"]["command"]
    as_kuberay_sets_it = {"RAY_DASHBOARD_ADDRESS": "127.0.0.1:8265", "RAY_AUTH_TOKEN": ""}
    head.run(*probe, expect=0, **as_kuberay_sets_it)
    for process in head.processes():
        process.suspend()
    head.run(*probe, expect=1, **as_kuberay_sets_it)


def test_the_image_finds_gkes_driver_and_aws_nodes_can_draw_what_it_can():
    image = (K8S / "Dockerfile").read_text()
    variables = " ".join(re.findall(r"^ENV (.*)", image, re.MULTILINE)).split()
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in variables
    assert "PATH=$PATH:/usr/local/nvidia/bin" in variables
    assert int(re.search(r"--build-arg TORCH=cu(\d+)", image)[1]) >= 128  # as Blackwell needs

    drawing = set(image.partition("--no-install-recommends")[2].partition("&&")[0].split())
    aws = yaml.safe_load((K8S.parent / "configs" / "ray" / "aws.yaml").read_bytes())
    assert drawing - set(" ".join(aws["setup_commands"]).split()) == {"\\", "wget"}


def test_other_namespaces_reach_only_the_jobs_api_and_the_metrics():
    policy = only(rendered("setup"), "NetworkPolicy")["spec"]
    inside, *outside = policy["ingress"]
    assert (policy["podSelector"], inside["from"]) == ({}, [{"podSelector": {}}])
    assert [rule["ports"] for rule in outside] == [[{"port": 8265}], [{"port": 8080}]]
    assert all(any(peer.values()) for rule in outside for peer in rule["from"])
