"""The installed gpu-sampler that is under test."""

import os
import shutil
from pathlib import Path
from typing import Any, Dict, List, Optional

from children import Child, Trouble

# Any other setting would change what is measured.
KEPT_SETTINGS = [f"GPU_SAMPLER_{name}" for name in ("LIBRARY", "SYSFS", "RUN_DIR", "DISABLE")]


class Tree:
    def __init__(self, prefix: Optional[Path]) -> None:
        prefix = (prefix or _default_prefix()).resolve()
        self._program = prefix / "bin/gpu-sampler"
        self.proxy = (prefix / "lib/gpu-sampler/proxy").resolve() / "libnvidia-ml.so.1"
        for file in self._program, self.proxy:
            if not file.is_file():
                raise Trouble(f"{file} is missing. Name an installed tree with --prefix")

    def command(self, *arguments: str) -> List[str]:
        return [str(self._program), *arguments]

    def version(self) -> str:
        with Child("gpu-sampler", self.command("--version")) as child:
            return child.text().strip()

    def sample(self) -> Any:
        return self.json("--once")

    def doctor(self) -> Any:
        """Its findings, or why there are none. They are attached, not judged."""
        try:
            return self.json("doctor")
        except Trouble as trouble:
            return str(trouble)

    def json(self, command: str, variables: Optional[Dict[str, str]] = None) -> Any:
        words = self.command(command, "--json")
        with Child(f"gpu-sampler {command}", words, variables=variables) as child:
            return child.document()


def forget_settings() -> None:
    for name in list(os.environ):
        if name.startswith("GPU_SAMPLER_") and name not in KEPT_SETTINGS:
            del os.environ[name]


def _default_prefix() -> Path:
    folder = Path(__file__).resolve().parent
    if folder.parts[-3:] == ("share", "gpu-sampler", "hardware-check"):
        return folder.parents[2]
    program = shutil.which("gpu-sampler")
    if program is None:
        raise Trouble("gpu-sampler is not on PATH. Name an installed tree with --prefix")
    return Path(program).resolve().parent.parent
