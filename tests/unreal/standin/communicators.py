"""The engine's side of both transports, with its waits and its reasons to fail."""

import json
import mmap
import os
import socket
import struct
import time
import uuid
from pathlib import Path

COMPLETE = "complete"
ARRAYS = [
    "EpisodeStartsGuid",
    "EpisodeLengthsGuid",
    "EpisodeCompletionModesGuid",
    "EpisodeFinalObservationsGuids",
    "EpisodeFinalMemoryStatesGuids",
    "ObservationsGuids",
    "ActionsGuids",
    "ActionModifiersGuids",
    "MemoryStatesGuids",
    "RewardsGuids",
]


class TrainingFailed(Exception):
    pass


class Socket:
    def __init__(self, flags, options, ledger):
        self.options, self.ledger, self.version = options, ledger, -1
        self.timeout = float(flags.get("LearningAgentsTimeout", 10))
        address = flags.get("LearningAgentsIpAddress", "127.0.0.1"), flags["LearningAgentsPort"]
        self.socket = socket.create_connection(address, self.timeout)

    def begin(self, data, trainer, networks):
        if self.socket is None:
            raise TrainingFailed("Training socket is nullptr")
        self.sizes = list(map(len, networks))
        config = data | (trainer if self.options.version == "5.5" else {"TrainerSettings": trainer})
        text = json.dumps(config, indent="\t").encode()
        self.socket.sendall(struct.pack("<Bi", 1, len(text)) + text)
        for index, network in enumerate(networks):
            self.socket.sendall(struct.pack("<Bi", 4, index) + network)

    def send(self, arrays):
        numbers = [self.version] * (self.options.version != "5.5")
        numbers += [0, len(arrays[0]), len(arrays[-1])]
        head = b"\2" + struct.pack(f"<{len(numbers)}i", *numbers)
        self.socket.sendall(head + b"".join(array.tobytes() for array in arrays))

    def slots(self):
        """What each slot has taken. From 5.6 on, sets that are queued behind it too."""
        wait, oldest = self.options.slot_seconds, self.options.version == "5.5"
        taken = [self._slot(0, wait)]
        if oldest and taken == [COMPLETE]:
            return taken
        taken += [self._slot(index, wait) for index in (1, 2, 3)]
        if None in taken:
            raise TrainingFailed("A slot timed out")
        if not oldest and COMPLETE not in taken:
            queued = [self._slot(index, 0.001) for index in range(4)]
            if any(queued) and not all(queued):
                raise TrainingFailed("A set has only partly arrived")
            taken += filter(None, queued)
        return taken

    def end(self, stop):
        if stop:
            self.socket.sendall(b"\6")
        self.socket.close()
        self.socket = None

    def _slot(self, index, wait):
        try:
            while (signal := self._read(1, wait)) == b"\7":
                self.ledger["pings"] += 1
                self.ledger.write()
        except TimeoutError:
            return None
        if signal == b"\5":
            return COMPLETE
        if signal != b"\3" or self._read(4) != struct.pack("<i", index):
            raise TrainingFailed("Unexpected communication received")
        if self.options.version != "5.5":
            (self.version,) = struct.unpack("<i", self._read(4))
        return index, self._read(self.sizes[index])

    def _read(self, size, wait=None):
        self.socket.settimeout(wait or self.timeout)
        content = b""
        while len(content) < size:
            if not (more := self.socket.recv(size - len(content))):
                raise TrainingFailed("The trainer has gone")
            content += more
        self.socket.settimeout(self.timeout)
        return content


def guid():
    return f"{{{uuid.uuid4()}}}".upper()


def segment(name, size, create):
    descriptor = os.open(f"/dev/shm/{name}", os.O_RDWR | os.O_CREAT * create, 0o600)
    if create:
        os.ftruncate(descriptor, size)
    return mmap.mmap(descriptor, size)


class Shared:
    def __init__(self, flags, options, ledger):
        self.options, self.ledger = options, ledger
        self.name = flags["LearningAgentsControlsGuid"]
        self.folder = Path(flags["LearningAgentsConfigPath"])
        self.timeout = min(float(flags.get("LearningAgentsTimeout", 10)), options.slot_seconds)
        self.words = memoryview(segment(self.name, 40, bool(options.spawn))).cast("i")
        for word in range(10):
            self.words[word] = -(word >= 8)
        ledger["segments"].append(self.name)

    def begin(self, data, trainer, networks):
        buffer, self.segments = data["ReplayBuffers"][0], {}
        episodes, steps = buffer["MaxEpisodeNum"], buffer["MaxStepNum"]
        kinds = "Observations", "Actions", "ActionModifiers", "MemoryStates", "Rewards"
        widths = [4 * sum(a["VectorDimensionNum"] for a in buffer.get(k, [])) for k in kinds]
        sizes = [episodes * n for n in (4, 4, 1, widths[0], widths[3])]
        self.arrays = [self._create(size) for size in sizes + [steps * n for n in widths]]
        self.networks = [self._create(len(network)) for network in networks]
        listed = {
            k: [n] if k.endswith("s") else n for k, n in zip(ARRAYS, self.arrays, strict=True)
        }
        names = {
            "NetworkGuids": [{"NetworkId": i, "Guid": n} for i, n in enumerate(self.networks)],
            "ReplayBuffers": [listed],
        }
        files = {"data-config": data, "trainer-config": trainer}
        files[f"shared-memory-{self.name}"] = names
        if self.options.version == "5.5":
            del listed["ActionModifiersGuids"]
            files = {"Training": data | trainer | {"SharedMemory": names | {"ProcessNum": 1}}}
        for name, content in files.items():
            (self.folder / f"{name}.json").write_text(json.dumps(content, indent="\t"))
        self.words[3] = 1
        for index, network in enumerate(networks):
            self._wait(lambda: self.words[4])
            self.segments[self.networks[index]][:] = network
            self.words[8], self.words[4] = index, 0

    def send(self, arrays):
        self._wait(lambda: not self.words[2])
        for name, array in zip(self.arrays, arrays, strict=True):
            if array.size:
                self.segments[name][: array.nbytes] = array.tobytes()
        self.words[0], self.words[1], self.words[9] = len(arrays[0]), len(arrays[-1]), 0
        self.words[2] = 1

    def slots(self):
        taken, oldest = [], self.options.version == "5.5"
        for index, name in enumerate(self.networks):
            may_complete = index == 0 or not oldest
            self._wait(lambda may=may_complete: self.words[4] or (may and self.words[5]))
            if self.words[4]:
                assert self.words[8] == index, "the wrong network"
                taken.append((index, self.segments[name][:]))
                self.words[8], self.words[4] = -1, 0
                continue
            self.words[5] = 0
            taken.append(COMPLETE)
            if oldest:
                break
        return taken

    def end(self, stop):
        self.words[6] = stop
        for name in self.segments:
            Path("/dev/shm", name).unlink()

    def _create(self, size):
        if not size:
            return f"{{{uuid.UUID(int=0)}}}"
        name = guid()
        self.segments[name] = segment(name, size, create=True)
        self.ledger["segments"].append(name)
        self.ledger.write()
        return name

    def _wait(self, condition):
        deadline = time.monotonic() + self.timeout
        while not condition():
            if self.words[7]:
                self.words[7], deadline = 0, time.monotonic() + self.timeout
                self.ledger["pings"] += 1
                self.ledger.write()
            if time.monotonic() > deadline:
                raise TrainingFailed("Communication timeout")
            time.sleep(0.001)
