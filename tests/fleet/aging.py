"""Makes a short run look like a very long one."""

import hashlib
import json

from playfleet.learning.state.format import LearnerCheckpoint


def age_run(run, behavior, steps):
    path = max((run / "checkpoints").glob("*.json"))
    manifest = json.loads(path.read_bytes())
    entry = manifest["behaviors"][behavior]
    file = run / entry["state"]["path"]
    checkpoint = LearnerCheckpoint.from_bytes(file.read_bytes(), str(file))
    for name, tensor in checkpoint.tensors.items():
        if name.endswith(".count"):
            sums = "sums" if name.startswith("signals.moments.") else "squares"
            checkpoint.tensors[name.removesuffix("count") + sums] *= steps / int(tensor)
            tensor.fill_(steps)
    checkpoint.header.steps = entry["steps"] = steps
    file.write_bytes(checkpoint.to_bytes())
    entry["state"]["sha256"] = hashlib.sha256(file.read_bytes()).hexdigest()
    path.write_text(json.dumps(manifest))
