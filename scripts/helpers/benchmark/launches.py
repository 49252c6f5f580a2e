"""Starting real programs: time, memory, and the cost of recording."""

import re
from dataclasses import replace
from statistics import geometric_mean

from . import chart
from .harness import DEFAULT, Bench, BenchError, Launch, native
from .tables import Section, Target, against, amount, times

PROGRAMS = {
    "curl": "curl --version",
    "clang": "clang --version",
    "ffmpeg": "ffmpeg -version",
    "gdb": "gdb --version",
    "convert": "convert -version",
    "qemu-img": "qemu-img --version",
}
SMALL_PROGRAMS = {"true": "true", "ls": "ls /"}
MODES = [DEFAULT, "off", "closure", "image"]
SYSTEM, EXPLICIT = "glibc", "`myld PROGRAM`"
COPIES = 200
# After two seconds, a virtual machine may give its free memory back to its host.
PAUSE_SECONDS, PAUSED_ROUNDS = 2.5, 5

# By program, and then by SYSTEM, mode or EXPLICIT.
Figures = dict[str, dict[str, float]]


def contenders(bench: Bench, launch: Launch) -> dict[str, Launch]:
    interpreted = {mode: bench.interpreted(launch, mode) for mode in MODES}
    return {SYSTEM: launch} | interpreted | {EXPLICIT: bench.explicit(launch, DEFAULT)}


def as_installed(bench: Bench, launch: Launch) -> dict[str, Launch]:
    """Fewer contenders, for the parts that are slow."""
    return {SYSTEM: launch} | {mode: bench.interpreted(launch, mode) for mode in [DEFAULT, "closure", "image"]}


def until_loaded(bench: Bench, line: str, probe: str = "stop") -> Launch:
    library = bench.compile(f"{probe}.so", "probe.c", "-shared", "-fPIC", "-Wl,-z,initfirst", f"-D{probe.upper()}")
    return native(line).setting(LD_PRELOAD=library)


def gain(figures: Figures, program: str, column: str) -> float:
    return figures[program][SYSTEM] / figures[program][column]


def mean_gain(figures: Figures, column: str) -> float:
    return geometric_mean(gain(figures, program, column) for program in figures)


def rows(figures: Figures, unit: str) -> list[list[str]]:
    ours = [column for column in next(iter(figures.values())) if column != SYSTEM]
    body = [
        [program, amount(row[SYSTEM]), *(against(row[SYSTEM], row[column]) for column in ours)]
        for program, row in figures.items()
    ]
    means = ["Geometric mean", "", *(times(mean_gain(figures, column)) for column in ours)]
    return [[unit, SYSTEM, *ours], *body, means]


def load(bench: Bench) -> Section:
    figures = {name: bench.race(contenders(bench, until_loaded(bench, line))) for name, line in PROGRAMS.items()}
    limits = zip(MODES, [2.8, 1.5, 2.8, 5], strict=True)
    targets = [Target(f"Mean, {mode}", mean_gain(figures, mode), limit) for mode, limit in limits]
    drawn = {name: [row[column] for column in [SYSTEM, DEFAULT, "off", "image"]] for name, row in figures.items()}
    series = ["glibc's ld.so", "myld, nothing set", "myld, no cache", "myld, image"]
    return Section(rows(figures, "ms"), targets, chart.draw("Time to load a program", series, drawn))


def whole(bench: Bench) -> Section:
    figures = {name: bench.race(contenders(bench, native(line))) for name, line in PROGRAMS.items()}
    worst = min(gain(figures, name, column) for name in figures for column in [*MODES, EXPLICIT])
    targets = [
        Target("ffmpeg, closure", gain(figures, "ffmpeg", "closure"), 3),
        Target("clang, closure", gain(figures, "clang", "closure"), 1.7),
        Target("The worst of all", worst, 0.9),
    ]
    return Section(rows(figures, "ms"), targets)


def small(bench: Bench) -> Section:
    figures = {name: bench.race(contenders(bench, native(line))) for name, line in SMALL_PROGRAMS.items()}
    limits = {DEFAULT: 1.2, "off": 1}
    targets = [Target(f"Mean, {mode}", mean_gain(figures, mode), limit) for mode, limit in limits.items()]
    return Section(rows(figures, "ms"), targets)


def apart(bench: Bench) -> Section:
    launches = {name: as_installed(bench, until_loaded(bench, PROGRAMS[name])) for name in ["curl", "clang", "ffmpeg"]}
    looped = {f"{name}, in a loop": bench.race(it) for name, it in launches.items()}
    paused = {f"{name}, apart": bench.race(it, PAUSED_ROUNDS, PAUSE_SECONDS) for name, it in launches.items()}
    worst = min(gain(paused, name, DEFAULT) for name in paused)
    targets = [
        Target("Mean, default, apart", mean_gain(paused, DEFAULT), 2.3),
        Target("The worst, default, apart", worst, 1),
    ]
    return Section(rows(looped, "ms") + rows(paused, "ms")[1:], targets)


def memory(bench: Bench) -> Section:
    def mebibytes(launch: Launch) -> float:
        bench.warm_up(launch)
        return int(re.findall(rb"Anonymous:\s*(\d+) kB", bench.output(launch))[0]) / 1024

    def weigh(line: str) -> dict[str, float]:
        return {key: mebibytes(it) for key, it in contenders(bench, until_loaded(bench, line, "weigh")).items()}

    figures = {name: weigh(line) for name, line in PROGRAMS.items()}
    targets = [Target(f"{name}, image", gain(figures, name, "image"), 4) for name in ["clang", "ffmpeg"]]
    return Section(rows(figures, "MiB"), targets)


def idle(bench: Bench) -> Section:
    starter = bench.compile("copies", "copies.c", "-static")

    def mebibytes(launch: Launch) -> float:
        bench.warm_up(replace(launch, words=[starter, "1", *launch.words]))
        kibibytes = float(bench.output(replace(launch, words=[starter, str(COPIES), *launch.words])))
        if kibibytes <= 0:
            raise BenchError("other programs freed memory meanwhile; the machine must be idle")
        return kibibytes * COPIES / 1024

    def weigh(line: str) -> dict[str, float]:
        return {key: mebibytes(it) for key, it in as_installed(bench, until_loaded(bench, line, "idle")).items()}

    figures = {name: weigh(line) for name, line in ({"true": "true"} | PROGRAMS).items()}
    worst = min(gain(figures, name, DEFAULT) for name in figures)
    targets = [
        Target("Mean, default", mean_gain(figures, DEFAULT), 0.9),
        Target("The worst, default", worst, 0.8),
        Target("Mean, image", mean_gain(figures, "image"), 2),
    ]
    return Section(rows(figures, f"MiB for {COPIES}"), targets)


def record(bench: Bench) -> Section:
    modes = ["closure", "image"]

    def costs(line: str) -> list[float]:
        launch = until_loaded(bench, line)
        first = {mode: replace(bench.explicit(launch, mode), is_first=True) for mode in modes}
        medians = bench.race({SYSTEM: launch} | first)
        return [medians[mode] / medians[SYSTEM] for mode in modes]

    figures = {name: costs(line) for name, line in PROGRAMS.items()}
    body = [[name, *map(times, row)] for name, row in figures.items()]
    worst = max(row[0] for row in figures.values())
    return Section(
        [["Of glibc's load time", *modes], *body], [Target("The worst closure", worst, 1.5, is_ceiling=True)]
    )
