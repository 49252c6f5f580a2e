//! Segments and their protections, from every linker and after tools have rewritten the file.

use std::collections::HashSet;

use loader_tests::processor::either;
use loader_tests::{CacheMode, Lab, elf, host, require};

/// Builds a library and a program that use every common kind of relocation between them.
fn build_sample(lab: &Lab, library_flags: &str, program_flags: &str) {
    lab.library("libsample.so", &format!("sample_library.c {library_flags}"));
    lab.program("app", &format!("sample_program.c libsample.so {program_flags}"));
}

fn check_sample(lab: &Lab) {
    lab.run("./app").prints("sample ok");
    lab.run("LD_BIND_NOW=1 ./app").prints("sample ok");
}

macro_rules! linked_with {
    ($($name:ident: $flags:expr $(=> $program_flags:literal)?,)*) => {$(
        #[test]
        fn $name() {
            let lab = Lab::new();
            build_sample(&lab, $flags, &[$flags $(, $program_flags)?].join(" "));
            check_sample(&lab);
        }
    )*};
}

linked_with! {
    gnu_ld: "-fuse-ld=bfd",
    gnu_ld_fixed_address: "-fuse-ld=bfd" => "-fno-pie -no-pie",
    gold: "-fuse-ld=gold",
    lld: "-fuse-ld=lld",
    lld_fixed_address: "-fuse-ld=lld" => "-fno-pie -no-pie",
    lld_read_only_dynamic_section: "-fuse-ld=lld -Wl,-z,rodynamic",
    lld_without_a_read_only_segment: "-fuse-ld=lld -Wl,--no-rosegment",
    lld_library_with_a_preferred_base: "-fuse-ld=lld -Wl,--image-base=0x30000000" => "-Wl,--image-base=0",
    mold: "-fuse-ld=mold",
    mold_fixed_address: "-fuse-ld=mold" => "-fno-pie -no-pie",
    sysv_hash: "-Wl,--hash-style=sysv",
    both_hash_tables: "-Wl,--hash-style=both",
    unsorted_relocations: "-Wl,-z,nocombreloc",
    bind_now: "-Wl,-z,now",
    no_plt: "-fno-plt",
    branch_tracking_plt: either("-fcf-protection=full -Wl,-z,ibtplt", "-mbranch-protection=standard"),
    no_relro: "-Wl,-z,norelro",
    code_and_headers_in_one_segment: "-Wl,-z,noseparate-code",
    two_mib_pages: "-Wl,-z,max-page-size=0x200000,-z,noseparate-code",
    large_code_model: either("-mcmodel=large -fuse-ld=lld", "-mcmodel=tiny"),
}

/// On AArch64, gold gives a function two addresses in such a program, under any loader.
#[test]
fn gold_fixed_address() {
    loader_tests::require_x86_64!();
    let lab = Lab::new();
    build_sample(&lab, "-fuse-ld=gold", "-fuse-ld=gold -fno-pie -no-pie");
    check_sample(&lab);
}

#[test]
fn stripped() {
    let lab = Lab::new();
    build_sample(&lab, "", "");
    lab.tool("strip --strip-all libsample.so app");
    check_sample(&lab);
}

#[test]
fn without_section_headers() {
    let lab = Lab::new();
    build_sample(&lab, "", "");
    lab.edit("libsample.so", elf::drop_sections);
    lab.edit("app", elf::drop_sections);
    check_sample(&lab);
}

/// patchelf moves the program headers, the dynamic section and the strings into a new segment.
#[test]
fn rewritten_by_patchelf() {
    let lab = Lab::new();
    let long_path = format!("/{}:$ORIGIN", "padding/".repeat(300));
    for program_flags in ["", "-fno-pie -no-pie"] {
        build_sample(&lab, "", &format!("{program_flags} -Wl,--dynamic-linker=/short"));
        lab.tool("patchelf --set-interpreter {interp} app");
        lab.tool(format!("patchelf --set-rpath {long_path} app"));
        lab.tool(format!("patchelf --set-rpath {long_path} libsample.so"));
        lab.tool("patchelf --add-needed libm.so.6 libsample.so");
        check_sample(&lab);
    }
}

/// LIEF packs the tables that it rebuilds behind the strings, with no padding.
#[test]
fn tables_at_odd_addresses() {
    let lab = Lab::new();
    let packed = if host::glibc_release() >= 36 { ",-z,pack-relative-relocs" } else { "" };
    for flags in ["-Wl,--hash-style=gnu,--default-symver", &format!("-Wl,--hash-style=sysv{packed}")] {
        build_sample(&lab, &format!("room.c {flags}"), &format!("room.c {flags}"));
        lab.edit("libsample.so", |file| elf::misalign_tables(file));
        lab.edit("app", |file| elf::misalign_tables(file));
        lab.run("./app").prints("constructor constructor sample ok");
        lab.run("LD_BIND_NOW=1 ./app").prints("constructor constructor sample ok");
    }
    lab.library("libplugin.so", "room.c part.c -DLABEL=plugin");
    lab.edit("libplugin.so", |file| elf::misalign_tables(file));
    lab.driver("");
    lab.run("./driver open:libplugin.so:lazy call:libplugin.so:who").prints("constructor plugin");
}

