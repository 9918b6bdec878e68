"""Checkpoints on disk: saving, rotating, and finding the newest whole one."""

import logging
import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError

from playfleet.core.errors import UsageError
from playfleet.runs import files
from playfleet.runs.checkpoints import replay_file
from playfleet.runs.checkpoints.manifest import (
    BehaviorEntry,
    BestEntry,
    FileRef,
    Manifest,
    OpponentEntry,
    digest,
)
from playfleet.runs.checkpoints.state import (
    BehaviorCheckpoint,
    Best,
    BuildId,
    Checkpoint,
    Opponent,
    PastPolicy,
    Pool,
    ReturnWindow,
)
from playfleet.runs.folder import CHECKPOINT_FILES, RunFolder
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)

READ_ATTEMPTS = 20  # at a run that is saving meanwhile


class CheckpointStore:
    """Saves and loads a run's checkpoints, and deletes those that have expired.

    A numbered checkpoint lies in its behavior's folder, and all else in `checkpoints/`.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._manifests: dict[Path, Manifest] = {}  # oldest first, up to the one in use
        self._fresh_token = secrets.token_hex(8)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings under which the checkpoint in use was made."""
        return self._newest.settings if self._newest else {}

    @property
    def run_token(self) -> str | None:
        """What tells this run from all others of the same id. Format 1 has none."""
        return self._newest.run_token if self._newest else None

    @property
    def token_to_save(self) -> str:
        """The `run_token` of the next checkpoint, which a new run has before its first."""
        return self.run_token or self._fresh_token

    @property
    def in_use(self) -> bool:
        """Whether a checkpoint has been loaded or saved."""
        return bool(self._manifests)

    @property
    def entries(self) -> Mapping[str, BehaviorEntry]:
        """What the checkpoint in use records of each behavior."""
        return self._newest.behaviors if self._newest else {}

    @property
    def last_number(self) -> int:
        """The highest number of a manifest on disk, whole or not; 0 without any."""
        return max((int(path.stem) for path in self._paths()), default=0)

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
            behaviors[name] = BehaviorCheckpoint(
                best.steps, best.state, ReturnWindow(mean_return=best.mean_return), best=best
            )
        for name in behaviors.keys() - bests.keys():
            log.warning("%s has no best policy yet, so its latest stands in.", name)
        return Checkpoint(
            behaviors, max(bests.values(), key=lambda b: sum(b.lessons.values())).lessons
        )

    def load(self) -> Checkpoint | None:
        """The newest checkpoint that is whole, if any was ever saved. Changes nothing.

        Its replay buffers stay on disk, for `read_replay`.
        """
        for _ in range(READ_ATTEMPTS):
            paths, damage = self._paths(), list[str]()
            checkpoint = self._newest_whole(paths, damage)
            if not damage:
                return checkpoint
            self._folder.list_remote_again()
            if self._paths() == paths:  # otherwise a live run has rotated the files away
                break
        if not checkpoint:
            raise UsageError(
                f"Every checkpoint in {self._folder} is damaged. {damage[0]} Restore that from a "
                f"backup, or train under another --run-id.{self._name_intact_files()}"
            )
        for finding in damage:
            log.warning("%s", finding)
        if paths[-1] not in self._manifests:
            steps = ", ".join(f"{name} at step {n}" for name, n in checkpoint.steps.items())
            log.warning("The newest whole checkpoint is used instead: %s.", steps)
        return checkpoint

    def read_replay(self, behavior: str) -> Iterator[bytes]:
        """Yield the parts of the replay buffer that was saved last, if there is a whole one."""
        entry = self._newest.behaviors.get(behavior) if self._newest else None
        if not (entry and entry.replay):
            return
        path = self._folder.path / entry.replay.path
        try:
            self._folder.fetch(path)
            if replay_file.digest(path) != entry.replay.sha256:
                raise OSError(f"{self._folder.show(path)} is not the file that was saved")
            yield from replay_file.read(path)
        except OSError as error:
            log.warning("The saved replay buffer of %s is left out: %s", behavior, error)

    def files_after(self, number: int) -> set[Path]:
        """The manifests with higher numbers, and the files that they name."""
        paths = {path for path in self._paths() if int(path.stem) > number}
        manifests = filter(None, map(self._read_manifest, paths))
        return paths | {self._folder.path / s.path for each in manifests for s in each.files()}

    def save(
        self, checkpoint: Checkpoint, numbered: Collection[str], settings: RunSettings
    ) -> None:
        """Write a checkpoint: numbered for the behaviors in `numbered`, else a recovery point."""
        entries = {
            name: self._entry(name, saved, settings if name in numbered else None)
            for name, saved in checkpoint.behaviors.items()
        }
        manifest = Manifest(
            behaviors=entries,
            numbered=any(e.state in e.kept for name, e in entries.items() if name in numbered),
            lessons=checkpoint.lessons,
            learning_team=checkpoint.learning_team,
            team_steps=checkpoint.team_steps,
            settings=settings.model_dump(mode="json"),
            build_fingerprint=checkpoint.build.fingerprint,
            build_hash=checkpoint.build.hash,
            run_token=self.token_to_save,
        )
        path = self._folder.checkpoints / f"{self.last_number + 1:08}.json"
        files.write(path, manifest.model_dump_json(indent=1).encode())
        self._manifests[path] = manifest
        self._rotate(manifest)

    @property
    def _newest(self) -> Manifest | None:
        return next(reversed(self._manifests.values()), None)

    def _paths(self) -> list[Path]:
        paths = self._folder.checkpoints.glob("*.json")
        return sorted((path for path in paths if path.stem.isdecimal()), key=lambda p: int(p.stem))

    def _newest_whole(self, paths: list[Path], damage: list[str]) -> Checkpoint | None:
        """Load the newest that is whole, and add a sentence to `damage` for each newer one."""
        read = {path: self._read_manifest(path) for path in paths}
        self._manifests = {path: manifest for path, manifest in read.items() if manifest}
        for path, manifest in reversed(read.items()):
            if not manifest:
                damage.append(f"The manifest {self._folder.show(path)} cannot be read.")
                continue
            try:
                return self._read(manifest, damage)
            except (OSError, ValueError) as error:
                self._refuse_if_barred(error)
                del self._manifests[path]
                damage.append(f"A checkpoint is damaged: {error}.")
        return None

    def _read_manifest(self, path: Path) -> Manifest | None:
        try:
            content = self._folder.read(path)
            Manifest.check(self._folder.show(path), content)
            return Manifest.model_validate_json(content)
        except (OSError, ValidationError) as error:
            self._refuse_if_barred(error)
            return None

    def _refuse_if_barred(self, error: Exception) -> None:
        """Stop at a file that may not be read.

        It may well be whole, and a resume from an older checkpoint would delete it.
        """
        if isinstance(error, PermissionError):
            raise UsageError(
                f"{error.filename} cannot be read: {error.strerror}. Fix its permissions, or "
                "close the program that holds it open."
            ) from error

    def _name_intact_files(self) -> str:
        """The end of a message: each behavior's newest file that `init_path` can start from."""
        intact: dict[str, str] = {}
        for manifest in filter(None, map(self._read_manifest, reversed(self._paths()))):
            for name, entry in manifest.behaviors.items():
                best = [entry.best.state] if entry.best else []
                for stored in (entry.state, *reversed(entry.kept), *best):
                    if name not in intact and self._is_intact(stored):
                        intact[name] = self._folder.show(self._folder.path / stored.path)
        for path in sorted(self._folder.path.glob("*/*-*.pt"), key=_steps_in_name, reverse=True):
            intact.setdefault(unquote(path.parent.name), self._folder.show(path))
        listed = "; ".join(f"{name}: {path}" for name, path in intact.items())
        return f" Its init_path may be one of the files that are left ({listed})." * bool(intact)

    def _is_intact(self, stored: FileRef) -> bool:
        try:
            stored.read(self._folder)
        except (OSError, ValueError):
            return False
        return True

    def _read(self, manifest: Manifest, damage: list[str]) -> Checkpoint:
        run, behaviors = self._folder, {}
        for name, entry in manifest.behaviors.items():
            opponents = tuple(Opponent(o.graph.read(run), o.elo) for o in entry.opponents)
            behaviors[name] = BehaviorCheckpoint(
                steps=entry.steps,
                state=entry.state.read(run),
                score=ReturnWindow(
                    entry.episodes,
                    entry.mean_return,
                    tuple(entry.recent_returns),
                    entry.earlier_episodes,
                    entry.rating,
                    entry.statistic,
                    entry.measured,
                ),
                best=self._read_best(entry.best, damage) if entry.best else None,
                pool=None if entry.elo is None else Pool(entry.elo, opponents),
                history=tuple(map(PastPolicy, sorted(entry.history))),
            )
        return Checkpoint(
            behaviors,
            manifest.lessons,
            manifest.learning_team,
            manifest.team_steps,
            build=BuildId(manifest.build_fingerprint, manifest.build_hash),
        )

    def _read_best(self, entry: BestEntry, damage: list[str]) -> Best | None:
        try:
            state = entry.state.read(self._folder)
        except (OSError, ValueError) as error:
            self._refuse_if_barred(error)
            damage.append(f"The saved best policy is left out: {error}.")
            return None
        return Best(
            entry.steps,
            state,
            entry.mean_return,
            entry.lessons,
            entry.rating,
            entry.trusted,
            entry.measured,
        )

    def _best_entry(self, best: Best) -> BestEntry:
        return BestEntry(
            steps=best.steps,
            state=self._store_by_content(best.state, ".pt"),
            mean_return=best.mean_return,
            lessons=best.lessons,
            rating=best.rating,
            trusted=best.trusted,
            measured=best.measured,
        )

    def _entry(
        self, name: str, saved: BehaviorCheckpoint, numbering: RunSettings | None
    ) -> BehaviorEntry:
        before = self._newest.behaviors.get(name) if self._newest else None
        kept = before.kept if before else []
        if before and before.steps == saved.steps and before.state in kept:
            state = before.state
            if not self._is_intact(state):  # someone has tidied up, and it must be whole by itself
                state = self._store(saved.state, self._folder.path / state.path)
                kept = [state if each.path == state.path else each for each in kept]
        elif numbering:
            path = self._folder.numbered(name, saved.steps)
            state = self._store_numbered(saved.state, path)
            newest = self._stored(saved.state, path)
            others = [stored for stored in kept if stored.path != newest.path]
            kept = [*others, newest][-numbering.behavior(name).keep_checkpoints :]
        else:
            state = self._store_by_content(saved.state, ".pt")
        for best in saved.retired:
            if not (path := self._folder.numbered(name, best.steps)).exists():
                self._store(best.state, path)
        retired = sorted({*(before.retired if before else ()), *(b.steps for b in saved.retired)})
        replay = before.replay if before else None
        if replay and not (self._folder.path / replay.path).exists():
            replay = None
        return BehaviorEntry(
            steps=saved.steps,
            state=state,
            episodes=saved.score.episodes,
            mean_return=saved.score.mean_return,
            recent_returns=list(saved.score.recent),
            earlier_episodes=saved.score.earlier,
            best=self._best_entry(saved.best) if saved.best else None,
            rating=saved.score.rating,
            statistic=saved.score.statistic,
            measured=saved.score.measured,
            kept=kept,
            retired=retired,
            replay=self._store_replay(name, saved.replay) or replay,
            elo=saved.pool.elo if saved.pool else None,
            opponents=[
                OpponentEntry(graph=self._store_by_content(o.graph, ".opponent"), elo=o.elo)
                for o in (saved.pool.opponents if saved.pool else ())
            ],
            history=self._history_entries(saved.history, before.history if before else {}),
        )

    def _history_entries(
        self, history: Iterable[PastPolicy], stored: Mapping[int, FileRef]
    ) -> dict[int, FileRef]:
        """Store the policies that are new. One whose file has been deleted is left out."""
        entries = {}
        for past in history:
            if past.state:
                entries[past.steps] = self._store_by_content(past.state, ".history")
            elif (file := stored.get(past.steps)) and (self._folder.path / file.path).exists():
                entries[past.steps] = file
        return entries

    def _store(self, content: bytes, path: Path) -> FileRef:
        files.write(path, content)
        return self._verified(content, path)

    def _store_numbered(self, content: bytes, path: Path) -> FileRef:
        """Another program may hold an older file of this name, as after `--force`.

        The file then waits in the backlog, and the state is stored as a recovery point's is.
        """
        if not path.exists():
            return self._store(content, path)
        error = self._folder.backlog.write(path, content)
        if isinstance(error, PermissionError):
            return self._store_by_content(content, ".pt")
        if error:
            self._folder.backlog.cancel(path)
            raise error
        return self._verified(content, path)

    def _store_by_content(self, content: bytes, suffix: str) -> FileRef:
        path = self._folder.checkpoints / f"{digest(content)[:16]}{suffix}"
        self._folder.backlog.cancel(path)
        try:
            return self._verified(content, path)
        except OSError:
            return self._store(content, path)

    def _store_replay(self, behavior: str, parts: Iterable[bytes] | None) -> FileRef | None:
        if parts is None:
            return None
        try:
            path, sha256 = replay_file.write(self._folder.checkpoints, parts)
        except replay_file.ReplayLost:
            log.warning("The learner was lost before %s's replay buffer was saved.", behavior)
            return None
        self._folder.backlog.cancel(path)
        return FileRef(path=path.relative_to(self._folder.path).as_posix(), sha256=sha256)

    def _verified(self, content: bytes, path: Path) -> FileRef:
        if path.read_bytes() != content:
            raise OSError(f"{path} does not read back as it was written")
        return self._stored(content, path)

    def _stored(self, content: bytes, path: Path) -> FileRef:
        return FileRef(path=path.relative_to(self._folder.path).as_posix(), sha256=digest(content))

    def _rotate(self, newest: Manifest) -> None:
        """Keep the numbered checkpoints that the settings ask for, and two recovery points.

        A retired best policy is kept for good.
        """
        run, backlog = self._folder.path, self._folder.backlog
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
        older = {s for each in self._manifests.values() for s in each.files(newest=False)}
        needed = {run / stored.path for stored in (*older, *newest.files())} | set(self._manifests)
        for path in sorted(self._folder.checkpoints.iterdir(), key=lambda p: p.suffix != ".json"):
            if path not in needed and re.fullmatch(CHECKPOINT_FILES, path.name):
                backlog.delete(path)
        retired = {
            self._folder.numbered(name, steps)
            for name, entry in newest.behaviors.items()
            for steps in entry.retired
        }
        for name in (name for name in expired if run / name not in retired):
            backlog.delete(run / name)
            self._folder.delete_model((run / name).with_suffix(""))


def _steps_in_name(path: Path) -> int:
    digits = path.stem.rpartition("-")[2]
    return int(digits) if digits.isdecimal() else -1
