//! Bad input: glibc's words and status at a launch, and nothing left behind by dlopen.

use std::mem::offset_of;

use loader_tests::elf::{self, Header, ProgramHeader, put};
use loader_tests::processor::LOADER_NAME;
use loader_tests::{Lab, Launch, host};

const LOADING: &str = "./app: error while loading shared libraries";

/// `./app` needs libtop.so, which needs libgood.so and then libbad.so. `./opener` opens libtop.so.
fn build_victims() -> Lab {
    let lab = Lab::new();
    lab.library("libgood.so", "good.c");
    lab.part("libbad.so", "");
    lab.part("libtop.so", "-DDEFINES=top -DCALLS=who libgood.so libbad.so -Wl,-z,now");
    lab.program("app", "caller.c -DCALLS=top libtop.so");
    lab.program("opener", "failing_open.c");
    lab
}

fn launch(lab: &Lab) -> Launch<'_> {
    lab.run("LD_LIBRARY_PATH={dir} ./app")
}

fn open(lab: &Lab) -> Launch<'_> {
    lab.run("LD_LIBRARY_PATH={dir} ./opener")
}

#[track_caller]
fn assert_refused(lab: &Lab, message: &str) {
    launch(lab).fails(127, &format!("{LOADING}: {message}"));
    open(lab).check(|it| it.exits(0).shows("^nothing left$").complains(message));
}

#[test]
fn a_missing_library() {
    let lab = build_victims();
    lab.tool("rm libbad.so");
    assert_refused(&lab, "libbad.so: cannot open shared object file: No such file or directory");
}

#[test]
fn a_missing_symbol() {
    let lab = build_victims();
    lab.part("libbad.so", "-DDEFINES=other");
    let message = "{dir}/libtop.so: undefined symbol: who";
    launch(&lab).fails(127, &format!("./app: symbol lookup error: {message}"));
    open(&lab).check(|it| it.exits(0).shows("^nothing left$").complains(message));
}

#[test]
fn files_that_are_not_libraries() {
    let lab = build_victims();
    lab.write("libbad.so", "");
    assert_refused(&lab, "{dir}/libbad.so: file too short");
    lab.write("libbad.so", "/* A linker script. */ GROUP(libother.so)\n".repeat(30));
    assert_refused(&lab, "{dir}/libbad.so: invalid ELF header");
    lab.compile("libbad.so", "-c good.c");
    assert_refused(&lab, "{dir}/libbad.so: only ET_DYN and ET_EXEC can be loaded");
    lab.tool("sh -c 'rm libbad.so && mkdir libbad.so'");
    assert_refused(&lab, "{dir}/libbad.so: cannot read file data");
}

#[test]
fn a_program_in_a_librarys_place_goes_by_the_name_that_was_asked_for() {
    let lab = build_victims();
    lab.write("main.c", "int main(void) {}");
    for (flags, kind) in [("-pie -fPIE", "position-independent executable"), ("-no-pie", "executable")] {
        lab.compile("libbad.so", &format!("main.c {flags}"));
        assert_refused(&lab, &format!("libbad.so: cannot dynamically load {kind}"));
        launch(&lab).uncached().myld_only().check(|it| it.shows("^  found at .*/libbad.so$"));
    }
}

#[test]
fn damaged_elf_headers() {
    let lab = build_victims();
    let original = lab.read("libbad.so");
    let cases: [(usize, &[u8], &str); 9] = [
        (libc::EI_CLASS, &[1], "libbad.so: wrong ELF class: ELFCLASS32"),
        (libc::EI_DATA, &[2], "{dir}/libbad.so: ELF file data encoding not little-endian"),
        (libc::EI_VERSION, &[9], "{dir}/libbad.so: ELF file version ident does not match current one"),
        (libc::EI_OSABI, &[9], "{dir}/libbad.so: ELF file OS ABI invalid"),
        (libc::EI_ABIVERSION, &[99], "{dir}/libbad.so: ELF file ABI version invalid"),
        (offset_of!(Header, e_machine), &[libc::EM_S390 as u8], "libbad.so: cannot open shared object file"),
        (offset_of!(Header, e_version), &[9], "{dir}/libbad.so: ELF file version does not match current one"),
        (offset_of!(Header, e_phentsize), &[9], "{dir}/libbad.so: ELF file's phentsize not the expected size"),
        (offset_of!(Header, e_phoff), &[0, 0, 0, 1], "{dir}/libbad.so: cannot read file data"),
    ];
    // From 2.44, glibc words the last with the name that was asked for rather than the path.
    for (at, bytes, message) in cases.into_iter().take(if host::glibc_release() < 44 { 9 } else { 8 }) {
        let mut file = original.clone();
        put(&mut file, at, bytes);
        lab.write("libbad.so", file);
        assert_refused(&lab, message);
    }
}

