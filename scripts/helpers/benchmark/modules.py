"""What Python, Node and Java wait for when they load native code. Each prints the milliseconds of that one step."""

import subprocess

from .cold import libraries_of
from .harness import DEFAULT, SOURCES, Bench, Launch, native
from .launches import SYSTEM, gain, rows
from .tables import Section, Target

PYTHON = "import ctypes, sys, time; began = time.perf_counter(); {}; print((time.perf_counter() - began) * 1e3)"
NODE = """const began = performance.now();
process.dlopen({exports: {}}, process.argv[1]);
console.log(performance.now() - began)"""
ROUNDS = 9


def library_of(program: str, prefix: str) -> str:
    return next(path for name, path in libraries_of(native(program).words[0]).items() if name.startswith(prefix))


def modules(bench: Bench) -> Section:
    def poll(launch: Launch) -> dict[str, float]:
        return bench.poll({SYSTEM: launch, "myld": bench.interpreted(launch, DEFAULT)}, ROUNDS)

    def java(library: str) -> Launch:
        return native("java -cp", str(bench.scratch), "Load", library)

    clang, avformat = library_of("clang", "libclang-cpp"), library_of("ffmpeg", "libavformat")
    small = bench.compile("small.node", "addon.c", "-shared", "-fPIC")
    large = bench.compile("large.node", "addon.c", "-shared", "-fPIC", "-Wl,--no-as-needed", avformat)
    subprocess.run(native("javac -d", str(bench.scratch), str(SOURCES / "Load.java")).words, check=True)
    launches = {
        "Python: `import _sqlite3`": native("python3 -c", PYTHON.format("import _sqlite3")),
        "Python: libclang-cpp by `ctypes`": native("python3 -c", PYTHON.format("ctypes.CDLL(sys.argv[1])"), clang),
        "Node: an empty addon": native("node -e", NODE, small),
        "Node: an addon that needs libavformat": native("node -e", NODE, large),
        "Java: an empty library": java(small),
        "Java: libavformat": java(avformat),
    }
    figures = {name: poll(launch) for name, launch in launches.items()}
    return Section(rows(figures, "ms"), [Target("The worst", min(gain(figures, it, "myld") for it in figures), 0.95)])
