import json
from pathlib import Path

GAME = Path(__file__).with_name("Game.sh")
ROLES = "policy", "critic", "encoder", "decoder"


def ledgers_in(folder):
    return [json.loads(path.read_bytes()) for path in folder.glob("*.json")]


def segments_left(ledgers):
    names = [name for ledger in ledgers for name in ledger["segments"]]
    return [name for name in names if Path("/dev/shm", name).exists()]
