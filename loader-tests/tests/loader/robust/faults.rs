//! A machine in bad health. The result must be a correct run or a clear error, in every cache mode.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

use loader_tests::{CacheMode, Lab, Outcome, captures, host, require};

use super::synthetic::Library;
use super::{broke_down, execute, is_long, myld, report, short_or_long};

const MODES: [CacheMode; 3] = [CacheMode::Off, CacheMode::Closure, CacheMode::Image];

fn build_app() -> Lab {
    let lab = Lab::new();
    lab.library("libadd.so", "add_one.c");
    lab.library("libtls.so", "tls.c");
    lab.part("libplugin.so", "libtls.so -Wl,-z,relro,-z,now");
    lab.program("app", "faulty.c libadd.so");
    // The cache does not record files that have only just changed.
    thread::sleep(Duration::from_millis(1100));
    lab
}

fn is_right(outcome: &Outcome) -> bool {
    outcome.status == 0 && outcome.stdout == "right\n"
}

/// A failed launch, or a dlopen that keeps failing.
fn is_clear_error(outcome: &Outcome) -> bool {
    [127, 98].contains(&outcome.status) && !outcome.stderr.is_empty() && !broke_down(outcome)
}

/// Launches of `./app` that all start from the same state of the cache.
struct Setting<'a> {
    lab: &'a Lab,
    loader: &'a str,
    mode: CacheMode,
    is_warm: bool,
}

impl<'a> Setting<'a> {
    fn all(lab: &'a Lab) -> impl Iterator<Item = Setting<'a>> {
        let states = MODES.into_iter().flat_map(|mode| [(mode, false), (mode, true)]);
        let states = states.filter(|&state| state != (CacheMode::Off, true));
        states.map(move |(mode, is_warm)| Setting { lab, loader: myld(), mode, is_warm })
    }

    fn launch(&self, wrapper: &str) -> Outcome {
        let cache = format!("MYLD_CACHE={} MYLD_CACHE_DIR={}/../cache", self.mode.name(), self.lab.dir().display());
        execute(&self.lab.dir(), 60, &format!("{cache} {wrapper} {} ./app", self.loader))
    }

    /// Whatever happens to the launch must not spoil the next one.
    fn run(&self, wrapper: &str) -> Outcome {
        if !self.is_warm {
            let _ = fs::remove_dir_all(self.lab.dir().join("../cache"));
        }
        let outcome = self.launch(wrapper);
        assert!(self.mode == CacheMode::Off || is_right(&self.launch("")), "the launch after `{wrapper}`");
        outcome
    }

    /// One strace command for each system call of a launch and each error.
    fn injections(&self) -> Vec<String> {
        self.run("");
        assert!(is_right(&self.run("strace -o ../calls")));
        let mut counts = BTreeMap::new();
        for call in captures(r"^(\w+)\(", &fs::read_to_string(self.lab.dir().join("../calls")).unwrap()) {
            *counts.entry(call).or_insert(0) += 1;
        }
        // The last write is the program's own.
        counts.entry("write".to_owned()).and_modify(|count| *count -= 1);
        counts.retain(|call, _| call != "execve" && call != "exit_group");
        let errors: &[&str] = short_or_long(&["ENOMEM"], &["ENOMEM", "EACCES", "EINTR"]);
        let calls = counts.iter().flat_map(|(call, &count)| (1..=count).map(move |nth| (call, nth)));
        let inject = |(call, nth), error| format!("strace -o /dev/null -e inject={call}:error={error}:when={nth}");
        calls.flat_map(|call| errors.iter().map(move |error| inject(call, error))).collect()
    }

    fn failures(&self, wrappers: &[String]) -> Vec<String> {
        let failure = |wrapper: &String| {
            let outcome = self.run(wrapper);
            (!is_right(&outcome) && !is_clear_error(&outcome)).then(|| format!("{self}: {wrapper}\n{outcome}\n"))
        };
        wrappers.iter().filter_map(failure).collect()
    }
}

impl std::fmt::Display for Setting<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "MYLD_CACHE={}, {}", self.mode.name(), if self.is_warm { "warm" } else { "cold" })
    }
}

