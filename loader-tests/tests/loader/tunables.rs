//! GLIBC_TUNABLES and the MALLOC_* variables, which libc reads through the loader.

use loader_tests::{Lab, captures};

#[test]
fn malloc_follows_tunables_and_their_aliases() {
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

#[test]
fn the_variable_reaches_the_program_unchanged() {
    let value = "glibc.malloc.perturb=1:glibc.cpu.hwcaps=-AVX2:unknown=1";
    Lab::new().run(format!("GLIBC_TUNABLES={value} /usr/bin/printenv GLIBC_TUNABLES")).prints(value);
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
