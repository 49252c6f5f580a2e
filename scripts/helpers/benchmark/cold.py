"""Launches that wait for the disk. The files are copies, since those that any process maps cannot be evicted."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from .harness import DEFAULT, SETTLING_SECONDS, Bench, BenchError, Launch, native
from .launches import SYSTEM, mean_gain, rows
from .tables import Section, Target, amount

PROGRAMS = {"curl": "curl --version", "clang": "clang -O2 -c -xc /dev/null -o /dev/null", "ffmpeg": "ffmpeg -version"}
IMPORTS = "import asyncio, email.mime.text, http.server, json, sqlite3, ssl"
WARM = "warm"
ROUNDS = 11
# Reads that were started ahead must end before the next eviction.
READ_AHEAD_SECONDS = 0.05


def libraries_of(program: str) -> dict[str, str]:
    """The path for each name."""
    return dict(re.findall(r"(\S+) => (/\S+)", subprocess.check_output(["ldd", program], text=True)))


def copy_libraries(program: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, path in libraries_of(program).items():
        if name != "libc.so.6":
            shutil.copy2(path, folder / name)
    os.sync()
    time.sleep(SETTLING_SECONDS)


def evict(folder: Path) -> None:
    time.sleep(READ_AHEAD_SECONDS)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def copy_python(home: Path) -> Launch:
    asking = native("python3 -c", "import os; print(os.path.dirname(os.__file__))").words
    modules = Path(subprocess.check_output(asking, text=True).strip())
    shutil.copytree(modules, home / "lib" / modules.name, symlinks=True, ignore=shutil.ignore_patterns("config-*"))
    return Launch([str(shutil.copy2(asking[0], home)), "-c", IMPORTS], {"PYTHONHOME": str(home)})


def race(bench: Bench, launch: Launch, folder: Path, with_warm: bool = False) -> dict[str, float]:
    """Each launch finds nothing of `folder` in the page cache. The folder is gone afterwards."""
    # As in a new container, the user has no cache.
    launch = launch.setting(LD_LIBRARY_PATH=str(folder / "lib"), MYLD_CACHE_DIR="/nonexistent/myld")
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
            raise BenchError(f"{launch.words} has another output or no hit from the closure that was {name}")
    os.sync()

    def time_cold(launch: Launch) -> float:
        evict(folder)
        return bench.milliseconds(launch)

    medians = bench.take_turns(launches, time_cold, ROUNDS)
    if with_warm:
        medians |= bench.race({WARM: launch}, ROUNDS)
    shutil.rmtree(folder)
    return medians


def cold(bench: Bench) -> Section:
    folder = bench.builds / "cold"
    shutil.rmtree(folder, ignore_errors=True)
    figures = {name: race(bench, native(line), folder) for name, line in PROGRAMS.items()}
    python = race(bench, copy_python(folder), folder, with_warm=True)
    warm = python.pop(WARM)
    _, python_row, _ = rows({"python3": python}, "ms")
    warm_row = ["python3, warm", amount(warm), *[""] * (len(python) - 1)]
    removed = (python[SYSTEM] - python["trained"]) / (python[SYSTEM] - warm)
    targets = [
        Target("Mean, trained", mean_gain(figures, "trained"), 2),
        Target("The share of Python's wait that training removes", removed, 0.6),
    ]
    return Section([*rows(figures, "ms"), python_row, warm_row], targets)
