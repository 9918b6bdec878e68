"""`playfleet eval --address http://HEAD:8265`: each task runs as a job, which prints its rows."""

import logging
from collections.abc import Generator, Sequence
from pathlib import Path

from pydantic import BaseModel

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch
from playfleet.engines.builds.build import locate
from playfleet.inference.policies import EvalPolicy, load_network
from playfleet.runs.references import Reference
from playfleet.settings.schema import RunSettings
from playfleet_cluster.evaluation.results import EvalResult, empty_result
from playfleet_cluster.evaluation.tasks import EvalTask
from playfleet_cluster.jobs.bundle import JobBundle
from playfleet_cluster.jobs.client import JobsApi
from playfleet_cluster.jobs.remote import RemoteCall
from playfleet_cluster.jobs.submit import send
from playfleet_cluster.termination import RunResult

log = logging.getLogger(__name__)


class UploadedPolicy(BaseModel):
    """A policy whose networks are files of a job."""

    name: str
    files: dict[str, str]  # by behavior
    lessons: dict[str, int]

    @classmethod
    def upload(cls, policy: EvalPolicy, bundle: JobBundle, folder: Path) -> "UploadedPolicy":
        """Write the policy's networks into a new folder, and add them to the job."""
        folder.mkdir()
        files = {}
        for number, (behavior, network) in enumerate(policy.networks.items()):
            path = folder / f"{number}{network.suffix}"
            path.write_bytes(network.content)
            files[behavior] = bundle.add(path)
        return cls(name=policy.name, files=files, lessons=dict(policy.lessons))

    def load(self) -> EvalPolicy:
        """Load the policy on the head."""
        networks = {
            name: load_network(Reference(Path(file), self.name))
            for name, file in self.files.items()
        }
        return EvalPolicy(self.name, networks, lessons=self.lessons)


class EvalJobSpec(BaseModel):
    """What the head needs, beside the config, to rebuild an evaluation task."""

    policy: UploadedPolicy
    opponent: UploadedPolicy | None
    env: str | None
    episodes: int | None

    @classmethod
    def upload(cls, task: EvalTask, bundle: JobBundle, scratch: Path) -> "EvalJobSpec":
        """Describe a task, and add its networks to the job."""
        policy, opponent = UploadedPolicy.upload(task.policy, bundle, scratch / "policy"), None
        if task.opponent:
            opponent = UploadedPolicy.upload(task.opponent, bundle, scratch / "opponent")
        return cls(policy=policy, opponent=opponent, env=task.env, episodes=task.episodes)

    def to_task(self, settings: RunSettings) -> EvalTask:
        """Rebuild the task on the head, from the uploaded files."""
        settings.env_settings.env_path = locate(settings)
        opponent = self.opponent.load() if self.opponent else None
        return EvalTask(self.policy.load(), self.env, settings, self.episodes, opponent)


def results_from_jobs(tasks: Sequence[EvalTask]) -> Generator[EvalResult, None, None]:
    """Run the tasks as jobs, one after another. A job that fails does not stop the others."""
    api = JobsApi(str(tasks[0].settings.fleet_settings.address))
    for task in tasks:
        try:
            yield _result_from_job(api, task)
        except KeyboardInterrupt:
            yield empty_result(task, RunResult.by_signal("SIGINT"))
            return
        except PlayfleetError as error:
            if isinstance(error, UsageError) and task is tasks[0]:
                raise  # nothing has been started
            log.warning("%s failed: %s", task, error)
            yield empty_result(task, RunResult.failure(error))


def _result_from_job(api: JobsApi, task: EvalTask) -> EvalResult:
    job = RemoteCall(api, "evaluate", _send(api, task))
    try:
        job.start()
        log.info("%s is the job %s.", task, job.id)
        state = job.follow()
    except KeyboardInterrupt:
        api.stop(job.id)
        raise
    try:
        return EvalResult(**job.parse_result(job.output, state))
    except UsageError as error:  # raised on the head, so it fails only this task
        raise PlayfleetError(str(error)) from error


def _send(api: JobsApi, task: EvalTask) -> str:
    """Upload the task's build and networks, and return the name of its manifest on the head."""
    with Scratch() as scratch:
        bundle = JobBundle(task.settings, Path(scratch))
        spec = EvalJobSpec.upload(task, bundle, Path(scratch))
        manifest, pieces = bundle.make_manifest()
        manifest.flags = [spec.model_dump_json()]
        return send(api, manifest, pieces)
