"""On the head: takes in the files that a client has uploaded, and lays them out for a job."""

import os
from pathlib import Path

from playfleet.core.home import cache_folder
from playfleet.runs import files
from playfleet_cluster.jobs.pieces import PieceStore


def receive(order: str, *packs: str) -> list[str]:
    """Keep what was uploaded, and name the pieces that the order still lacks."""
    store = _store()
    for content in filter(None, map(take_upload, packs)):
        store.add(content)
    missing = store.missing(store.order(order))
    store.prune()
    return missing


def take_upload(name: str) -> bytes | None:
    """Left alone, an upload stays in the head's memory for ten minutes, and is then dropped."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    cluster, key = GcsClient(address=os.environ["RAY_ADDRESS"]), f"gcs://{name}".encode()
    content: bytes | None = cluster.internal_kv_get(key)
    cluster.internal_kv_del(key, del_by_prefix=False)
    return content


def unpack(name: str) -> tuple[Path, list[str]]:
    store = _store()
    order = store.order(name)
    os.chdir(store.join(order))
    config = Path(f"config-{name[:8]}.yaml")
    files.write(config, order.config.encode())
    return config, order.flags


def _store() -> PieceStore:
    return PieceStore(cache_folder("submitted"))
