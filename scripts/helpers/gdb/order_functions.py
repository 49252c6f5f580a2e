"""Writes to ORDER_FILE, as input sections for the linker, the functions of ORDER_LOADER that launches run."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import gdb

LOADER = os.environ["ORDER_LOADER"]
SMALL = ["/bin/true", "/bin/ls /"]
# Between them they have TLS, unique symbols, large data segments, many libraries and dlopen.
LARGE = ["/usr/bin/clang --version", "/usr/bin/x86_64-linux-gnu-ld --version", "/usr/bin/curl --version"]
# Which of these run depends on who made the processor.
CACHE_SIZES = "*cpu_features*cache*"
# With a tunable, a launch reads libc's own loader, as it does for every build of libc but its profile's.
AS_FOR_ANOTHER_BUILD = {"GLIBC_TUNABLES": "glibc.malloc.perturb=0"}
# The hashes in Rust's two manglings change from build to build.
HASHES = re.compile(r"(?<=17h)[0-9a-f]{16}E.*|(?<=Cs)[0-9A-Za-z]+_(?=\d)")


def run(command: str) -> str:
    return gdb.execute(command, to_string=True)


def functions() -> dict[int, str]:
    """By their distance from the entry point."""
    lines = [line.split() for line in subprocess.check_output(["nm", "--defined-only", LOADER], text=True).splitlines()]
    entry = next(int(address, 16) for address, _, name in lines if name == "_start")
    return {int(address, 16) - entry: name for address, kind, name in lines if kind in "tT" and name[:2] in ("_Z", "_R")}


def launches(command: str, folder: str) -> list[list[str]]:
    """As `myld PROGRAM`, and as a copy with myld for its PT_INTERP."""
    program, *arguments = command.split()
    copy = f"{folder}/{Path(program).name}"
    if not Path(copy).exists():
        subprocess.run(["patchelf", "--set-interpreter", LOADER, "--output", copy, program], check=True)
        os.chmod(copy, 0o755)
        time.sleep(1)  # The cache does not record a file that has just changed.
    return [[LOADER, program, *arguments], [copy, *arguments]]


def called(launch: list[str], variables: dict[str, str]) -> set[str]:
    # By default the second launch is recorded, and the third notes its use.
    for _ in range(3):
        subprocess.run(launch, env=variables, stdout=subprocess.DEVNULL, check=True)
    run(f"exec-file {launch[0]}")
    run("unset environment")
    for name, value in variables.items():
        run(f"set environment {name}={value}")
    run(f"starti {shlex.join(launch[1:])} >/dev/null")
    entry, process, names = gdb.selected_frame().pc(), gdb.selected_inferior(), functions()
    traps = {name: gdb.Breakpoint(f"*{entry + distance}", temporary=True) for distance, name in names.items()}
    while process.pid:
        run("continue")
    reached = {name for name, trap in traps.items() if not trap.is_valid()}
    run("delete")
    return {HASHES.sub("*", name) for name in reached}


def called_by(commands: list[str], modes: list[str], folder: str, **more: str) -> set[str]:
    # The default mode has no variable, since naming the usual folder takes functions of its own.
    caches = [{"MYLD_CACHE": mode, "MYLD_CACHE_DIR": folder} if mode else {} for mode in modes]
    settings = [{"MYLD_STRICT": "1", **cache, **more} for cache in caches]
    ways = [launch for command in commands for launch in launches(command, folder)]
    return {name for variables in settings for launch in ways for name in called(launch, variables)}


def tiers(folder: str) -> dict[str, set[str]]:
    """The shorter a launch, the more a page fault counts."""
    small, small_cached = called_by(SMALL, ["off"], folder), called_by(SMALL, ["", "closure"], folder)
    large, large_cached = called_by(LARGE, ["off"], folder), called_by(LARGE, ["", "closure", "image"], folder)
    small_checked = called_by(SMALL, ["off"], folder, **AS_FOR_ANOTHER_BUILD)
    return {
        "A small launch from a closure alone": small_cached - small,
        "Every launch": small & small_cached,
        "A small launch without the cache": small | small_checked | {CACHE_SIZES},
        "Large ones from the cache": large_cached,
        "Large ones without it": large,
    }


def main() -> None:
    # An image needs random addresses.
    for setting in ("disable-randomization off", "breakpoint always-inserted on", "auto-solib-add off"):
        run(f"set {setting}")
    text = "/* Written by scripts/order-functions. */\n"
    listed: set[str] = set()
    with tempfile.TemporaryDirectory() as folder:
        for title, names in tiers(folder).items():
            sections = "".join(f"    .text*.{name}\n" for name in sorted(names - listed))
            # An empty list is a syntax error.
            text += f"\n/* {title}. */\n*(\n{sections})\n" if sections else ""
            listed |= names
    Path(os.environ["ORDER_FILE"]).write_text(text)


main()