#[test]
fn odd_bytes_in_paths() {
    let lab = Lab::new();
    build_sample(&lab, "", "");
    let folder: &[u8] = b"'./a \xff\xfe\n\t\"\\ \xc3\xa9%s'";
    let in_folder = |line: &str| line.split('@').map(str::as_bytes).collect::<Vec<_>>().join(folder);
    lab.tool(in_folder("mkdir @"));
    lab.tool(in_folder("mv app libsample.so @"));
    lab.run(in_folder("@/app")).prints("sample ok");
    lab.driver("");
    lab.run(in_folder("LD_LIBRARY_PATH=@ ./driver open:libsample.so:lazy mapped:libsample")).prints("mapped");
}

#[test]
fn segments_have_their_protections() {
    let lab = Lab::new();
    lab.library("libparts.so", "protections.c -DREPORT=library_report -Wl,-z,separate-code");
    lab.program("app", "protections.c -DREPORT=main -DTHEN=library_report libparts.so -Wl,-z,separate-code");
    let each = "code=r-x constants=r-- relro=r-- data=rw- bss=rw- rwx=0";
    lab.run("./app").prints(&format!("{each} {each}"));
}

/// Large enough for myld to read their data into shared huge pages: one across several, the others within one.
fn build_dense(lab: &Lab) {
    lab.library("libsmall.so", "dense.c -DROWS=6000 -DREPORT=small");
    lab.library("liblarge.so", "dense.c -DROWS=300000 -DREPORT=large -DNEXT=small libsmall.so");
    lab.program("app", "dense.c -DROWS=120000 -DREPORT=main -DNEXT=large liblarge.so");
}

#[test]
fn densely_relocated_data_is_whole_and_protected() {
    let lab = Lab::new();
    build_dense(&lab);
    lab.driver("");
    lab.run("./app").prints("r-- rw- r-- rw- r-- rw-");
    let twice = "open:liblarge.so call:liblarge.so:large close:liblarge.so ".repeat(2);
    lab.run(format!("./driver {twice}")).prints(&["r-- rw-"; 4].join(" "));
}

/// Each size leaves another remainder in its last huge page, and a remainder may lie in a mapping of its own.
#[test]
fn relocated_data_of_about_one_and_two_huge_pages() {
    const BYTES_IN_A_ROW: usize = 16;
    let lab = Lab::new();
    lab.driver("");
    let sizes_in_kib = [700, 2000, 2100, 2600, 4000, 4200];
    for kib in sizes_in_kib {
        lab.library(&format!("lib{kib}.so"), &format!("dense.c -DROWS={} -DREPORT=who", kib * 1024 / BYTES_IN_A_ROW));
        lab.program(&format!("needs{kib}"), &format!("caller.c lib{kib}.so"));
    }
    for kib in sizes_in_kib {
        lab.run(format!("./needs{kib}")).prints("r-- rw-");
    }
    let steps = sizes_in_kib.map(|kib| format!("open:lib{kib}.so call:lib{kib}.so:who"));
    lab.run(format!("./driver {}", steps.join(" "))).prints(&sizes_in_kib.map(|_| "r-- rw-").join(" "));
}

#[test]
fn densely_relocated_data_needs_neither_mremap_nor_huge_pages() {
    require!(host::can_trace(), "strace");
    let lab = Lab::new();
    build_dense(&lab);
    for (call, error) in [("mremap", "EPERM"), ("mremap", "EFAULT"), ("mremap", "ENOMEM"), ("madvise", "EPERM")] {
        let refusing = format!("strace -o /dev/null -e inject={call}:error={error}");
        lab.run("./app").through(&refusing).prints("r-- rw- r-- rw- r-- rw-");
    }
}

#[test]
fn segment_alignment_is_honoured() {
    let lab = Lab::new();
    lab.library("libaligned.so", "aligned.c -Wl,-z,noseparate-code");
    lab.program("app", "caller.c libaligned.so");
    lab.driver("");
    lab.run("./app").prints("misalignment 0");
    lab.run("./driver open:libaligned.so call:libaligned.so:who close:libaligned.so mapped:libaligned")
        .prints("misalignment 0 unmapped");
}

#[test]
fn text_relocations_are_applied_and_the_code_is_protected_again() {
    let lab = Lab::new();
    lab.library("libtext.so", "text_relocations.c -fno-PIC -mcmodel=large -Wl,-z,notext");
    lab.tool("readelf -d libtext.so").shows("TEXTREL");
    lab.program("app", "caller.c libtext.so");
    lab.driver("");
    lab.run("./app").without_image().prints("7 r-x");
    lab.run("./driver open:libtext.so call:libtext.so:who").prints("7 r-x");
}

#[test]
fn packed_relative_relocations() {
    require!(host::glibc_release() >= 36, "glibc 2.36, which defines GLIBC_ABI_DT_RELR");
    let (lab, flags) = (Lab::new(), "-Wl,-z,pack-relative-relocs");
    build_sample(&lab, flags, flags);
    check_sample(&lab);
}

