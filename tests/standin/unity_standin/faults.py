"""Things that go wrong in real players, on demand."""

from __future__ import annotations

import logging
import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable

import numpy as np

from .agents import Infos
from .ledger import Ledger

log = logging.getLogger(__name__)


def _crash() -> None:
    """Leave no core dump, and on Windows no dialog."""
    if sys.platform == "win32":
        os._exit(-0x3FFFFFFB)  # 0xC0000005, an access violation
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


class Faults:
    def __init__(self, args: Namespace, ledger: Ledger, write_ledger: Callable[[], None]) -> None:
        self._args = args
        self._ledger = ledger
        self._write_ledger = write_ledger

    def never_connects(self) -> bool:
        return bool(self._args.never_connect) and self._claim("never_connect")

    def before_exchange(self, number: int, first: Infos) -> None:
        """Crash, hang, or spoil the first agent of the batch about to be sent."""
        args = self._args
        if number == args.crash_at and self._claim("crash"):
            self._ledger.exit_reason = "crash"
            self._write_ledger()
            _crash()
        if number == args.hang_at and self._claim("hang"):
            self._hang()
        if self._spoils(number, args.nan_at, "nan_observation"):
            for reading in first.readings:
                if not isinstance(reading, list):
                    reading[0, 0] = np.nan
        if self._spoils(number, args.inf_reward_at, "inf_reward"):
            first.rewards[0] = np.inf
        if self._spoils(number, args.huge_reward_at, "huge_reward"):
            first.rewards[:] = 1e38

    def _hang(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a frozen main loop never gets to quit
        deadline = time.monotonic() + self._args.linger
        while time.monotonic() < deadline:
            pass
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._ledger.exit_reason = "hang_expired"
        raise SystemExit(1)

    def _spoils(self, number: int, start: int | None, fault: str) -> bool:
        if start is None or not start <= number < start + self._args.fault_exchanges:
            return False
        return self._claim(fault) if number == start else self._ledger.fault == fault

    def _claim(self, fault: str) -> bool:
        """With --once, only the process that creates the marker file suffers a fault."""
        if self._args.once:
            try:
                self._args.once.touch(exist_ok=False)
            except FileExistsError:
                return False
        log.warning("Injecting fault: %s", fault)
        self._ledger.fault = fault
        self._write_ledger()
        return True
