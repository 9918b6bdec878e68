"""Command line and process life cycle."""

from __future__ import annotations

import argparse
import logging
import signal
import sys
import time
from pathlib import Path

import grpc

from .academy import CURRENT_API, LEGACY_API, Academy, ToldToQuit
from .faults import Faults
from .games import GAMES
from .ledger import Ledger, LedgerFile

log = logging.getLogger(__package__)


def parse_args() -> tuple[argparse.Namespace, list[str]]:
    """Like Unity, ignore unknown arguments (-batchmode, -nographics, -screen-width 84...)."""
    parser = argparse.ArgumentParser("player.x86_64", add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("--help", action="help")
    add("--mlagents-port", type=int, default=5004, help="default: the Editor's, 5004")
    add("-logFile", "-logfile", dest="log_file", nargs="?")
    add("--game", choices=GAMES, default="ball")
    add("--agents", type=int, default=12)
    add("--obs-size", type=int, default=8, help="ball: pad the observation with noise")
    add("--camera", action="store_true", help="grid: observe PNG images")
    add("--camera-side", type=int, default=20, help="their width and height")
    add("--channels-last", action="store_true", help="image shapes as before package 3.0")
    add("--api-version", default=CURRENT_API, help=f"{LEGACY_API} also speaks the old dialect")
    add("--package", metavar="VERSION", help="the package version to announce")
    add("--step-ms", type=float, default=0, help="sleep before each exchange")
    add("--ledger", type=Path, metavar="DIR", help="write DIR/player-PID.json")
    for fault in ("crash", "hang", "nan", "inf-reward", "huge-reward"):
        add(f"--{fault}-at", type=int, metavar="EXCHANGE")
    add("--fault-exchanges", type=int, default=1, help="how long NaN or infinity lasts")
    add("--never-connect", action="store_true")
    add("--once", type=Path, metavar="MARKER", help="fault only if this file is absent; create it")
    add("--linger", type=float, default=600, help="seconds a hung or unconnected player lives")
    args, ignored = parser.parse_known_args()
    if args.agents < 1 or args.obs_size < 8:
        parser.error("--agents must be at least 1 and --obs-size at least 8")
    if args.api_version == LEGACY_API and args.game in ("relay", "duel"):
        parser.error(f"API {LEGACY_API} has neither hybrid actions nor groups")
    return args, ignored


def play(args: argparse.Namespace, ledger: Ledger, faults: Faults) -> str:
    """Run to the end, and say why it came."""
    if not faults.never_connects():
        academy = Academy(args, ledger, faults)
        try:
            academy.run(academy.connect())
        except ToldToQuit:
            ledger.told_to_quit = True
            return "quit"
        except KeyboardInterrupt:
            academy.say_goodbye()
            raise
        except grpc.RpcError as error:
            log.warning("No answer on port %d: %s", args.mlagents_port, error)
            if ledger.seed is not None:
                return "connection_lost"
    time.sleep(args.linger)  # a real player without a trainer carries on by itself
    return "never_connected"


def main() -> None:
    args, ignored = parse_args()
    handler: logging.Handler = logging.StreamHandler(sys.stdout)
    if args.log_file not in (None, "-"):
        Path(args.log_file).parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(args.log_file, "w")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=[handler])
    log.info("Stand-in Unity player: %s", " ".join(sys.argv[1:]))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    ledger = Ledger(args.mlagents_port, args.game, ignored)
    ledger_file = LedgerFile(ledger, args.ledger)
    try:
        ledger.exit_reason = play(args, ledger, Faults(args, ledger, ledger_file.write))
    except KeyboardInterrupt:
        ledger.exit_reason = "signal"
    except Exception:
        ledger.exit_reason = "error"
        log.exception("The player failed")
        raise
    finally:
        ledger_file.write()
        log.info("Exit: %s", ledger.exit_reason)


if __name__ == "__main__":
    main()
