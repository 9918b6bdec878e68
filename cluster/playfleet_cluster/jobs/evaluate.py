"""`playfleet eval --address http://HEAD:8265`: each pair is a job, which answers with its rows."""

import logging
from collections.abc import Generator, Sequence
from pathlib import Path

from pydantic import BaseModel

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch
from playfleet.engines.builds.build import locate
from playfleet.runs.references import Reference
from playfleet.settings.schema import RunSettings
from playfleet_cluster.evaluation.policies import EvalPolicy, load_network
from playfleet_cluster.evaluation.results import EvalResult, no_result
from playfleet_cluster.evaluation.tasks import EvalTask
from playfleet_cluster.jobs.bundle import JobBundle
from playfleet_cluster.jobs.client import JobsApi
from playfleet_cluster.jobs.remote import RemoteCall
from playfleet_cluster.jobs.submit import send
from playfleet_cluster.termination import RunResult

log = logging.getLogger(__name__)


class EvalJobSpec(BaseModel):
    policy: str
    files: dict[str, str]  # by behavior
    lessons: dict[str, int]
    env: str | None
    episodes: int | None

    @classmethod
    def from_task(cls, pair: EvalTask, files: dict[str, str]) -> "EvalJobSpec":
        name, lessons = pair.policy.name, dict(pair.policy.lessons)
        return cls(policy=name, files=files, lessons=lessons, env=pair.env, episodes=pair.episodes)

    def to_task(self, settings: RunSettings) -> EvalTask:
        settings.env_settings.env_path = locate(settings)
        networks = {
            name: load_network(Reference(Path(file), self.policy))
            for name, file in self.files.items()
        }
        policy = EvalPolicy(self.policy, networks, lessons=self.lessons)
        return EvalTask(policy, self.env, settings, self.episodes)


def results_from_jobs(pairs: Sequence[EvalTask]) -> Generator[EvalResult, None, None]:
    api = JobsApi(str(pairs[0].settings.fleet_settings.address))
    for pair in pairs:
        try:
            yield _result_from_job(api, pair)
        except KeyboardInterrupt:
            yield no_result(pair, RunResult.by_signal("SIGINT"))
            return
        except PlayfleetError as error:
            if isinstance(error, UsageError) and pair is pairs[0]:
                raise  # nothing has been started
            log.warning("%s failed: %s", pair, error)
            yield no_result(pair, RunResult.failure(error))


def _result_from_job(api: JobsApi, pair: EvalTask) -> EvalResult:
    job = RemoteCall(api, "evaluate", _send(api, pair))
    try:
        job.start()
        log.info("%s is the job %s.", pair, job.id)
        state = job.follow()
    except KeyboardInterrupt:
        api.stop(job.id)
        raise
    try:
        return EvalResult(**job.answer_in(job.output, state))
    except UsageError as error:  # the head's, about this pair alone
        raise PlayfleetError(str(error)) from error


def _send(api: JobsApi, pair: EvalTask) -> str:
    with Scratch() as scratch:
        luggage, files = JobBundle(pair.settings, Path(scratch)), {}
        for number, (behavior, network) in enumerate(pair.policy.networks.items()):
            path = Path(scratch, f"{number}{network.suffix}")
            path.write_bytes(network.content)
            files[behavior] = luggage.add(path)
        order, pieces = luggage.cut()
        order.flags = [EvalJobSpec.from_task(pair, files).model_dump_json()]
        return send(api, order, pieces)