#[test]
fn each_system_call_fails_in_turn() {
    require!(host::can_trace(), "strace");
    let lab = build_app();
    for setting in Setting::all(&lab) {
        let injections = setting.injections();
        assert!(injections.len() > 30);
        let failures = setting.failures(&injections);
        assert!(failures.is_empty(), "{}", failures.concat());
        report(&format!("{setting}: myld mishandles 0 of {} injected faults", injections.len()));
    }
    if is_long() {
        let glibc = Setting { lab: &lab, loader: host::SYSTEM_LOADER, mode: CacheMode::Off, is_warm: false };
        let injections = glibc.injections();
        report(&format!(
            "glibc mishandles {} of {} injected faults",
            glibc.failures(&injections).len(),
            injections.len()
        ));
    }
}

#[test]
fn tight_resource_limits() {
    loader_tests::require_own_kernel!();
    let lab = build_app();
    // Below this the kernel cannot map the loader and a stack, and ends the process itself.
    let sizes = (3 << 20..7 << 20).step_by(short_or_long(200 << 10, 32 << 10));
    let address_spaces: Vec<String> = sizes.map(|size| format!("prlimit --as={size}")).collect();
    for setting in Setting::all(&lab) {
        let failures = setting.failures(&address_spaces);
        assert!(failures.is_empty(), "{}", failures.concat());
        assert!(is_clear_error(&setting.run(&address_spaces[0])), "{setting}");
        setting.run("prlimit --nofile=3").exits(127).shows("Too many open files");
        let limits = ["--as=16000000", "--nofile=4", "--nofile=5", "--fsize=0", "--fsize=100", "--fsize=5000"];
        for limit in limits.into_iter().chain(["--stack=65536"]) {
            let outcome = setting.run(&format!("prlimit {limit}"));
            assert!(is_right(&outcome), "{setting}: {limit}\n{outcome}");
        }
    }
}

#[test]
fn dlopen_fails_cleanly_when_memory_runs_out() {
    loader_tests::require_own_kernel!();
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    lab.library("libindirect.so", "many_indirect.c");
    lab.program("app", "squeeze.c");
    for number in 0..300 {
        let defines: Vec<String> = (0..200).map(|index| format!("f{number}_{index}")).collect();
        let needs = (number < 299).then_some(number + 1);
        Library { uses: defines.clone(), defines, ..Library::new(number, needs) }.store(&lab);
    }
    for library in ["libindirect.so", "lib0.so"] {
        // The trace that proves a hit would follow each of the many attempts, and take minutes.
        let outcome = lab.command(format!("LD_LIBRARY_PATH={{dir}} ./app {library}")).once();
        assert_eq!(outcome.exits(0).said(), "loaded");
    }
}

#[test]
fn an_empty_environment() {
    build_app().command("env -i MYLD_STRICT=1 ./app").uncached().prints("right");
}

#[test]
fn no_proc() {
    loader_tests::require_own_kernel!();
    require!(host::can_unshare_mounts(), "a mount namespace");
    let lab = build_app();
    lab.tool("mkdir empty");
    lab.run("LD_LIBRARY_PATH={dir} ./app").mount("empty", "/proc").uncached().prints("right");
    // Only /proc tells the program's $ORIGIN.
    lab.command("./app").mount("empty", "/proc").fails(127, "./app: error while loading shared libraries: libadd.so");
}

#[test]
fn closed_standard_streams_stay_closed() {
    let lab = Lab::new();
    lab.program("app", "descriptors.c");
    for (closing, open) in [("<&-", 6), (">&-", 5), ("2>&-", 3), ("<&- >&- 2>&-", 0)] {
        lab.run("./app").through(&format!(r#"sh -c 'exec "$@" {closing}' sh"#)).check(|it| it.exits(open));
    }
}

#[test]
fn a_trace_stops_at_the_limit_on_file_size() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    lab.command("prlimit --fsize=1000 env MYLD_TRACE=events {loader} /bin/echo ran").once().exits(0).shows("^ran$");
    let events = std::fs::read(lab.dir().join("events")).unwrap();
    assert!(events.len() > 500 && events.ends_with(b"}\n"));
    let to_pipe = "prlimit --fsize=0 env MYLD_TRACE=/dev/stdout {loader} /bin/true";
    lab.command(to_pipe).once().exits(0).shows(r#""event":"mapped""#);
    // As if other processes had filled the file since its size was read.
    require!(host::can_trace(), "ptrace");
    let stale_size = "strace -o /dev/null -P {dir}/events -e inject=fstat,newfstatat:retval=0 prlimit --fsize=500";
    lab.command("MYLD_TRACE=events {loader} /bin/echo ran").through(stale_size).once().exits(0).shows("^ran$");
}
