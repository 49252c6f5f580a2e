//! One byte of a file's metadata changed, or its end cut off.

use std::mem::offset_of;
use std::ops::Range;

use fastrand::Rng;
use loader_tests::elf::{self, ProgramHeader};
use loader_tests::{Lab, Outcome, host};

use super::{broke_down, execute, is_long, myld, report, short_or_long, store};

const NONE: [u64; 0] = [];
const BIND_ALL: &str = "LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 LD_BIND_NOW=1 LD_VERBOSE=1";

/// The first segment, which has the headers and the tables, and the dynamic section.
fn metadata(file: &[u8]) -> [Range<usize>; 2] {
    [libc::PT_LOAD, libc::PT_DYNAMIC].map(|kind| {
        let field = |offset| elf::number(file, elf::program_headers(file, kind)[0] + offset, 8);
        let start = field(offset_of!(ProgramHeader, p_offset));
        start..start + field(offset_of!(ProgramHeader, p_filesz))
    })
}

fn damaged(original: &[u8], seed: u64) -> Vec<u8> {
    let (mut file, mut random) = (original.to_vec(), Rng::with_seed(seed));
    let places: Vec<usize> = metadata(original).into_iter().flatten().collect();
    match random.u8(..10) {
        0 => file.truncate(random.usize(..original.len())),
        _ => file[random.choice(places).unwrap()] ^= random.u8(1..),
    }
    file
}

/// `./app` needs librich.so, which needs libwho.so.
fn build_victims(program_flags: &str) -> Lab {
    let lab = Lab::new();
    lab.part("libwho.so", "-Wl,--default-symver");
    lab.library("librich.so", "rich.c libwho.so -Wl,--default-symver");
    lab.library("libtls.so", "tls.c");
    lab.program("app", &format!("caller.c -DCALLS=rich librich.so {program_flags}"));
    lab
}

/// Returns the seeds for which `fails`, after it has passed on the whole file.
fn failures(lab: &Lab, victim: &str, rounds: u64, fails: impl Fn() -> bool) -> Vec<u64> {
    let original = lab.read(victim);
    assert!(!fails(), "the undamaged {victim} fails");
    let put =
        |contents: &[u8]| if victim == "app" { lab.write(victim, contents) } else { store(lab, victim, contents) };
    let fails_with = |seed: &u64| {
        put(&damaged(&original, *seed));
        fails()
    };
    let failures = (0..rounds).filter(fails_with).collect();
    put(&original);
    failures
}

fn misbehaves(outcome: &Outcome) -> bool {
    broke_down(outcome) || outcome.stdout.lines().any(|line| line == "it ran")
}

#[test]
fn listings_survive_a_damaged_library() {
    let (lab, rounds) = (build_victims(""), short_or_long(200, 1000));
    for line in ["LOADER --verify ./librich.so", "LOADER --list ./app", &format!("{BIND_ALL} LOADER ./app")] {
        let run = |loader| execute(&lab.dir(), 20, &line.replace("LOADER", loader));
        assert_eq!(failures(&lab, "librich.so", rounds, || misbehaves(&run(myld()))), NONE, "{line}");
        if is_long() {
            let glibc = failures(&lab, "librich.so", rounds, || broke_down(&run(host::SYSTEM_LOADER))).len();
            report(&format!("{line}: of {rounds} damaged libraries, myld breaks down on 0, glibc on {glibc}"));
        }
    }
}

#[test]
fn myldctl_survives_a_damaged_library() {
    let (lab, rounds) = (build_victims(""), short_or_long(40, 500));
    let commands = [
        "tree --all ./app",
        "check --json ./app",
        "why --all ./app who",
        "info --fixups --exports --imports --segments --inits --demangle ./librich.so",
    ];
    for command in commands {
        let run = || execute(&lab.dir(), 20, &format!("{} {command}", host::myldctl().display()));
        run().exits(0);
        assert_eq!(failures(&lab, "librich.so", rounds, || misbehaves(&run())), NONE, "{command}");
        report(&format!("myldctl {command}: breaks down on 0 of {rounds} damaged libraries"));
    }
}

/// Here the kernel has mapped the damaged file. LD_SHOW_AUXV tells whether it went on to start the loader.
#[test]
fn a_listing_survives_a_damaged_program() {
    let rounds = short_or_long(200, 1000);
    let count = |loader: &str| {
        let lab = build_victims(&format!("-Wl,--dynamic-linker={loader}"));
        failures(&lab, "app", rounds, || {
            let outcome = execute(&lab.dir(), 20, &format!("LD_SHOW_AUXV=1 {BIND_ALL} ./app"));
            outcome.stdout.contains("AT_PAGESZ") && outcome.stdout.contains("./app") && broke_down(&outcome)
        })
    };
    assert_eq!(count(myld()), NONE);
    if is_long() {
        let glibc = count(host::SYSTEM_LOADER).len();
        report(&format!("of {rounds} damaged programs, myld breaks down on 0, glibc on {glibc}"));
    }
}

/// A file that is accepted gets to run, and damaged code may crash; so this library has none that runs at load.
#[test]
fn a_refused_dlopen_leaves_nothing_behind() {
    let (lab, rounds) = (build_victims(""), short_or_long(300, 1000));
    lab.library("libquiet.so", "tls.c libwho.so -nostartfiles -Wl,--default-symver");
    lab.program("opener", "refusals.c");
    let refusals = std::cell::Cell::new(0);
    let fails = |loader| {
        let outcome = execute(&lab.dir(), 20, &format!("{loader} ./opener ./libquiet.so"));
        refusals.set(refusals.get() + u64::from(outcome.said() == "nothing left"));
        outcome.status != 0
    };
    assert_eq!(failures(&lab, "libquiet.so", rounds, || fails(myld())), NONE);
    assert!(refusals.get() > rounds / 10);
    if is_long() {
        let glibc = failures(&lab, "libquiet.so", rounds, || fails(host::SYSTEM_LOADER)).len();
        report(&format!("dlopen of {rounds} damaged libraries: myld breaks down or leaks on 0, glibc on {glibc}"));
    }
}
