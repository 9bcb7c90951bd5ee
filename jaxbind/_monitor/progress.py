"""The bars of `monitor(progress=True)`. A thread reads the counters, so no row waits for a bar."""

import threading
import time
from collections.abc import Sequence
from typing import Any

from .. import _extension
from .._base.extras import require
from .._kernels.activity import Activity

LONG_SECONDS = 0.5  # a batch that has run for this long gets a bar
REFRESH_SECONDS = 0.2


class ProgressBars:
    def __init__(self) -> None:
        self._tqdm = require("tqdm.auto", "progress").tqdm  # a widget in a notebook

    def start(self, watched: Sequence[Activity]) -> None:
        self._watched, self._stopped = watched, threading.Event()
        self._bars: dict[_extension.Counters, _Bar] = {}
        self._failures_before = {x: x.failures for op in watched for x in (op.function, op.rules)}
        self._thread = threading.Thread(target=self._run, name="jaxbind.monitor", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        for bar in self._bars.values():
            bar.close()

    def _run(self) -> None:
        while not self._stopped.wait(REFRESH_SECONDS):
            for op in self._watched:
                for counters, name in ((op.function, op.name), (op.rules, f"{op.name} (rules)")):
                    if counters not in self._bars and _is_running(counters):
                        before = self._failures_before.get(counters, 0)
                        self._bars[counters] = _Bar(self._tqdm, name, counters, before)
            for bar in self._bars.values():
                bar.refresh()


def _is_running(counters: _extension.Counters) -> bool:
    return counters.finished + counters.dropped < counters.queued


class _Bar:
    """Shows the latest batch of an op, once one of its batches has been long.

    Finite differences ask for their probes in rounds, and each round is a batch.
    """

    def __init__(
        self, tqdm: Any, name: str, counters: _extension.Counters, failures_before: int
    ) -> None:
        self._tqdm, self._name, self._counters = tqdm, name, counters
        self._failures_before = failures_before
        self._shown: Any = None
        self._batch, self._first_seen, self._dropped_before = -1, 0.0, 0

    def refresh(self) -> None:
        counters, shown = self._counters, self._shown
        batch, dropped, is_running = counters.batch_start, counters.dropped, _is_running(counters)
        if is_new := batch != self._batch:
            self._batch, self._first_seen, self._dropped_before = batch, time.monotonic(), dropped
        total = counters.queued - batch
        done = min(max(counters.finished + self._dropped_before - batch, 0), total)
        failures = f"{counters.failures - self._failures_before} failed"
        if shown is None:
            if is_running and time.monotonic() - self._first_seen >= LONG_SECONDS - REFRESH_SECONDS:
                self._shown = self._tqdm(
                    desc=self._name,
                    total=total,
                    initial=done,
                    unit="call",
                    postfix=failures,
                    smoothing=0,
                )
        elif is_new or is_running or done != shown.n:
            if is_new:
                shown.initial = 0
                shown.reset(total)
            shown.total, shown.n = total, done
            shown.set_postfix_str(failures)

    def close(self) -> None:
        if self._shown is not None:
            self.refresh()
            self._shown.close()
