"""On the head: takes in the files that a client has uploaded, and lays them out for a job."""

import os
from pathlib import Path

from playfleet.core.home import cache_folder
from playfleet.engines.builds.store import ChunkStore
from playfleet.runs import files
from playfleet_cluster.jobs.manifest import JobManifest, chunks_in
from playfleet_cluster.runtime.compat import take_upload


def receive(manifest_name: str, *packs: str) -> list[str]:
    """Store the uploaded packs, and name the chunks that the job's manifest still lacks."""
    store = _store()
    for packed in filter(None, map(take_upload, packs)):
        for content in chunks_in(packed):
            store.add(content)
    missing = store.missing(_read_manifest(store, manifest_name).files)
    store.prune()
    return missing


def unpack(name: str) -> tuple[Path, list[str]]:
    """Assemble a job's folder and change into it. Returns the job's config file and flags."""
    store = _store()
    manifest = _read_manifest(store, name)
    os.chdir(store.assemble(manifest.files))
    config = Path(f"config-{name[:8]}.yaml")
    files.write(config, manifest.config.encode())
    return config, manifest.flags


def _store() -> ChunkStore:
    return ChunkStore(cache_folder("submitted"))


def _read_manifest(store: ChunkStore, name: str) -> JobManifest:
    return JobManifest.model_validate_json(store.read(name))
