//! What docs/security.md promises about the address space.

use std::collections::HashSet;
use std::mem::offset_of;

use libc::Elf64_Phdr;
use loader_tests::{CacheMode, Lab, Outcome, elf, host, require};

fn build_distances() -> Lab {
    let lab = Lab::new();
    ["liba.so", "libb.so", "libc1.so"].into_iter().for_each(|name| lab.part(name, ""));
    lab.part("libc2.so", "libc1.so");
    lab.program("app", "distances.c liba.so libb.so");
    lab
}

#[test]
fn one_address_does_not_give_away_the_next() {
    require!(host::randomizes_addresses() && host::testing_myld(), "address randomisation");
    require!(CacheMode::current() != CacheMode::Image, "new addresses in each launch");
    let lab = build_distances();
    let launches: Vec<_> = (0..6).flat_map(|_| lab.run("./app").outcomes()).collect();
    // Of 12 draws from 128 gaps, fewer than 6 differ once in 300 million runs.
    for library in 0..5 {
        let distances: HashSet<_> = launches.iter().map(|it| it.stdout.lines().nth(library).unwrap()).collect();
        assert!(distances.len() >= 6, "library {library} lies at {distances:?}");
    }
}

/// Every process maps it. From 2 MiB on the kernel aligns it for huge pages, which takes nine bits of randomness from
/// its address.
#[test]
fn the_loader_stays_within_its_budget() {
    const BUDGET: usize = if cfg!(target_arch = "x86_64") { 1560 << 10 } else { 2 << 20 };
    let file = std::fs::read(host::loader()).unwrap();
    let last = *elf::program_headers(&file, libc::PT_LOAD).last().unwrap();
    let fields = [offset_of!(Elf64_Phdr, p_vaddr), offset_of!(Elf64_Phdr, p_memsz)];
    let end: usize = fields.into_iter().map(|field| elf::number(&file, last + field, 8)).sum();
    assert!(end < BUDGET, "{end:#x}");
}

/// The usual limit of 8 MiB for `mlockall` counts every mapping. This holds for the launch that records too.
#[test]
fn a_process_takes_little_more_address_space_than_under_glibc() {
    // Most of it is the loader. Recording an image leaves about 160 KiB more of heap than a cached launch has.
    const MOST_ADDED_KIB: usize = 1600;
    loader_tests::require_x86_64!();
    loader_tests::require_own_kernel!();
    let lab = Lab::new();
    lab.program("app", "total_size.cc -lstdc++");
    let size = |outcome: &Outcome| outcome.exits(0).stdout.parse::<usize>().unwrap();
    let most = size(&lab.tool("./app")) + MOST_ADDED_KIB;
    for outcome in lab.run("MYLD_TRACE= ./app").uncached().outcomes() {
        assert!(size(&outcome) <= most, "{} KiB, and {most} are allowed", size(&outcome));
    }
}

#[test]
fn without_randomisation_the_gaps_repeat() {
    loader_tests::require_own_kernel!();
    let lab = build_distances();
    require!(lab.try_tool("setarch -R true").status == 0, "the personality system call");
    let distances = || lab.command("./app").through("setarch -R").uncached().outcomes().pop().unwrap().stdout;
    let first = distances();
    assert_eq!((first.lines().count(), distances()), (5, first));
}

#[test]
fn the_loaders_function_tables_are_read_only() {
    let lab = Lab::new();
    lab.program("app", "tables.c");
    lab.run("./app").myld_only().prints("unmoved");
}

#[test]
fn sealing_covers_code_and_relro_of_what_stays_loaded() {
    let lab = Lab::new();
    for (name, flags) in
        [("libneeded.so", ""), ("libkept.so", ""), ("libstays.so", "-Wl,-z,nodelete libkept.so"), ("libgoes.so", "")]
    {
        lab.library(name, &format!("plain.c -Wl,-z,relro {flags}"));
    }
    lab.program("app", "seals.c -rdynamic -Wl,-z,relro libneeded.so");
    require!(lab.try_tool("./app").status == 0, "mseal, from Linux 6.10");
    let (program, sealed, open) =
        ("./app libneeded.so libstays.so libkept.so libgoes.so", "sealed,sealed,open", "open,open,open");
    lab.run(format!("MYLD_SEAL=1 {program}"))
        .myld_only()
        .prints(&[sealed, sealed, sealed, sealed, sealed, open].join(" "));
    lab.run(program).myld_only().prints(&[open; 6].join(" "));
}
