"""Learning Agents over shared memory. We create the control words, and the game all the rest."""

import math
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from playfleet.core.engine import BadMessage
from playfleet.core.scratch import Scratch
from playfleet.engines.stepping import Disconnected
from playfleet.engines.unreal.config import SessionConfig, read_config, read_json
from playfleet.engines.unreal.link import Experience, SessionRestarted
from playfleet.engines.unreal.segments import SegmentCleanup, Segments

_WORDS = 10
_EPISODES, _STEPS, _EXPERIENCE, _CONFIG, _NETWORK, _COMPLETE, _STOP, _PING, _NETWORK_ID = range(9)
_BUFFER_ID = 9
_POLL_SECONDS = 0.002

HANDOVER = "handover.json"  # from `playfleet_trainer.py`, for a game that has made its own controls


class SharedLink:
    """A `Link` that signals through control words, and reads the configs from files."""

    _config: SessionConfig

    def __init__(self, folder: Path, scratch: Scratch | None, closing: threading.Event) -> None:
        """Create the control words. Raises OSError if another trainer is using `folder`.

        The game writes its configs to `folder`, whose path also determines the segment's name. For
        a game that we launch it is a `scratch` folder, which is removed at the end.
        """
        self._folder, self._scratch, self._closing = folder, scratch, closing
        self._name = f"{{{uuid.uuid5(uuid.NAMESPACE_URL, folder.as_uri())}}}".upper()
        self._controls, self._data = Segments(), Segments()
        self._configs = folder
        self._networks: list[str] = []
        self._arrays: dict[str, str] = {}
        self._stopped = False
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(folder / "lock", thread_local=False)
        self._lock.acquire(timeout=0)  # a second trainer would clear the first one's words
        for stale in folder.glob("*.json"):  # of an earlier Play, or a run that was killed
            stale.unlink()
        self._cleanup = SegmentCleanup(folder, self._name) if scratch else None
        self._controls.create(self._name, 4 * _WORDS)
        self._words = self._controls.view(self._name, 4 * _WORDS).cast("i")
        self.flags = [
            f"-LearningAgentsControlsGuid={self._name}",
            f"-LearningAgentsConfigPath={folder}",
        ]
        self.directions = f"Controls Guid {self._name} and Config Path {folder}"

    def greet(self) -> tuple[SessionConfig, list[bytes]]:
        """Wait for a session, read its config files, and request its four networks."""
        self._data.close()  # of a session that was never ended
        while not self._words[_CONFIG]:
            self._take_handover()
            self._pause()
        self._words[_CONFIG] = 0  # so that the start of another session can be seen
        self._read_configs()
        networks = []
        for name, size in zip(self._networks, self._config.network_sizes, strict=True):
            self._signal(_NETWORK)
            networks.append(self._data.view(name, size).tobytes())
        return self._config, networks

    def receive(self) -> Experience:
        """Wait for a batch, and copy it out of its segments."""
        self._until(lambda: self._words[_EXPERIENCE] != 0)
        episodes, steps = self._words[_EPISODES], self._words[_STEPS]
        self._config.check_counts(episodes, steps)
        experience = {}
        for array, (dtype, shape) in self._config.arrays(episodes, steps).items():
            size = math.prod(shape) * np.dtype(dtype).itemsize
            content = self._data.view(self._arrays[array], size).tobytes()
            experience[array] = np.frombuffer(content, dtype).reshape(shape)
        self._words[_EXPERIENCE] = 0
        return experience

    def ping(self) -> None:
        """Set the ping word, after checking that the session is still going on."""
        self._until(lambda: True)
        self._words[_PING] = 1

    def answer(self, networks: list[bytes], version: int) -> None:
        """Write each network to its segment, and wait until the game has taken it."""
        for index, network in enumerate(networks):
            self._send(index, network)

    def complete(self, networks: list[bytes], version: int) -> None:
        """Send the final networks, with "complete" in the critic's place to save a batch.

        5.5 accepts it only in the policy's place, and so plays one more batch.
        """
        if self._config.oldest:
            self.answer(networks, version)
            self.receive()
            return self._signal(_COMPLETE)
        policy, _, encoder, decoder = networks
        self._send(0, policy)
        self._signal(_COMPLETE)
        self._send(2, encoder)
        return self._send(3, decoder)

    def reopened(self) -> bool:
        """Whether the game has announced another config."""
        return self._words[_CONFIG] != 0

    def close(self) -> None:
        """Close the segments, and remove those that no editor will free itself."""
        (self._folder / HANDOVER).unlink(missing_ok=True)  # lets playfleet_trainer.py exit
        self._words.release()
        freed_by_the_editor = self._stopped and not self._cleanup
        self._data.close(remove=not freed_by_the_editor)
        self._controls.close()
        self._lock.release()
        if self._cleanup:
            self._cleanup.remove()
        if self._scratch:
            self._scratch.remove()

    def _take_handover(self) -> None:
        with suppress(FileNotFoundError):
            handover = read_json((self._folder / HANDOVER).read_bytes())
            if handover["controls"] == self._name:
                return
            self._name, self._configs = handover["controls"], Path(handover["configs"])
            words = self._controls.view(self._name, 4 * _WORDS).cast("i")
            self._words.release()
            self._words = words

    def _read_configs(self) -> None:
        try:
            keys = self._gather_configs()
            self._config, names = read_config(keys), keys["SharedMemory"]
            guids = {each["NetworkId"]: each["Guid"] for each in names["NetworkGuids"]}
            self._networks = [guids[index] for index in range(4)]
            buffer = names["ReplayBuffers"][0]
            self._arrays = {
                array: buffer.get(f"{array}Guid") or (buffer.get(f"{array}Guids") or [""])[0]
                for array in self._config.arrays(0, 0)
            }
        except (OSError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise BadMessage(f"configs in {self._configs} that cannot be read: {error}.") from None
        for name in (*self._networks, *self._arrays.values()):
            self._data.adopt(name)

    def _gather_configs(self) -> dict[str, Any]:
        """Merge the config files: three from 5.6 on, and in 5.5 one with the time in its name."""

        def newest(pattern: str) -> dict[str, Any]:
            if not (paths := list(self._configs.glob(pattern))):
                raise FileNotFoundError(f"there is no {pattern}")
            return read_json(max(paths, key=lambda path: path.stat().st_mtime).read_bytes())

        if self._configs.is_file():
            return read_json(self._configs.read_bytes())
        if not (self._configs / "data-config.json").exists():
            return newest("*.json")
        trainer = newest("trainer-config.json")
        return newest("data-config.json") | {
            "TrainerSettings": trainer.get("TrainerSettings", trainer),
            "SharedMemory": newest("shared-memory-*.json"),
        }

    def _send(self, index: int, network: bytes) -> None:
        if self._words[_BUFFER_ID] < 0 and not self._words[_STEPS]:
            # Another game has reset the control words, and would take ours for a request.
            raise SessionRestarted
        self._data.view(self._networks[index], len(network))[:] = network
        self._words[_NETWORK_ID] = index
        self._signal(_NETWORK)

    def _signal(self, word: int) -> None:
        """Set a control word, and wait until the game has cleared it."""
        self._words[word] = 1
        self._until(lambda: not self._words[word])

    def _until(self, condition: Callable[[], bool]) -> None:
        while True:
            met = condition()  # first, since a new session resets every word
            if self._words[_STOP]:
                self._words[_STOP], self._stopped = 0, True
                raise Disconnected
            if self.reopened():
                raise SessionRestarted
            if met:
                return
            self._pause()

    def _pause(self) -> None:
        if self._closing.wait(_POLL_SECONDS):
            raise Disconnected
