//! What the loader prints about itself and the machine.

use crate::arch;
use crate::glibc::profile::BUILT_IN;
use crate::release::{Behaviour, Release};
use crate::runtime::state::process::Process;
use crate::search::release_of_system_libc;
use crate::sys::file::FileSystem;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::{Appender, Text, items};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const OPTIONS: &str = " [OPTION]... EXECUTABLE-FILE [ARGS-FOR-PROGRAM...]
Run a dynamically linked program, with myld in place of glibc's loader.

  --list                       list the libraries that the program needs, and where each is
  --verify                     exit with 0 if the file is a dynamic program, or 2 if it is a library
  --explain                    have dlerror say why a library cannot be opened, and what to do
  --warm                       record the launch in the cache, and exit before any constructor
  --prebuild DIR               write a prebuilt closure into DIR, and run nothing
  --relocatable                with --prebuild: the closure may move with the folder that holds DIR
  --json                       with --warm or --prebuild: print the outcome as JSON lines
  --library-path PATH          search PATH instead of LD_LIBRARY_PATH
  --libc RELEASE               run on this glibc, which `myldctl libc add` has stored
  --preload LIST               load these libraries first
  --isolate PATTERN[:...]      bind the matching libraries to their own dependencies first
  --argv0 STRING               give the program this argv[0]
  --own-exe                    let the program find itself, not myld, at /proc/self/exe
  --carry FD PATH ARGV...      for `myldctl run`: start the open program FD, and its children
  --read-ahead PID             for a cold launch: ask for the data files listed on standard input
  --audit LIST                 use these libraries as auditors
  --inhibit-cache              do not use /etc/ld.so.cache
  --inhibit-rpath LIST         ignore the RPATH and RUNPATH of these files
  --glibc-hwcaps-prepend LIST  search these glibc-hwcaps subfolders first
  --glibc-hwcaps-mask LIST     of the built-in subfolders, search only these
  --list-tunables              list the tunables with their values and ranges
  --list-diagnostics           list what the loader knows of this system
  --help                       show this text
  --version                    show the version

Variables, besides glibc's LD_* (try LD_DEBUG=help) and GLIBC_TUNABLES:
  MYLD_CACHE=off|closure|image  what to keep for later launches of the same program
  MYLD_CACHE_DIR=DIR            where to keep it (default: in memory; images in ~/.cache/myld)
  MYLD_PREBUILT=DIR             prebuilt closures to read before those in /var/cache/myld
  MYLD_HUGE_CODE=1              read the code of large libraries as huge pages
  MYLD_STRICT=1                 refuse an unknown libc or layout, rather than hand over to libc's loader
  MYLD_EXPLAIN=1                as --explain, also in the programs that this one starts
  MYLD_LIBC=RELEASE             as --libc, also in the programs that this one starts under myld
  MYLD_ISOLATE=PATTERN[:...]    as --isolate, also in the programs that this one starts under myld
  MYLD_PROFILE=FILE             an extra libc profile
  MYLD_PLT=direct               turn calls through the PLT into direct jumps
  MYLD_SEAL=1                   seal the code and RELRO of objects that are never unloaded
  MYLD_TRACE=FILE               append the launch's events to FILE, as JSON lines
";

#[cold]
pub fn version() -> Text {
    let profiles: Text = BUILT_IN.iter().flat_map(|profile| text![" ", profile.name()]).collect();
    // uv and other installers learn the system's libc from this line of ld.so's, so it is in glibc's words.
    let banner = |release: Release| text!["ld.so (myld) stable release version ", release, ".\n"];
    text![
        "myld ",
        VERSION,
        "\n",
        release_of_system_libc(&FileSystem::OWN).map(banner),
        "libc profiles:",
        profiles,
        "\n"
    ]
}

#[cold]
pub fn misuse(own_name: &[u8], problem: &[u8]) -> Text {
    text![own_name, ": ", problem, "\nTry '", own_name, " --help' for more information.\n"]
}

/// Installers read the lines on hwcaps from ld.so's help, so those are in glibc's words.
pub fn help(own_name: &[u8], process: &Process) -> Text {
    let (settings, hwcaps) = (&process.settings, &process.settings.hwcaps);
    let lines = |names: &mut dyn Iterator<Item = &[u8]>, remark: &str| {
        names.flat_map(|name| text!["  ", name, remark, "\n"]).collect::<Text>()
    };
    // The first folder is that of level 2.
    let level = |(index, name): (usize, &[u8])| {
        let is_supported = index + 2 <= hwcaps.level.into();
        let state = if hwcaps.names().any(|it| it == name) { "searched" } else { "masked" };
        text!["  ", name, is_supported.then(|| text![" (supported, ", state, ")"]), "\n"]
    };
    text![
        "Usage: ",
        own_name,
        OPTIONS,
        "\nShared library search path:\n",
        lines(&mut items(settings.library_path(), b":;"), " (LD_LIBRARY_PATH)"),
        "  (libraries located via /etc/ld.so.cache)\n",
        lines(&mut items(settings.system_folders(), b":"), " (system search path)"),
        "\nSubdirectories of glibc-hwcaps directories, in priority order:\n",
        lines(&mut items(hwcaps.prepend, b":"), " (searched)"),
        arch::HWCAPS_FOLDERS.into_iter().enumerate().rev().flat_map(level).collect::<Text>(),
        process.follows(Behaviour::LegacyHwcaps).then(|| text![
            "\nLegacy HWCAP subdirectories under library search path directories:\n",
            lines(&mut hwcaps.legacy_names(), " (supported, searched)"),
        ]),
    ]
}

pub fn tunables(process: &Process) -> Text {
    let (mut list, profile) = (Text::new(), process.system_profile());
    let tunables = process.tunables(profile);
    let features = process.features(profile, &tunables);
    // Writing to memory cannot fail.
    let _ = tunables.list(|name| features.tunable_in_effect(name), &mut Appender(&mut list));
    list
}

/// For LD_SHOW_AUXV.
#[cold]
pub fn auxiliary_vector(stack: &InitialStack) -> Text {
    const NAMES: &str = "- - EXECFD PHDR PHENT PHNUM PAGESZ BASE FLAGS ENTRY NOTELF UID EUID GID EGID PLATFORM HWCAP \
        CLKTCK - - - - - SECURE BASE_PLATFORM RANDOM HWCAP2 - - - - EXECFN SYSINFO SYSINFO_EHDR";
    const MINSIGSTKSZ: u64 = 51;
    const DECIMAL: [u64; 12] = [2, 4, 5, 6, 10, 11, 12, 13, 14, 17, 23, MINSIGSTKSZ];
    let line = |(kind, value): (u64, u64)| {
        let name = if kind == MINSIGSTKSZ { Some("MINSIGSTKSZ") } else { NAMES.split(' ').nth(kind as usize) };
        let Some(name) = name.filter(|&name| name != "-") else {
            return text![format_args!("AT_??? ({kind:#x}): {value:#x}\n")];
        };
        let value = match stack.auxiliary_string(kind) {
            Some(string) => text![string.to_bytes()],
            None if DECIMAL.contains(&kind) => text![value],
            None if kind == libc::AT_HWCAP => text![format_args!("{value:x}")],
            None => text![format_args!("{value:#x}")],
        };
        text![format_args!("AT_{name}:{:1$}", "", 18 - name.len()), value, "\n"]
    };
    stack.auxiliary_entries().flat_map(line).collect()
}
