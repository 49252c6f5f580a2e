"""Runs glibc's loader with --list-diagnostics on simulated processors, for the tests of cpu_features.

SIMULATED_CPUS is a JSON list of [xcr0, rows], a row being [leaf, subleaf, eax, ebx, ecx, edx]. SIMULATED_VARIABLE is
a NAME=value for the loader's environment. A form feed ends the output for each processor.
"""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import gdb

LEAVES_WITH_SUBLEAVES = {0x4, 0x7, 0xB, 0xD, 0x8000001D}
INSTRUCTION_LENGTHS = {"cpuid": 2, "xgetbv": 3}


def run(command: str) -> str:
    return gdb.execute(command, to_string=True)


def register(name: str) -> int:
    return int(gdb.parse_and_eval(f"(unsigned long) ${name}"))


def queries(loader: str) -> dict[int, str]:
    """The instructions that ask the processor about itself, by their distance from the entry point."""
    listing = subprocess.check_output(["objdump", "-fd", "--no-show-raw-insn", loader], text=True)
    entry = int(re.findall(r"start address (\w+)", listing)[0], 16)
    found = re.findall(r"^ *(\w+):\s+(cpuid|xgetbv)", listing, re.MULTILINE)
    return {int(address, 16) - entry: instruction for address, instruction in found}


def answer(instruction: str, xcr0: int, rows: list[list[int]]) -> dict[str, int]:
    if instruction == "xgetbv":
        return {"rax": xcr0, "rdx": 0}
    leaf = register("rax") % 2**32
    subleaf = register("rcx") % 2**32 if leaf in LEAVES_WITH_SUBLEAVES else 0
    values = next((row[2:] for row in reversed(rows) if row[:2] == [leaf, subleaf]), [0] * 4)
    return dict(zip(["rax", "rbx", "rcx", "rdx"], values, strict=True))


def simulate(sites: dict[int, str], xcr0: int, rows: list[list[int]], output: Path) -> None:
    run(f"starti --list-diagnostics >'{output}' 2>&1")
    entry = register("pc")
    for distance in sites:
        run(f"break *{entry + distance}")
    # The loader has made up its mind by the time that it prints.
    run("catch syscall write writev")
    run("continue")
    while instruction := sites.get(register("pc") - entry):
        values = answer(instruction, xcr0, rows) | {"pc": register("pc") + INSTRUCTION_LENGTHS[instruction]}
        run("set " + ", ".join(f"${name} = {value}" for name, value in values.items()))
        # gdb would step over a breakpoint at the address where it resumes.
        if values["pc"] - entry not in sites:
            run("continue")
    run("delete")
    run("continue")


def main() -> None:
    for setting in ("confirm off", "suppress-cli-notifications on", "breakpoint always-inserted on"):
        run(f"set {setting}")
    run(f"set environment {os.environ['SIMULATED_VARIABLE']}")
    sites = queries(str(gdb.progspaces()[0].filename))
    # Without symbols, gdb does not follow the loading of libraries, which is slow.
    run("symbol-file")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "diagnostics"
        for xcr0, rows in json.loads(os.environ["SIMULATED_CPUS"]):
            simulate(sites, xcr0, rows, output)
            print(output.read_text(), end="\f", flush=True)


main()
