"""What a head needs beside the config in order to evaluate one pair."""

from pathlib import Path

from pydantic import BaseModel

from playfleet.engines.builds.build import locate
from playfleet.settings.schema import RunSettings
from playfleet_cluster.evaluation.policies import EvalPolicy, network_in
from playfleet_cluster.evaluation.tasks import EvalTask


class EvalJobSpec(BaseModel):
    policy: str
    files: dict[str, str]  # by behavior
    lessons: dict[str, int]
    env: str | None
    episodes: int | None

    @classmethod
    def of(cls, pair: EvalTask, files: dict[str, str]) -> "EvalJobSpec":
        name, lessons = pair.policy.name, dict(pair.policy.lessons)
        return cls(policy=name, files=files, lessons=lessons, env=pair.env, episodes=pair.episodes)

    def pair(self, settings: RunSettings) -> EvalTask:
        settings.env_settings.env_path = locate(settings)
        networks = {name: network_in(Path(file), self.policy) for name, file in self.files.items()}
        policy = EvalPolicy(self.policy, networks, lessons=self.lessons)
        return EvalTask(policy, self.env, settings, self.episodes)
