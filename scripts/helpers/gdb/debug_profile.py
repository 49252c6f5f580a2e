"""Prints a profile from the debug information of a glibc: what the tests compare `myldctl learn` with.

Run it as `PROFILE_ROOT=ROOT gdb --batch --nx --command THIS`. It runs the loader under ROOT, unless
that is for AArch64, which on another processor takes gdb-multiarch.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import gdb

LIBRARY_FOLDERS = ["usr/lib/{}-linux-gnu", "lib/{}-linux-gnu", "usr/lib64", "lib64", "usr/lib"]
LOADERS = {"x86_64": "ld-linux-x86-64.so.2", "aarch64": "ld-linux-aarch64.so.1"}
LIBC = "libc.so.6"

# For each section of a profile: glibc's struct, the prefix of its members, and the keys.
# A key names its member unless RENAMED does; "?" marks those that a build may lack.
SECTIONS = {
    "global": (
        "rtld_global",
        "_dl_",
        """nns load_lock load_write_lock load_tls_lock load_adds stack_flags? stack_prot_flags?
        tls_dtv_slotinfo_list stack_used stack_user stack_cache stack_cache_lock all_dirs? initial_dtv?""",
    ),
    "read_only": (
        "rtld_global_ro",
        "_dl_",
        """pagesize minsigstacksize clktck fpu_control hwcap hwcap2 auxv cpu_features tls_static_size
        tls_static_align init_all_dirs sysinfo_dso sysinfo_map vdso_clock_gettime vdso_gettimeofday vdso_time
        vdso_getcpu vdso_clock_getres vdso_getrandom? lookup_symbol_x tls_get_addr_soft libc_freeres?
        find_object? readonly_area? dlfcn_hook""",
    ),
    "link_map": (
        "link_map",
        "l_",
        """real ns libname info phdr entry phnum nbuckets gnu_buckets gnu_chain_zero type_bit ld_readonly_bit
        contiguous_bit map_start map_end tls_offset tls_modid tls_dtor_count""",
    ),
    "thread": (
        "pthread",
        "",
        """list tid robust_prev robust_head specific_1stblock specific report_events user_stack? stack_mode?
        joinstate? stackblock stackblock_size guardsize rseq_area?""",
    ),
}
CPU_KEYS = {
    "x86_64": """features preferred isa_1 data_cache_size shared_cache_size non_temporal_threshold
        memset_non_temporal_threshold? rep_movsb_threshold rep_movsb_stop_threshold rep_stosb_threshold
        level1_icache_size""",
    "aarch64": "midr_el1 zva_size bti mte_state sve? prefer_sve_ifuncs? mops?",
}
LACKED_KEYS = {"x86_64": [], "aarch64": ["fpu_control", "vdso_time", "vdso_getcpu"]}
RENAMED = {
    "cpu_features": "{}_cpu_features",
    "vdso_clock_gettime": "vdso_clock_gettime64",
    "vdso_clock_getres": "vdso_clock_getres_time64",
}
TUNABLE_TYPES = {"INT_32": "int32", "UINT_64": "uint64", "SIZE_T": "size", "STRING": "string"}
ORIGINAL_RSEQ_FEATURE_SIZE = 20

Settings = dict[str, int | str]


class ProfileError(Exception):
    """This build cannot be described."""


def run(command: str) -> str:
    return gdb.execute(command, to_string=True)


def number(expression: str) -> int:
    return int(gdb.parse_and_eval(expression))


def find_loader(root: Path) -> tuple[str, Path]:
    """The root's processor, and its loader. A root that has both counts as this machine's."""
    for processor, loader in sorted(LOADERS.items(), key=lambda entry: entry[0] != os.uname().machine):
        for folder in (root / name.format(processor) for name in LIBRARY_FOLDERS):
            if (folder / loader).is_file() and (folder / LIBC).is_file():
                return processor, folder / loader
    raise ProfileError(f"no folder under {root} holds both a loader and {LIBC}")


def members(struct: gdb.Type, start: int = 0) -> Iterator[tuple[str, int]]:
    """Each member's name and position in bits, through anonymous unions."""
    for field in struct.fields():
        position = start + (field.bitpos or 0)
        if field.name:
            yield field.name, position
        elif field.type:
            yield from members(field.type, position)


def layout(section: str, processor: str) -> Settings:
    struct_name, prefix, keys = SECTIONS.get(section, ("cpu_features", "", CPU_KEYS[processor]))
    try:
        struct = gdb.lookup_type(f"struct {struct_name}")
    except gdb.error as error:
        raise ProfileError(f"no struct {struct_name}: install the debug information of the loader") from error
    positions = dict(members(struct))
    settings: Settings = {"size": struct.sizeof}
    for marked_key in keys.split():
        key = marked_key.removesuffix("?")
        member = prefix + RENAMED.get(key, key).format(processor.removesuffix("_64")).removesuffix("_bit")
        if key in LACKED_KEYS[processor]:
            continue
        if member in positions:
            settings[key] = positions[member] if key.endswith("_bit") else positions[member] // 8
        elif key == marked_key:
            raise ProfileError(f"struct {struct_name} has no {member}; is this glibc older than 2.34?")
    return settings


