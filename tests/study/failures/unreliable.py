"""A task that goes wrong in a chosen way: on its hardest input, at a large x, or always."""

import ctypes
import errno
import importlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import ClassVar

from pydantic import model_validator

import metatransfer


class Unreliable(metatransfer.Task):
    class Settings(metatransfer.Settings):
        fault: str = "none"
        when: str = "hard"
        home: str = ""
        x: float = 0.5
        width: int = 8
        heads: int = 1

        @model_validator(mode="after")
        def divides(self):
            if self.width % self.heads:
                raise ValueError("heads must divide width")
            return self

    measures: ClassVar = {"loss": "lower", "other": "lower"}

    def run(self, random, device):
        s, hardness = self.settings, random.random()
        values = {"loss": hardness + (s.x - 0.7) ** 2, "other": 1.0}
        is_due = {"hard": hardness > 0.55, "large": s.x > 0.6, "always": True}[s.when]
        if not is_due or Path(s.home, "mended").exists():
            return values
        print("before", s.fault)
        os.write(2, b"from C\n")
        with Path(f"{s.home}/attempts" if s.home else os.devnull).open("a") as log:
            print(s.fault, file=log)
        match s.fault:
            case "raise":
                raise ValueError("no luck \udcff")
            case "exit":
                sys.exit()
            case "_exit":
                os._exit(0)
            case "segfault":
                ctypes.string_at(0)
            case "stuck":
                Path(s.home, "pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
                importlib.import_module("colorsys")
                ctypes.PyDLL(None).sleep(600)  # which keeps the interpreter's lock
            case "slow_import":
                sys.path.append(s.home)
                importlib.import_module("slow_library")
            case "sleep":
                time.sleep(600)
            case "full_disk":
                raise OSError(errno.ENOSPC, "No space left on device")
            case "kill_worker":
                if Path(s.home, "attempts").read_text().count("kill_worker") <= 4:
                    os.kill(os.getppid(), signal.SIGKILL)
                    time.sleep(600)
            case "inf" | "nan":
                values["loss"] = float(s.fault)
            case "other":
                values["other"] = float("inf")
        return values
