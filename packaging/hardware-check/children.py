"""Starts, questions and ends the check's own processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, List, Optional

GRACE_SECONDS = 5
# An agent stays for five seconds after its last job.
LINGER_SECONDS = 30
MOST_CHARACTERS = 1000


class Trouble(Exception):
    """The check cannot go on, and has failed."""


def script(name: str, *arguments: object) -> List[str]:
    """The command for one of the programs beside this file."""
    return [sys.executable, "-B", str(Path(__file__).with_name(name)), *map(str, arguments)]


class Child:
    """A program that answers in lines of JSON, and ends when its input does."""

    def __init__(
        self,
        name: str,
        command: List[str],
        own_session: bool = True,
        variables: Optional[Dict[str, str]] = None,
        program: Optional[str] = None,
    ) -> None:
        self.name = name
        self._own_session = own_session
        self._errors = tempfile.TemporaryFile()
        try:
            self._process = subprocess.Popen(
                command,
                executable=program,
                env={**os.environ, **(variables or {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=own_session,
            )
        except OSError as error:
            raise Trouble(f"cannot start {command[0]}: {os.strerror(error.errno or 0)}") from None
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self.pid = self._process.pid

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def ask(self, request: str) -> Any:
        # If it has died, reading says why.
        with contextlib.suppress(BrokenPipeError):
            os.write(self._input.fileno(), f"{request}\n".encode())
        return self.read()

    def read(self) -> Any:
        return self._parse(self._output.readline())

    def document(self) -> Any:
        """All that it prints, as one value, whatever its exit status."""
        return self._parse(self._output.read())

    def output(self) -> str:
        """All that it prints, whatever its exit status."""
        return self._output.read().decode(errors="replace")

    def interrupt(self) -> None:
        self._process.terminate()

    def text(self) -> str:
        """Ends its input, and returns all that it prints, if it succeeds."""
        self._input.close()
        output = self._output.read()
        if self.end() != 0:
            raise self._failure(output)
        return output.decode(errors="replace")

    def end(self) -> Optional[int]:
        """Its exit status, or None if not even SIGKILL ends it."""
        self._input.close()
        if self._wait() is None:
            (os.killpg if self._own_session else os.kill)(self.pid, signal.SIGKILL)
            self._wait()
        return self._process.returncode

    def _parse(self, output: bytes) -> Any:
        try:
            return json.loads(output)
        except ValueError:
            raise self._failure(output) from None

    def _wait(self) -> Optional[int]:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        return self._process.returncode

    def _failure(self, output: bytes) -> Trouble:
        status = self.end()
        self._errors.seek(0)
        said = (self._errors.read() + output).decode(errors="replace")
        lines = " | ".join(filter(None, map(str.strip, said.splitlines())))
        return Trouble(f"{self.name} ended with status {status}: {lines[:MOST_CHARACTERS]}")


def kill_samplers(host: Child) -> List[int]:
    """Kills the worker of each sampler that this child has started, and returns their pids."""
    parents = _parents()

    def children_of(parents_meant: List[int]) -> List[int]:
        return [pid for pid in parents if parents[pid] in parents_meant]

    # The proxy's keepers are the children of its agents.
    hosts = [host.pid, *(pid for pid in children_of([host.pid]) if not _is_sampler(pid))]
    keepers = list(filter(_is_sampler, children_of(hosts)))
    workers = list(filter(_is_sampler, children_of(keepers)))
    for worker in workers:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)
    return workers


def await_users_of(folder: Path) -> None:
    """Waits for the processes that were given a path in it, which may have detached themselves."""
    deadline = time.monotonic() + LINGER_SECONDS
    # One that forks and exits can slip through a single look.
    empty_looks = 0
    while empty_looks < 2:
        users = [pid for pid in _parents() if _was_given(pid, os.fsencode(f"{folder}/"))]
        empty_looks = 0 if users else empty_looks + 1
        if users and time.monotonic() > deadline:
            raise Trouble(f"the processes {users} still use {folder} after {LINGER_SECONDS} s")
        time.sleep(0.2)


def _was_given(pid: int, text: bytes) -> bool:
    with contextlib.suppress(OSError):
        return any(text in Path(f"/proc/{pid}/{part}").read_bytes() for part in ("cmdline", "environ"))
    return False


def _parents() -> Dict[int, int]:
    parents = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
            parents[int(pid)] = int(after_name.split()[1])
    return parents


def _is_sampler(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes() == b"gpu-sampler\0serve\0"
    return False
