"""Learning Agents over shared memory. We make the control words, and the game all the rest."""

import math
import re
import shutil
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from playfleet.core.engine import BadMessage
from playfleet.engines.stepping import Disconnected
from playfleet.engines.unreal.config import Config, read_config, read_json
from playfleet.engines.unreal.link import Experience, Renewed
from playfleet.engines.unreal.segments import Segments

_WORDS = 10
_EPISODES, _STEPS, _EXPERIENCE, _CONFIG, _NETWORK, _COMPLETE, _STOP, _PING, _NETWORK_ID = range(9)
_POLL_SECONDS = 0.002
_GUID = re.compile(rb"\{[0-9A-F-]{36}\}")

HANDOVER = "handover.json"  # from `playfleet_trainer.py`, for a game that has made its own controls


class SharedLink:
    _config: Config

    def __init__(self, folder: Path, by_hand: bool, closing: threading.Event) -> None:
        """`folder` is ours, for the game's configs. The same one always gives the same name."""
        self._folder, self._by_hand, self._closing = folder, by_hand, closing
        self._name = f"{{{uuid.uuid5(uuid.NAMESPACE_URL, folder.as_uri())}}}".upper()
        self._controls, self._data = Segments(), Segments()
        self._configs = folder
        self._networks: list[str] = []
        self._arrays: dict[str, str] = {}
        self._stopped = False
        folder.mkdir(parents=True, exist_ok=True)
        self._controls.create(self._name, 4 * _WORDS)
        self._words = self._controls.view(self._name, 4 * _WORDS).cast("i")
        self.flags = [
            f"-LearningAgentsControlsGuid={self._name}",
            f"-LearningAgentsConfigPath={folder}",
        ]
        self.directions = f"Controls Guid {self._name} and Config Path {folder}"

    def greet(self) -> tuple[Config, list[bytes]]:
        self._data.close()  # of a session that was never ended
        while not self._words[_CONFIG]:
            self._take_handover()
            self._pause()
        self._words[_CONFIG] = 0  # so that another session shows
        self._read_configs()
        networks = []
        for name, size in zip(self._networks, self._config.network_sizes, strict=True):
            self._signal(_NETWORK)
            networks.append(self._data.view(name, size).tobytes())
        return self._config, networks

    def receive(self) -> Experience:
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
        self._until(lambda: True)
        self._words[_PING] = 1

    def answer(self, networks: list[bytes], version: int) -> None:
        for index, network in enumerate(networks):
            self._send(index, network)

    def complete(self, networks: list[bytes], version: int) -> None:
        """In the critic's place, which spares a batch. 5.5 takes it only in the policy's."""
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
        return self._words[_CONFIG] != 0

    def close(self) -> None:
        if not self._by_hand:  # its last session may be one that we never opened
            for path in self._folder.glob("*.json"):
                for name in set(_GUID.findall(path.read_bytes())) - {self._name.encode()}:
                    self._data.adopt(name.decode())
            shutil.rmtree(self._folder, ignore_errors=True)
        (self._folder / HANDOVER).unlink(missing_ok=True)  # which lets that module exit
        self._words.release()
        self._data.close(remove=not (self._by_hand and self._stopped))
        self._controls.close()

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
        """Three files from 5.6 on. 5.5 writes one, with the time in its name."""

        def read(path: Path) -> dict[str, Any]:
            return read_json(path.read_bytes())

        folder = self._configs
        if folder.is_file():
            return read(folder)
        if not (names := folder / f"shared-memory-{self._name}.json").exists():
            return read(max(folder.glob("*.json"), key=lambda path: path.stat().st_mtime))
        trainer, data = read(folder / "trainer-config.json"), read(folder / "data-config.json")
        return data | {"TrainerSettings": trainer, "SharedMemory": read(names)}

    def _send(self, index: int, network: bytes) -> None:
        self._data.view(self._networks[index], len(network))[:] = network
        self._words[_NETWORK_ID] = index
        self._signal(_NETWORK)

    def _signal(self, word: int) -> None:
        """Raise a word, and wait until the game has cleared it."""
        self._words[word] = 1
        self._until(lambda: not self._words[word])

    def _until(self, condition: Callable[[], bool]) -> None:
        while True:
            met = condition()  # first, since a new session resets every word
            if self._words[_STOP]:
                self._words[_STOP], self._stopped = 0, True
                raise Disconnected
            if self.reopened():
                raise Renewed
            if met:
                return
            self._pause()

    def _pause(self) -> None:
        if self._closing.wait(_POLL_SECONDS):
            raise Disconnected
