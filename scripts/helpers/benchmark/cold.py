"""Launches that wait for the disk. The libraries are copies, since those that any process maps cannot be evicted."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from .harness import DEFAULT, SETTLING_SECONDS, Bench, BenchError, Launch, native
from .launches import SYSTEM, mean_gain, rows
from .tables import Section, Target

PROGRAMS = {"curl": "curl --version", "clang": "clang -O2 -c -xc /dev/null -o /dev/null", "ffmpeg": "ffmpeg -version"}
ROUNDS = 11
# Reads that were started ahead must end before the next eviction.
READ_AHEAD_SECONDS = 0.05


def copy_libraries(program: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, path in re.findall(r"(\S+) => (/\S+)", subprocess.check_output(["ldd", program], text=True)):
        if name != "libc.so.6":
            shutil.copy2(path, folder / name)
    os.sync()
    time.sleep(SETTLING_SECONDS)


def evict(folder: Path) -> None:
    time.sleep(READ_AHEAD_SECONDS)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold(bench: Bench) -> Section:
    def race(line: str) -> dict[str, float]:
        folder = bench.builds / "cold"
        shutil.rmtree(folder, ignore_errors=True)
        # As in a new container, the user has no cache.
        launch = native(line).setting(LD_LIBRARY_PATH=str(folder / "lib"), MYLD_CACHE_DIR="/nonexistent/myld")
        copy_libraries(launch.words[0], folder / "lib")
        launches = {SYSTEM: launch, "no closure": bench.explicit(launch, DEFAULT)}
        for name, action, words in [("built", "build", launch.words[:1]), ("trained", "train", launch.words)]:
            making = [bench.myldctl, "cache", action, "--into", str(folder / name), "--", *words]
            bench.output(Launch(making, launch.variables))
            launches[name] = bench.explicit(launch, DEFAULT).setting(MYLD_PREBUILT=str(folder / name))
            trace = bench.scratch / "trace"
            trace.write_text("")
            output = bench.output(launches[name].setting(MYLD_TRACE=str(trace)))
            if output != bench.output(launch) or not re.search(r'"hit".*"prebuilt"', trace.read_text()):
                raise BenchError(f"{line} has another output or no hit from the closure that was {name}")
        os.sync()

        def time_cold(launch: Launch) -> float:
            evict(folder)
            return bench.milliseconds(launch)

        medians = bench.take_turns(launches, time_cold, ROUNDS)
        shutil.rmtree(folder)
        return medians

    figures = {name: race(line) for name, line in PROGRAMS.items()}
    return Section(rows(figures, "ms"), [Target("Mean, trained", mean_gain(figures, "trained"), 2)])
