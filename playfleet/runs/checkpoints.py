"""Checkpoints on disk: saving, rotating, and finding the newest whole one."""

import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from playfleet.core.errors import UsageError
from playfleet.runs import files
from playfleet.runs.checkpoint import Best, BuildId, Checkpoint, Opponent, Pool, Saved, Score
from playfleet.runs.folder import CHECKPOINT_FILES, RunFolder, model_files
from playfleet.runs.manifest import (
    BehaviorEntry,
    BestEntry,
    Manifest,
    OpponentEntry,
    Stored,
    digest,
)
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)


class Checkpoints:
    """A numbered checkpoint lies in its behavior's folder, and all else in `checkpoints/`."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._manifests: dict[Path, Manifest] = {}  # oldest first, up to the one in use

    @property
    def settings(self) -> dict[str, Any]:
        """Those under which the checkpoint in use was made."""
        return self._newest.settings if self._newest else {}

    def load_best(self) -> Checkpoint:
        """The newest checkpoint, with each behavior's best policy in place of its latest."""
        latest = self.load() or Checkpoint()
        bests = {name: saved.best for name, saved in latest.behaviors.items() if saved.best}
        if not bests:
            raise UsageError(
                f"{self._folder} has no best policy: that takes a run of playfleet's that has "
                "saved after 100 episodes of its present lesson and game. Check the name, or "
                "leave out @best."
            )
        behaviors = dict(latest.behaviors)
        for name, best in bests.items():
            behaviors[name] = Saved(
                best.steps, best.state, Score(mean_return=best.mean_return), best=best
            )
        for name in behaviors.keys() - bests.keys():
            log.warning("%s has no best policy yet, so its latest stands in.", name)
        return Checkpoint(
            behaviors, max(bests.values(), key=lambda b: sum(b.lessons.values())).lessons
        )

    def load(self) -> Checkpoint | None:
        """The newest checkpoint that is whole, if any was ever saved. Changes nothing."""
        damage: dict[Path, str] = {}
        self._manifests = {}
        for path in self._paths():
            try:
                content = self._folder.read(path)
                Manifest.check(self._folder.show(path), content)
                self._manifests[path] = Manifest.model_validate_json(content)
            except (OSError, ValidationError):
                damage[path] = f"{self._folder.show(path)} cannot be read"
        checkpoint = None
        for path in reversed(self._paths()):
            if path in self._manifests:
                try:
                    checkpoint = self._read(self._manifests[path])
                    break
                except (OSError, ValueError) as error:
                    del self._manifests[path]
                    damage[path] = str(error)
            log.warning("A checkpoint is damaged: %s. Trying the one before it.", damage[path])
        if damage and not checkpoint:
            raise UsageError(
                f"Every checkpoint in {self._folder} is damaged. "
                "Restore the folder from a backup, or start again with --force."
            )
        return checkpoint

    def save(
        self, checkpoint: Checkpoint, numbered: Collection[str], settings: RunSettings
    ) -> None:
        """The behaviors in `numbered` get a checkpoint that is kept; the rest a recovery point."""
        manifest = Manifest(
            behaviors={
                name: self._entry(name, saved, settings if name in numbered else None)
                for name, saved in checkpoint.behaviors.items()
            },
            numbered=bool(numbered),
            lessons=checkpoint.lessons,
            learning_team=checkpoint.learning_team,
            team_steps=checkpoint.team_steps,
            settings=settings.model_dump(mode="json"),
            build_fingerprint=checkpoint.build.fingerprint,
            build_hash=checkpoint.build.hash,
        )
        number = max((int(path.stem) for path in self._paths()), default=0) + 1
        path = self._folder.checkpoints / f"{number:08}.json"
        files.write(path, manifest.model_dump_json(indent=1).encode())
        self._manifests[path] = manifest
        self._rotate(manifest)

    @property
    def _newest(self) -> Manifest | None:
        return next(reversed(self._manifests.values()), None)

    def _paths(self) -> list[Path]:
        paths = self._folder.checkpoints.glob("*.json")
        return sorted((path for path in paths if path.stem.isdecimal()), key=lambda p: int(p.stem))

    def _read(self, manifest: Manifest) -> Checkpoint:
        run, behaviors = self._folder, {}
        for name, entry in manifest.behaviors.items():
            opponents = tuple(Opponent(o.graph.read(run), o.elo) for o in entry.opponents)
            behaviors[name] = Saved(
                steps=entry.steps,
                state=entry.state.read(run),
                score=Score(
                    entry.episodes,
                    entry.mean_return,
                    tuple(entry.recent_returns),
                    entry.earlier_episodes,
                    entry.rating,
                ),
                best=self._read_best(entry.best) if entry.best else None,
                replay=self._read_replay(entry),
                pool=None if entry.elo is None else Pool(entry.elo, opponents),
            )
        return Checkpoint(
            behaviors,
            manifest.lessons,
            manifest.learning_team,
            manifest.team_steps,
            build=BuildId(manifest.build_fingerprint, manifest.build_hash),
        )

    def _read_replay(self, entry: BehaviorEntry) -> bytes | None:
        try:
            return entry.replay.read(self._folder) if entry.replay else None
        except (OSError, ValueError) as error:
            log.warning("The saved replay buffer is left out: %s", error)
            entry.replay = None
            return None

    def _read_best(self, entry: BestEntry) -> Best | None:
        try:
            state = entry.state.read(self._folder)
        except (OSError, ValueError) as error:
            log.warning("The saved best policy is left out: %s", error)
            return None
        return Best(
            entry.steps, state, entry.mean_return, entry.lessons, entry.rating, entry.trusted
        )

    def _best_entry(self, best: Best) -> BestEntry:
        return BestEntry(
            steps=best.steps,
            state=self._store_by_content(best.state, ".pt"),
            mean_return=best.mean_return,
            lessons=best.lessons,
            rating=best.rating,
            trusted=best.trusted,
        )

    def _entry(self, name: str, saved: Saved, numbering: RunSettings | None) -> BehaviorEntry:
        before = self._newest.behaviors.get(name) if self._newest else None
        kept = before.kept if before else []
        if before and before.steps == saved.steps and (before.state in kept or not numbering):
            state = before.state
        elif numbering:
            state = self._store(saved.state, self._folder.numbered(name, saved.steps))
            others = [stored for stored in kept if stored.path != state.path]
            kept = [*others, state][-numbering.behavior(name).keep_checkpoints :]
        else:
            state = self._store_by_content(saved.state, ".pt")
        for best in saved.retired:
            if not (path := self._folder.numbered(name, best.steps)).exists():
                self._store(best.state, path)
        retired = sorted({*(before.retired if before else ()), *(b.steps for b in saved.retired)})
        replay = before.replay if before else None
        return BehaviorEntry(
            steps=saved.steps,
            state=state,
            episodes=saved.score.episodes,
            mean_return=saved.score.mean_return,
            recent_returns=list(saved.score.recent),
            earlier_episodes=saved.score.earlier,
            best=self._best_entry(saved.best) if saved.best else None,
            rating=saved.score.rating,
            kept=kept,
            retired=retired,
            replay=self._store_by_content(saved.replay, ".replay") if saved.replay else replay,
            elo=saved.pool.elo if saved.pool else None,
            opponents=[
                OpponentEntry(graph=self._store_by_content(o.graph, ".opponent"), elo=o.elo)
                for o in (saved.pool.opponents if saved.pool else ())
            ],
        )

    def _store(self, content: bytes, path: Path) -> Stored:
        files.write(path, content)
        return self._verified(content, path)

    def _store_by_content(self, content: bytes, suffix: str) -> Stored:
        path = self._folder.checkpoints / f"{digest(content)[:16]}{suffix}"
        try:
            return self._verified(content, path)
        except OSError:
            return self._store(content, path)

    def _verified(self, content: bytes, path: Path) -> Stored:
        if path.read_bytes() != content:
            raise OSError(f"{path} does not read back as it was written")
        return Stored(path=path.relative_to(self._folder.path).as_posix(), sha256=digest(content))

    def _rotate(self, newest: Manifest) -> None:
        """Keep the numbered checkpoints that the settings ask for, and two recovery points.

        A retired best policy is kept for good.
        """
        run = self._folder.path
        kept = {stored.path for entry in newest.behaviors.values() for stored in entry.kept}
        expired = {
            stored.path
            for manifest in self._manifests.values()
            for entry in manifest.behaviors.values()
            for stored in entry.kept
        } - kept
        whole = [
            path
            for path, manifest in self._manifests.items()
            if not any(entry.state.path in expired for entry in manifest.behaviors.values())
        ]
        self._manifests = {
            path: self._manifests[path]
            for path in whole
            if self._manifests[path].numbered or path in whole[-2:]
        }
        needed = {run / stored.path for stored in self._needed(newest)} | self._manifests.keys()
        for path in sorted(self._folder.checkpoints.iterdir(), key=lambda p: p.suffix != ".json"):
            if path not in needed and re.fullmatch(CHECKPOINT_FILES, path.name):
                files.delete(path)
        retired = {
            self._folder.numbered(name, steps)
            for name, entry in newest.behaviors.items()
            for steps in entry.retired
        }
        for name in (name for name in expired if run / name not in retired):
            for path in (run / name, *model_files((run / name).with_suffix(""))):
                files.delete(path)

    def _needed(self, newest: Manifest) -> Iterator[Stored]:
        yield from (entry.replay for entry in newest.behaviors.values() if entry.replay)
        for manifest in self._manifests.values():
            for entry in manifest.behaviors.values():
                yield entry.state
                yield from [entry.best.state] if entry.best else []
                yield from (opponent.graph for opponent in entry.opponents)
