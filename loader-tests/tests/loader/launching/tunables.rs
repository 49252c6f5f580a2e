//! GLIBC_TUNABLES and the MALLOC_* variables, which libc reads through the loader.

use bstr::ByteSlice;
use loader_tests::processor::LOADER_NAME;
use loader_tests::{Lab, captures, host, require};

use crate::launching::handover::install_own_glibc;
use crate::myldctl::learn::{change_build_id, myldctl};

#[test]
fn malloc_follows_tunables_and_their_aliases() {
    loader_tests::require_own_kernel!();
    let lab = Lab::new();
    lab.program("app", "malloc.c -O0 -Wno-maybe-uninitialized");
    let cases = [
        ("", "fill=00 mmapped=0"),
        ("GLIBC_TUNABLES=glibc.malloc.perturb=0x55:glibc.malloc.mmap_threshold=4096", "fill=aa mmapped=1"),
        ("MALLOC_PERTURB_=1 MALLOC_MMAP_THRESHOLD_=4096 MALLOC_TOP_PAD_=0", "fill=fe mmapped=1"),
        ("MALLOC_PERTURB_=1 GLIBC_TUNABLES=glibc.malloc.perturb=2", "fill=fd mmapped=0"),
        ("GLIBC_TUNABLES=glibc.malloc.perturb=2 MALLOC_PERTURB_=1", "fill=fd mmapped=0"),
        ("GLIBC_TUNABLES=glibc.malloc.perturb=1:glibc.malloc.perturb=010", "fill=f7 mmapped=0"),
        ("GLIBC_TUNABLES=no.such.name=1:glibc.malloc.perturb=1", "fill=fe mmapped=0"),
        ("GLIBC_TUNABLES=glibc.malloc.perturb=256", "fill=00 mmapped=0"),
    ];
    for (variables, expected) in cases {
        lab.run(format!("{variables} ./app")).prints(expected);
    }
}

/// Two names change places in a copy of the loader, which makes each stand for the other's number in libc.
#[test]
fn renumbered_tunables_are_noticed_and_can_be_learned() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    lab.program("app", "malloc.c -O0 -Wno-maybe-uninitialized");
    install_own_glibc(&lab, "other");
    lab.edit("other/libc.so.6", |libc| change_build_id(libc));
    let launch = |settings: &str| lab.run(format!("LD_LIBRARY_PATH=other {settings} ./app")).myld_only().uncached();
    let doctor = lab.tool(myldctl("doctor"));
    require!(!doctor.stdout.contains("by the profile learned"), "a libc with a built-in profile");
    launch("").prints("fill=00 mmapped=0");

    // An update replaces both files. The cache goes by libc's, which alone holds the numbers that it asks for.
    lab.edit(&format!("other/{LOADER_NAME}"), |loader| swap_tunables(loader));
    lab.edit("other/libc.so.6", |_| ());
    launch("").check(|it| it.exits(127).shows("but its tunables are numbered differently .*myldctl learn"));
    let setting = "GLIBC_TUNABLES=glibc.malloc.top_pad=0x55";
    launch(&format!("MYLD_STRICT= {setting}")).prints("fill=aa mmapped=0");
    lab.tool(myldctl("learn --libc other/libc.so.6 --output other.profile"));
    launch(&format!("MYLD_PROFILE=other.profile {setting}")).prints("fill=aa mmapped=0");
}

pub fn swap_tunables(loader: &mut [u8]) {
    let names = ["glibc.malloc.perturb", "glibc.malloc.top_pad"];
    let places = names.map(|name| loader.rfind_iter(format!("{name}\0\0\0\0").as_bytes()).next().unwrap());
    for (at, name) in places.into_iter().zip(names.into_iter().rev()) {
        loader[at..][..name.len()].copy_from_slice(name.as_bytes());
    }
}

#[test]
fn the_variable_reaches_the_program_unchanged() {
    let value = "glibc.malloc.perturb=1:glibc.cpu.hwcaps=-AVX2:unknown=1";
    Lab::new().command(format!("GLIBC_TUNABLES={value} {{loader}} /usr/bin/printenv GLIBC_TUNABLES")).prints(value);
}

#[test]
fn list_tunables_shows_values_and_ranges() {
    let lab = Lab::new();
    lab.command("GLIBC_TUNABLES=glibc.malloc.arena_max=3 {loader} --list-tunables").uncached().agrees(|it| {
        it.exits(0).shows(r"^glibc.malloc.arena_max: 0x3 \(min: 0x1, max: 0xf+\)$");
        let mut lines = captures(r"^(glibc\.(?:malloc|pthread|cpu\.x86)\S*:.*)", &it.stdout);
        lines.sort();
        lines
    });
}

/// Makes `./profile` describe the system's libc with a tunable of a later release. Only the loader reads these.
fn add_tunable(lab: &Lab, line: &str) {
    lab.tool(myldctl("learn --output profile"));
    lab.edit("profile", |profile| profile.extend(format!("tunable {line}\n").bytes()));
}

#[test]
fn low_addresses_are_preferred_where_glibc_has_the_tunable() {
    require!(host::glibc_release() == 36, "glibc 2.36");
    let lab = Lab::new();
    add_tunable(&lab, "glibc.cpu.prefer_map_32bit_exec int32 0x0 0x1 0x0 LD_PREFER_MAP_32BIT_EXEC");
    lab.program("app", "height.c");
    lab.run("LD_PREFER_MAP_32BIT_EXEC=1 ./app").prints("high");
    for (setting, height) in [
        ("LD_PREFER_MAP_32BIT_EXEC=1", "low"),
        ("GLIBC_TUNABLES=glibc.cpu.prefer_map_32bit_exec=1", "low"),
        ("GLIBC_TUNABLES=glibc.cpu.prefer_map_32bit_exec=0", "high"),
    ] {
        lab.run(format!("MYLD_PROFILE={{dir}}/profile {setting} ./app")).myld_only().prints(height);
    }
}

#[test]
fn executable_stacks_can_be_forbidden_or_forced() {
    require!(host::glibc_release() == 36, "glibc 2.36");
    let lab = Lab::new();
    add_tunable(&lab, "glibc.rtld.execstack int32 0x0 0x2 0x1");
    lab.part("libwants.so", "-Wl,-z,execstack");
    lab.program("app", "../mapping/stacks.c");
    let run = |value, library| {
        lab.run(format!("MYLD_PROFILE={{dir}}/profile GLIBC_TUNABLES=glibc.rtld.execstack={value} ./app {library}"))
            .myld_only()
    };
    run(0, "libwants.so").check(|it| it.exits(98).shows("libwants.so: cannot enable executable stack"));
    run(1, "").prints("main=rw- old=rw- new=rw-");
    run(2, "").prints("main=rwx old=rwx new=rwx");
}

#[test]
fn secure_mode_can_be_asked_for() {
    let lab = Lab::new();
    lab.part("libnoisy.so", "-DNOISY");
    let run = |value| {
        let variables = format!("GLIBC_TUNABLES=glibc.rtld.enable_secure={value} LD_PRELOAD=./libnoisy.so TMPDIR=kept");
        lab.command(format!("{variables} {{loader}} /usr/bin/env")).uncached().myld_only()
    };
    run(0).check(|it| it.exits(0).shows(r"^\+noisy$").shows("^TMPDIR=kept$"));
    run(1).check(|it| it.exits(0).lacks("noisy|TMPDIR|GLIBC_TUNABLES"));
}