#[test]
fn damaged_program_headers() {
    let lab = build_victims();
    let original = lab.read("libbad.so");
    let cases: [(u32, usize, &[u8], &str); 3] = [
        (libc::PT_LOAD, offset_of!(ProgramHeader, p_type), &[0], "object file has no loadable segments"),
        (libc::PT_DYNAMIC, offset_of!(ProgramHeader, p_type), &[0], "object file has no dynamic section"),
        (libc::PT_LOAD, offset_of!(ProgramHeader, p_offset), &[1], "ELF load command address/offset not"),
    ];
    for (kind, field, bytes, cause) in cases {
        let mut file = original.clone();
        elf::program_headers(&original, kind).into_iter().for_each(|header| put(&mut file, header + field, bytes));
        lab.write("libbad.so", file);
        assert_refused(&lab, &format!("libbad.so: {cause}"));
    }
}

const DT_NEEDED: usize = 1;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// Where the last entry of DT_RELA is. In the first segment, addresses are file offsets.
fn last_relocation(file: &[u8]) -> usize {
    let value = |tag| elf::number(file, elf::dynamic_value(file, tag), 8);
    value(DT_RELA) + value(DT_RELASZ) - 24
}

#[test]
fn an_unknown_relocation_type() {
    let lab = build_victims();
    let at = last_relocation(&lab.read("libbad.so")) + 8;
    for (kind, shown) in [(0xeeu16, "0xee"), (0x4ee, "0x000004ee")] {
        lab.edit("libbad.so", |file| put(file, at, &kind.to_le_bytes()));
        assert_refused(&lab, &format!("{{dir}}/libbad.so: unexpected reloc type {shown}"));
    }
}

/// For damage that kills glibc's loader.
#[track_caller]
fn assert_refused_by_name(lab: &Lab) {
    launch(lab).myld_only().fails(127, &format!("{LOADING}: {{dir}}/libbad.so: "));
    open(lab).myld_only().check(|it| it.exits(0).shows("^nothing left$").complains("{dir}/libbad.so: "));
}

#[test]
fn a_truncated_library_is_refused_by_name() {
    let lab = build_victims();
    let mut original = lab.read("libbad.so");
    elf::drop_sections(&mut original);
    for length in [100, 1000, 4096, 8192, original.len() - 1] {
        lab.write("libbad.so", &original[..length]);
        assert_refused_by_name(&lab);
    }
}

#[test]
fn offsets_that_leave_the_file_are_refused_by_name() {
    let lab = build_victims();
    let original = lab.read("libbad.so");
    let tables = [DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_NEEDED, DT_GNU_HASH];
    let places = tables.map(|tag| elf::dynamic_value(&original, tag)).into_iter().chain([last_relocation(&original)]);
    for at in places {
        let mut file = original.clone();
        put(&mut file, at, &0x1800_0000_u64.to_le_bytes());
        lab.write("libbad.so", file);
        assert_refused_by_name(&lab);
    }
}

#[test]
fn a_library_for_a_better_processor_is_refused() {
    loader_tests::require_x86_64!();
    let lab = build_victims();
    lab.part("libbad.so", "-Wl,-z,x86-64-v2");
    launch(&lab).prints("top bad");
    // No processor has the level after x86-64-v4.
    lab.edit("libbad.so", |file| {
        let needed = [0xc000_8002_u32, 4].map(u32::to_le_bytes).concat();
        let at = file.windows(8).position(|bytes| bytes == needed).unwrap();
        file[at + 8] = 0x10;
    });
    let message = "{dir}/libbad.so: CPU ISA level is lower than required";
    launch(&lab).fails(127, message);
    open(&lab).check(|it| it.exits(0).shows("^nothing left$").complains(message));
}

#[test]
fn an_unknown_libc_is_refused_before_it_runs() {
    let lab = Lab::new();
    lab.library(
        "alien/libc.so.6",
        &format!("alien_libc.c -nostdlib -l:{LOADER_NAME} -Wl,--version-script=alien_libc.map"),
    );
    lab.program("app", "alien_program.c -nostdlib alien/libc.so.6");
    lab.run("LD_LIBRARY_PATH=alien ./app")
        .myld_only()
        .uncached()
        .check(|it| it.exits(127).shows("alien/libc.so.6").lacks("^it ran$"));
}
