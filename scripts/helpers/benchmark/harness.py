"""Running commands in turns, under either loader, and checking that they did what is claimed."""

import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

SOURCES = Path(__file__).parent
PATH = "/usr/bin:/bin"
# myld records no file that changed within the last second.
SETTLING_SECONDS = 1.1
LAUNCHES_TO_A_HIT = 3
# The mode in which MYLD_CACHE is not set.
DEFAULT = "default"

Key = TypeVar("Key")


class BenchError(Exception):
    """Something keeps a figure from meaning what it should."""


@dataclass(frozen=True)
class Launch:
    words: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    # DEFAULT or a value of MYLD_CACHE, and None under the system's loader.
    mode: str | None = None
    # myld is in the system loader's place.
    as_interpreter: bool = False
    # It finds the cache empty, every time.
    is_first: bool = False

    def setting(self, **variables: str) -> "Launch":
        return replace(self, variables=self.variables | variables)


def native(line: str, *arguments: str) -> Launch:
    name, *rest = shlex.split(line)
    path = shutil.which(name, path=PATH)
    if not path:
        raise BenchError(f"{name} is not installed; docs/performance.md lists the packages")
    return Launch([path, *rest, *arguments])


class Bench(ExitStack):
    def __init__(self, programs: Path, scratch: Path, builds: Path, seconds: float) -> None:
        """`builds` keeps what is slow to build for the next run."""
        super().__init__()
        self.loader, self.myldctl = str(programs / "myld"), str(programs / "myldctl")
        self.scratch, self.builds, self.seconds = scratch, builds, seconds
        self.stopwatches: dict[bool, subprocess.Popen[str]] = {}

    def explicit(self, launch: Launch, mode: str) -> Launch:
        return replace(launch, mode=mode, words=[self.loader, *launch.words])

    def interpreted(self, launch: Launch, mode: str) -> Launch:
        return replace(launch, mode=mode, as_interpreter=True)

    def compile(self, output: str, source: str, *flags: str) -> str:
        path = self.scratch / output
        if not path.exists():
            subprocess.run(["gcc", "-O2", "-o", path, SOURCES / source, *flags], check=True)
            time.sleep(SETTLING_SECONDS)
        return str(path)

    def milliseconds(self, launch: Launch, output: str = os.devnull) -> float:
        cache = self.scratch / ("first-cache" if launch.is_first else "cache")
        if launch.is_first:
            shutil.rmtree(cache, ignore_errors=True)
        environment = {"PATH": PATH, "HOME": str(self.scratch), "MYLD_STRICT": "1", "XDG_RUNTIME_DIR": str(self.scratch)}
        if launch.mode and launch.mode != DEFAULT:
            environment |= {"MYLD_CACHE": launch.mode, "MYLD_CACHE_DIR": str(cache)}
        stopwatch = self.stopwatch(launch.as_interpreter)
        assert stopwatch.stdin and stopwatch.stdout
        print(json.dumps([launch.words, environment | launch.variables, output]), file=stopwatch.stdin, flush=True)
        status, elapsed = json.loads(stopwatch.stdout.readline() or "[null, 0]")
        if status != 0:
            raise BenchError(f"{launch} ended with status {status}")
        return float(elapsed)

    def stopwatch(self, as_interpreter: bool) -> "subprocess.Popen[str]":
        if as_interpreter not in self.stopwatches:
            prefix = [self.myldctl, "run", "--namespace", "--cache", "off", "--"] if as_interpreter else []
            words = [*prefix, sys.executable, str(SOURCES / "stopwatch.py")]
            process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            self.stopwatches[as_interpreter] = self.enter_context(process)
        return self.stopwatches[as_interpreter]

    def output(self, launch: Launch) -> bytes:
        file = self.scratch / "output"
        self.milliseconds(launch, str(file))
        return file.read_bytes()

    def warm_up(self, launch: Launch, launches_to_a_hit: int = LAUNCHES_TO_A_HIT) -> bytes:
        """Returns the output, once a trace has shown that myld serves the launch in the mode asked for."""
        mode = launch.mode
        if mode is None:
            return self.output(launch)
        wanted = {"event": "cache", "outcome": "recorded" if launch.is_first else "hit", "mode": mode}
        if mode == DEFAULT:
            # myld decides whether the launch is worth recording.
            for _ in range(launches_to_a_hit):
                self.output(launch)
        if mode in [DEFAULT, "off"]:
            wanted = {"event": "begin", "stage": "launch"}
        trace = self.scratch / "trace"
        for _ in range(LAUNCHES_TO_A_HIT):
            trace.write_text("")
            output = self.output(launch.setting(MYLD_TRACE=str(trace)))
            if any(wanted.items() <= json.loads(line).items() for line in trace.read_text().splitlines()):
                return output
        raise BenchError(f"{launch} never traced {wanted}; LD_DEBUG=cache says why")

    def race(self, launches: Mapping[Key, Launch], least_rounds: int = 9, pause: float = 0) -> dict[Key, float]:
        """Each launch's median milliseconds, after `pause` idle seconds. All must print the same."""

        def time_after_pause(launch: Launch) -> float:
            if pause:
                time.sleep(pause)
            return self.milliseconds(launch)

        if len({self.warm_up(launch) for launch in launches.values()}) != 1:
            raise BenchError(f"the outputs of {next(iter(launches.values())).words} differ")
        return self.take_turns(launches, time_after_pause, least_rounds)

    def poll(self, launches: Mapping[Key, Launch], least_rounds: int) -> dict[Key, float]:
        """The median of the number that each launch prints."""
        for launch in launches.values():
            self.warm_up(launch)
        return self.take_turns(launches, lambda launch: float(self.output(launch)), least_rounds)

    def take_turns(
        self, launches: Mapping[Key, Launch], measure: Callable[[Launch], float], least_rounds: int
    ) -> dict[Key, float]:
        figures: dict[Key, list[float]] = {key: [] for key in launches}
        # A launch leaves the processor's caches to the next, so none may always follow the same one.
        order, shuffler, rounds = list(launches), random.Random(0), 0
        deadline = time.monotonic() + self.seconds
        while rounds < least_rounds or time.monotonic() < deadline:
            shuffler.shuffle(order)
            for key in order:
                figures[key].append(measure(launches[key]))
            rounds += 1
        return {key: statistics.median(values) for key, values in figures.items()}