def tunables() -> Iterator[str]:
    table = gdb.parse_and_eval("tunable_list")
    for index in range(table.type.sizeof // table[0].type.sizeof):
        tunable = table[index]
        kind = TUNABLE_TYPES[str(tunable["type"]["type_code"]).removeprefix("TUNABLE_TYPE_")]
        values = (tunable["type"]["min"], tunable["type"]["max"], tunable["val"]["numval"])
        numbers = " ".join(f"{int(value) % 2**64:#x}" for value in values)
        yield f"tunable {tunable['name'].string()} {kind} {numbers} {tunable['env_alias'].string()}".rstrip()


def tuning(version: str, diagnostics: str) -> int:
    """The release whose CPU rules this build follows. Backported rules show in its diagnostics."""
    markers = {"cachesize_non_temporal_divisor": 38, "Avoid_STOSB": 41}
    release = int(version.split(".")[1])
    return max([release] + [since for marker, since in markers.items() if marker in diagnostics])


def x86_rules(loader: Path, version: str) -> Settings:
    diagnostics = subprocess.check_output([loader, "--list-diagnostics"], env={}, text=True)
    return {
        "leaves": number("sizeof ((struct cpu_features *) 0)->features / sizeof (struct cpuid_feature_internal)"),
        "tuning": tuning(version, diagnostics),
        "preferred_bits": " ".join(re.findall(r"\.preferred\.(\w+)=", diagnostics)),
    }


def rseq_size(folder: Path, thread: Settings) -> int:
    """Runs libc under its loader and reads the result."""
    if "rseq_area" not in thread:
        return ORIGINAL_RSEQ_FEATURE_SIZE
    run("set environment GLIBC_TUNABLES glibc.pthread.rseq=1")
    run("catch syscall exit_group")
    run(f"run '{folder / LIBC}' >/dev/null")
    size = number("*(unsigned *) &__rseq_size")
    run("kill")
    if size == 0:
        raise ProfileError("the kernel refused rseq, so the value of __rseq_size cannot be seen here")
    return size


def check_against_libc(sections: dict[str, Settings]) -> None:
    published = {
        ("thread", "size"): "*(unsigned *) &_thread_db_sizeof_pthread",
        ("global", "stack_used"): "((unsigned *) &_thread_db_rtld_global__dl_stack_used)[2]",
        ("link_map", "tls_modid"): "((unsigned *) &_thread_db_link_map_l_tls_modid)[2]",
    }
    for (section, key), expression in published.items():
        if number(expression) != sections[section][key]:
            raise ProfileError(f"{LIBC} and its loader disagree on {section}.{key}: they are different builds")


def describe(root: Path) -> Iterator[str]:
    processor, loader = find_loader(root)
    folder = loader.parent
    run(f"set debug-file-directory {root / 'usr/lib/debug'}")
    run(f"file '{folder / LIBC}'")
    version = gdb.parse_and_eval("(char *) &__nptl_version").string()
    dlclose = run("disassemble dlclose")
    run(f"file '{loader}'")
    sections = {section: layout(section, processor) for section in [*SECTIONS, "cpu"]}
    table = list(tunables())
    # The length beside a string's address came with the parser that rejects malformed settings.
    is_strict = gdb.parse_and_eval("tunable_list[0].val.strval").type.strip_typedefs().code != gdb.TYPE_CODE_PTR

    # The first releases with the hook table obey it only while _dl_init_all_dirs is null.
    offset = sections["read_only"]["init_all_dirs"]
    if f"{offset:#x}(" in dlclose or f", #{offset}]" in dlclose:
        del sections["read_only"]["init_all_dirs"]
    info_size = number("sizeof ((struct link_map *) 0)->l_info")
    sections["link_map"]["info_gnu_hash"] = int(sections["link_map"]["info"]) + info_size - 8
    sections["global"]["namespace_stride"] = number("sizeof (struct link_namespaces)")
    if processor == "x86_64":
        sections["cpu"] |= x86_rules(loader, version)
        size = rseq_size(folder, sections["thread"])
    else:
        sections["cpu"]["tuning"] = version.split(".")[1]
        size = ORIGINAL_RSEQ_FEATURE_SIZE

    yield "name debug-information"
    yield f"version {version}"
    yield f"rseq_size {size}"
    for section, settings in sections.items():
        yield ""
        yield from (f"{section}.{key} {value}" for key, value in settings.items())
    yield ""
    yield f"strict_tunables {int(is_strict)}"
    yield from table

    run(f"file '{folder / LIBC}'")
    check_against_libc(sections)


def main() -> None:
    run("set confirm off")
    run("set suppress-cli-notifications on")
    try:
        print("\n".join(describe(Path(os.environ["PROFILE_ROOT"]))))
    except (ProfileError, gdb.error, OSError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        run("quit 1")


main()
