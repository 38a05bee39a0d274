"""A job, and its windows."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from . import _native
from ._records import Totals

if TYPE_CHECKING:
    from ._monitor import Monitor

_MOST_WINDOWS = 10_000


class Window:
    """A named part of a job, such as an epoch."""

    def __init__(self, name: str, native: _native.Job) -> None:
        self.name = name
        # Only the text of the totals is kept of a window that has ended.
        self._state: _native.Job | str = native

    def totals(self) -> Totals:
        """What the job has used in it so far, or in all once it has ended. Returns at once."""
        state = self._state
        return Totals(json.loads(state if isinstance(state, str) else state.totals()))

    def _end(self, native: _native.Job) -> None:
        native.finish()
        self._state = native.totals()

    def __repr__(self) -> str:
        return f"Window({self.name!r}, {self.totals()!r})"


class Job:
    """A set of processes that a `Monitor` accounts for."""

    def __init__(self, native: _native.Job, monitor: Monitor) -> None:
        # The job keeps its monitor alive.
        self._native, self._monitor = native, monitor
        self._windows: deque[Window] = deque(maxlen=_MOST_WINDOWS)

    def totals(self) -> Totals:
        """What it has used so far, or in all once it is finished. Returns at once."""
        return Totals(json.loads(self._native.totals()))

    def finish(self) -> Totals:
        """Ends the job now. Waits at most 0.2 s for a last reading of the energy."""
        self._native.finish()
        return self.totals()

    @contextmanager
    def window(self, name: str) -> Iterator[Window]:
        """Accounts for a `with` block by itself. Windows may nest, and share a name.

        One that is shorter than a second has neither energy nor SM use. Leaving a longer one waits at
        most 0.2 s for a reading. In a monitor's first 2 s, entering one waits for the driver to start.
        """
        self._monitor._await_driver()
        native = self._native.window()
        window = Window(name, native)
        self._windows.append(window)
        try:
            yield window
        finally:
            window._end(native)

    def windows(self, name: str | None = None) -> list[Window]:
        """Its last 10,000 windows in the order in which they began, or those of them with this name."""
        return [window for window in list(self._windows) if name in (None, window.name)]

    def series(self) -> list[dict[str, Any]]:
        """A row for each GPU at each sample of a job of `track`, as `pandas.DataFrame` takes them.

        Of a long job, evenly spaced samples are kept, with at most 100,000 rows.
        """
        rows: list[dict[str, Any]] = [json.loads(row) for row in self._native.series()]
        for row in rows:
            row["time"] = datetime.fromisoformat(row["time"].replace("Z", "+00:00"))
        return rows

    def set_gpus(self, uuids: Iterable[str]) -> None:
        """Names the GPUs that it was given, so that they count even if it never uses them."""
        if isinstance(uuids, str):
            raise TypeError("give a list of UUIDs, not one string")
        self._native.set_gpus(list(uuids))

    def checkpoint(self) -> bytes:
        """All that `Monitor.resume` needs to go on with this job in another process."""
        return self._native.checkpoint()

    def __repr__(self) -> str:
        return f"Job({self.totals()!r})"

    def _repr_html_(self) -> str:
        return self.totals()._repr_html_()
