"""What a running program pays for dlopen, dlsym, unwinding and thread-local storage."""

import shutil
import time
from dataclasses import dataclass
from statistics import geometric_mean

from .harness import DEFAULT, SETTLING_SECONDS, Bench, Launch
from .launches import SYSTEM
from .tables import Section, Target, against, amount

# services.cpp prints nanoseconds or KiB.
UNITS = {"ns": 1, "µs": 1000, "KiB": 1}
ROUNDS = 5


@dataclass(frozen=True)
class Service:
    title: str
    unit: str
    job: str
    loaded: int
    repeats: int
    has_tls: bool = False

    @property
    def plugins(self) -> int:
        return self.loaded + (self.repeats if self.job.startswith("open") else 1)


SERVICES = [
    Service("`dlopen`, each of 50", "µs", "open", 0, 50),
    Service("`dlopen`, each of 3,000", "µs", "open", 0, 3000),
    Service("`dlopen` with `RTLD_GLOBAL`, each of 3,000", "µs", "open-global", 0, 3000),
    Service("`dlclose`, each of 1,000", "µs", "close", 1000, 1000),
    Service("`dlopen`, a call and `dlclose`, 10 loaded", "µs", "cycle", 10, 500),
    Service("`dlopen`, a call and `dlclose`, 1,000 loaded", "µs", "cycle", 1000, 300),
    Service("`dlopen` of one of 10 that are loaded", "ns", "reopen", 10, 100_000),
    Service("`dlopen` that fails", "µs", "fail", 10, 1000),
    Service("`dlopen` that fails, and `dlerror`", "µs", "explain", 10, 200),
    Service("`dlsym` in a plug-in", "ns", "dlsym", 10, 200_000),
    Service("`dlsym` with `RTLD_DEFAULT`", "ns", "dlsym-default", 10, 200_000),
    Service("`dlsym` that fails", "ns", "dlsym-absent", 10, 200_000),
    Service("`_dl_find_object`, 1,000 loaded", "ns", "find-object", 1000, 500_000),
    Service("An exception through a plug-in, 1,000 loaded", "ns", "throw", 1000, 20_000),
    Service("A thread's first use of each of 100 TLS modules", "ns", "first-use", 100, 300, has_tls=True),
    Service("The life of a thread that uses all 100", "µs", "thread-all", 100, 300, has_tls=True),
    Service("The life of a thread that uses 1 of 1,000", "µs", "thread-one", 1000, 500, has_tls=True),
    Service("Memory of each of 500 such threads", "KiB", "thread-memory", 1000, 500, has_tls=True),
]


def make_plugins(bench: Bench, has_tls: bool) -> str:
    """Copies, since a loader takes two links to one file for one library."""
    name, flags = ("tls-plugin", ["-DSTORAGE=__thread"]) if has_tls else ("plugin", [])
    original = bench.compile(f"{name}.so", "plugin.c", "-shared", "-fPIC", *flags)
    folder = bench.scratch / f"{name}s"
    folder.mkdir(exist_ok=True)
    for number in range(max(service.plugins for service in SERVICES if service.has_tls == has_tls)):
        shutil.copy(original, folder / f"{number}.so")
    time.sleep(SETTLING_SECONDS)
    return str(folder)


def services(bench: Bench) -> Section:
    program = bench.compile("services", "services.cpp", "-pthread", "-lstdc++")
    folders = {has_tls: make_plugins(bench, has_tls) for has_tls in [False, True]}
    rows, gains = [["Each", "Unit", SYSTEM, "myld"]], []
    for service in SERVICES:
        launch = Launch([program, service.job, folders[service.has_tls], str(service.loaded), str(service.repeats)])
        costs = bench.poll({SYSTEM: launch, DEFAULT: bench.interpreted(launch, DEFAULT)}, ROUNDS)
        theirs, ours = (costs[key] / UNITS[service.unit] for key in [SYSTEM, DEFAULT])
        rows.append([service.title, service.unit, amount(theirs), against(theirs, ours)])
        gains.append(theirs / ours)
    return Section(rows, [Target("Geometric mean", geometric_mean(gains), 1.2), Target("The worst", min(gains), 0.8)])