#[test]
fn stacks_are_executable_only_on_request() {
    let lab = Lab::new();
    lab.part("libwants.so", "-Wl,-z,execstack");
    lab.program("plain", "stacks.c");
    lab.program("asks", "stacks.c -Wl,-z,execstack");
    lab.program("needs", "stacks.c libwants.so -Wl,-z,noexecstack");
    lab.run("./plain").prints("main=rw- old=rw- new=rw-");
    let executable = |line| lab.run(line).prints("main=rwx old=rwx new=rwx");
    executable("./asks");
    executable("./needs");
    if host::glibc_release() < 41 {
        return executable("./plain libwants.so");
    }
    executable("GLIBC_TUNABLES=glibc.rtld.execstack=2 ./plain libwants.so");
    let refusal = "libwants.so: cannot enable executable stack as shared object requires: Invalid argument";
    lab.run("./plain libwants.so").check(|it| it.exits(98).shows(refusal));
    executable("./asks libwants.so");
    lab.run("GLIBC_TUNABLES=glibc.rtld.execstack=0 ./needs").uncached().check(|it| it.exits(127).shows(refusal));
    lab.run("GLIBC_TUNABLES=glibc.rtld.execstack=0 ./asks").uncached().check(|it| it.exits(127));
}

#[test]
fn libraries_get_new_addresses_at_every_launch() {
    require!(host::randomizes_addresses(), "address space randomization");
    require!(CacheMode::current() != CacheMode::Image, "a mode other than image");
    let lab = Lab::new();
    lab.library("libplace.so", "addresses.c");
    lab.program("app", "caller.c libplace.so");
    let outcomes: Vec<_> = (0..3).flat_map(|_| lab.run("./app").outcomes()).collect();
    let addresses: HashSet<_> = outcomes.iter().flat_map(|it| it.exits(0).stdout.lines()).collect();
    assert_eq!(addresses.len(), 2 * outcomes.len());
}

/// A static whose first value is not zero would cost every process a mapping and a copied page.
#[test]
fn the_loader_has_no_writable_page_of_its_file() {
    require!(host::testing_myld(), "myld itself");
    let maps = Lab::new().command("{loader} /bin/cat /proc/self/maps").once().stdout;
    let own = maps.lines().filter(|line| line.ends_with("{loader}"));
    assert_eq!(own.map(|line| line.split(' ').nth(1).unwrap()).collect::<Vec<_>>(), ["r-xp", "r--p"]);
}

#[test]
fn a_library_that_is_linked_for_an_address_gets_it_if_it_is_free() {
    let lab = Lab::new();
    ["liba.so", "libb.so"].iter().for_each(|name| lab.library(name, "base.c -Wl,-Ttext-segment=0x30000000"));
    lab.driver("");
    lab.program("app", "caller.c -Wl,--no-as-needed liba.so libb.so");
    // Older loaders ignore the address when the program is position-independent.
    let run = |line| lab.run(line).compared_since(36);
    run("./app").prints("there");
    run("./driver open:liba.so open:libb.so call:liba.so:who call:libb.so:who").prints("there elsewhere");
}

#[test]
fn a_library_of_two_mib_lies_where_huge_pages_can_map_it() {
    let lab = Lab::new();
    let report = "Dl_info own; dladdr(large, &own); say(\"%lx\", (uintptr_t)own.dli_fbase % (2 << 20));";
    lab.write(
        "large.c",
        format!("#include \"fixture.h\"\nconst char large[3 << 20] = {{1}};\nvoid who(void) {{ {report} }}"),
    );
    lab.library("liblarge.so", "large.c");
    lab.program("app", "caller.c liblarge.so");
    lab.driver("");
    lab.run("./app").myld_only().prints("0");
    lab.run("./driver open:liblarge.so call:liblarge.so:who").myld_only().prints("0");
}

#[test]
fn a_32_bit_relocation_that_overflows_is_only_a_warning() {
    loader_tests::require_x86_64!();
    const DT_RELA: usize = 7;
    const DT_RELASZ: usize = 8;
    let lab = Lab::new();
    lab.write("unused.c", "extern int in_program; int *unused = &in_program;");
    lab.write("program.c", "int in_program;");
    lab.part("libfar.so", "unused.c");
    lab.program("app", "caller.c -DCALLS=who program.c libfar.so");
    for (kind, name) in [(10, "32"), (2, "PC32")] {
        // Link editors no longer write these, so the last relocation is turned into one.
        lab.edit("libfar.so", |file| {
            let value = |tag| elf::number(file, elf::dynamic_value(file, tag), 8);
            let last = value(DT_RELA) + value(DT_RELASZ) - 24;
            file[last + 8] = kind;
        });
        let warning = format!("./app: Symbol `in_program' causes overflow in R_X86_64_{name} relocation");
        lab.command("./app").check(|it| it.exits(0).shows("^far$").complains(&warning));
    }
}
