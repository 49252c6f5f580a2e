"""Work beyond one launch: very many libraries, very many calls, and a whole build."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from .cold import copy_libraries, evict
from .harness import DEFAULT, SETTLING_SECONDS, Bench, Launch, native
from .launches import MODES, PROGRAMS, SYSTEM, until_loaded
from .tables import Section, Target, against, amount, times

FEW, MANY, SYMBOLS = 100, 1000, 100
CALLS = 100_000_000
QUERY = """
with recursive numbers(n) as (select 1 union all select n + 1 from numbers where n < 200000)
select count(distinct hex(n * 7919 % 100003)), sum(length(printf('%d', n))) from numbers
"""
UNITS = 200
UNIT = """#include <stdio.h>
#include <string.h>

int describe_NUMBER(char *out, const char *name) {
    int sum = NUMBER;
    for (size_t at = 0; at < strlen(name); at++)
        sum = sum * 31 + name[at];
    return sprintf(out, "%s: %d", name, sum);
}
"""
MAKEFILE = "CC = clang\nCFLAGS = -O1\nall: $(patsubst %.c,%.o,$(wildcard *.c))\n"


def link_member(folder: Path, index: int) -> None:
    """A library of variables, each of which points to one in the library of half its number."""
    variable = ".globl {0}; .type {0}, @object; .size {0}, 8; {0}: .quad {1}\n"
    variables = (variable.format(f"m{index}_{n}", f"m{index // 2}_{n}") for n in range(SYMBOLS))
    source, compiled = ".section .note.GNU-stack\n.data\n" + "".join(variables), folder / f"m{index}.o"
    subprocess.run(["as", "-o", compiled], input=source, text=True, check=True)
    subprocess.run(["ld", "-shared", "-o", folder / f"libm{index}.so", compiled], check=True)
    compiled.unlink()


def program_with_libraries(bench: Bench, count: int) -> Launch:
    folder = bench.builds / f"libraries-of-{SYMBOLS}"
    program = folder / f"needs-{count}"
    if not program.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(link_member, [folder] * count, range(count)))
        source = "extern void **m1_0, *m0_0; int main(void) { return m1_0 != &m0_0; }"
        libraries = ["-L", str(folder), "-Wl,-rpath,$ORIGIN,--no-as-needed", *(f"-lm{n}" for n in range(count))]
        subprocess.run(["gcc", "-fPIC", "-xc", "-", "-o", program, *libraries], input=source, text=True, check=True)
        time.sleep(SETTLING_SECONDS)
    return Launch([str(program)])


def scale(bench: Bench) -> Section:
    programs = {count: program_with_libraries(bench, count) for count in [FEW, MANY]}
    launches = {(SYSTEM, count): launch for count, launch in programs.items()}
    launches |= {(mode, count): bench.explicit(launch, mode) for mode in MODES for count, launch in programs.items()}
    medians = bench.race(launches)
    growth = {name: medians[name, MANY] / medians[name, FEW] for name in [SYSTEM, *MODES]}
    body = [[name, amount(medians[name, FEW]), amount(medians[name, MANY]), times(it)] for name, it in growth.items()]
    targets = [Target(f"Growth, {mode}", growth[mode], 13, is_ceiling=True) for mode in ["off", "closure"]]
    return Section([["ms", f"{FEW} libraries", f"{MANY:,} libraries", "Growth"], *body], targets)


def calls(bench: Bench) -> Section:
    def race(launch: Launch, **others: Launch) -> dict[str, float]:
        ours = bench.interpreted(launch, "closure")
        return bench.race({SYSTEM: launch, "myld": ours, "direct": ours.setting(MYLD_PLT="direct")} | others)

    def row(name: str, medians: dict[str, float]) -> list[str]:
        ours = (
            against(medians[SYSTEM], medians[key]) if key in medians else "" for key in ["myld", "direct", "static"]
        )
        return [name, amount(medians[SYSTEM]), *ours]

    library = bench.compile("libstep.so", "step.c", "-shared", "-fPIC")
    dynamic = bench.compile("loop", "loop.c", f"-DCALLS={CALLS}", library)
    static = bench.compile("static-loop", "loop.c", f"-DCALLS={CALLS}", bench.compile("step.o", "step.c", "-c"))
    loop = race(Launch([dynamic]), static=Launch([static]))
    rows = [
        ["ms", SYSTEM, "myld", "myld, direct", "Linked statically"],
        row(f"{CALLS:,} calls in a loop", loop),
        row("A query in sqlite3", race(native("sqlite3 :memory:", QUERY))),
        row("Loading ffmpeg", race(until_loaded(bench, PROGRAMS["ffmpeg"]))),
    ]
    return Section(rows, [Target("The loop, direct", loop[SYSTEM] / loop["direct"], 1.5)])


def build(bench: Bench) -> Section:
    folder = bench.scratch / "project"
    folder.mkdir(exist_ok=True)
    (folder / "Makefile").write_text(MAKEFILE)
    for number in range(UNITS):
        (folder / f"unit{number}.c").write_text(UNIT.replace("NUMBER", str(number)))
    libraries = bench.builds / "compiler"
    copy_libraries(native("clang").words[0], libraries)
    make = native("make --always-make --silent -j2 -C", str(folder)).setting(LD_LIBRARY_PATH=str(libraries))
    under_myld = replace(make, words=[bench.myldctl, "run", "--namespace", "--", *make.words])
    carried = replace(make, mode=DEFAULT, words=[bench.myldctl, "run", "--carry", "--", *make.words])
    modes = [DEFAULT, "closure", "image"]
    launches = {SYSTEM: make} | {mode: replace(under_myld, mode=mode) for mode in modes} | {"carried": carried}
    ways = [*modes, "carried"]
    for launch in launches.values():
        bench.warm_up(launch)

    def time_from_cold(launch: Launch) -> float:
        evict(libraries)
        return bench.milliseconds(launch) / 1000

    seconds = bench.take_turns(launches, time_from_cold, 3)
    shutil.rmtree(libraries)
    row = [f"{UNITS} files", amount(seconds[SYSTEM]), *(against(seconds[SYSTEM], seconds[way]) for way in ways)]
    targets = [Target(f"The build, {mode}", seconds[SYSTEM] / seconds[mode], 1.8) for mode in [DEFAULT, "closure"]]
    return Section([["Seconds", SYSTEM, *ways], row], targets)
