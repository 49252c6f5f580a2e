"""Shell scripts, which are most of a system's launches."""

import shutil
import subprocess
from dataclasses import replace
from itertools import cycle, islice

from .harness import DEFAULT, SOURCES, Bench, BenchError, Launch, native
from .launches import SYSTEM, gain, rows
from .tables import Section, Target

# Each line starts one program.
LINES = [
    "cat words",
    "grep -c e words",
    "sed s/e/E/ words",
    "sort words",
    "wc -l words",
    "head -n 1 words",
    "cut -c 1-2 words",
    "tr a-z A-Z <words",
    "basename /usr/bin/env",
    "dirname /usr/bin/env",
    "expr 6 + 7",
    "uname -s",
    "mkdir made",
    "cp words made/copy",
    "mv made/copy made/moved",
    "chmod 600 made/moved",
    "ls made",
    "rm -r made",
    "env true",
    "sh -c :",
]
COMMANDS = 2000
ROUNDS = 9
INSTALLED, RUN, CARRIED = "installed", "`myldctl run`", "carried"


def race(bench: Bench, script: Launch) -> dict[str, float]:
    def under_run(*options: str) -> Launch:
        return replace(script, mode=DEFAULT, words=[bench.myldctl, "run", *options, "--", *script.words])

    installed = bench.interpreted(script, DEFAULT)
    launches = {SYSTEM: script, INSTALLED: installed, RUN: under_run(), CARRIED: under_run("--carry")}
    # A script repeats its commands, so one run records all that is worth it.
    if len({bench.warm_up(launch, launches_to_a_hit=0) for launch in launches.values()}) != 1:
        raise BenchError(f"the outputs of {script.words} differ")
    return bench.take_turns(launches, lambda launch: bench.milliseconds(launch) / 1000, ROUNDS)


def shell(bench: Bench) -> Section:
    folder = bench.scratch / "shell"
    folder.mkdir(exist_ok=True)
    (folder / "words").write_text("one\ntwo\nthree\n")
    (folder / "commands").write_text("\n".join(["set -e", *islice(cycle(LINES), COMMANDS), ""]))
    shutil.copy(SOURCES / "configure.ac", folder)
    for tool in ["autoheader", "autoconf"]:
        subprocess.run(native(tool).words, cwd=folder, check=True)
    scripts = {f"{COMMANDS:,} small commands": "sh commands", "`configure`": "rm -f config.h && ./configure"}
    figures = {name: race(bench, native("sh -c", f'cd "$0" && {line}', str(folder))) for name, line in scripts.items()}
    targets = [Target(f"{name}, {way}", gain(figures, name, way), 1) for name in figures for way in [INSTALLED, RUN]]
    return Section(rows(figures, "Seconds"), targets)
