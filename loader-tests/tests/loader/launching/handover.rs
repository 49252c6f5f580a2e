//! A libc that myld does not support goes to its own loader, and so does a file that only myld refuses. These tests
//! lift MYLD_STRICT to see that.

use bstr::ByteSlice;
use loader_tests::processor::either;
use loader_tests::{Lab, Outcome, captures, elf, host, require};

const LOADER: &str = either("strange/ld-linux-x86-64.so.2", "strange/ld-linux-aarch64.so.1");

/// Copies the system's libc and its loader into `folder`.
pub fn install_own_glibc(lab: &Lab, folder: &str) {
    lab.tool(format!("install -D -t {folder} {} {}", host::libc(), host::SYSTEM_LOADER));
}

/// Puts the system's libc, with a release number that no profile has, and its loader into `strange`.
pub fn install_strange_glibc(lab: &Lab) {
    install_own_glibc(lab, "strange");
    // libc's constants are linked at their file offsets.
    let symbols = lab.tool("sh -c 'nm -D strange/libc.so.6 | grep __nptl_version'").stdout;
    let at = usize::from_str_radix(&captures(r"^(\w+) ", &symbols)[0], 16).unwrap();
    lab.edit("strange/libc.so.6", |file| file[at..at + 4].copy_from_slice(b"2.99"));
}

fn build_app(lab: Lab, flags: &str) -> Lab {
    install_strange_glibc(&lab);
    lab.compile("app", &format!("report.c -Wl,-rpath,{{dir}}/strange,--dynamic-linker={{interp}} {flags}"));
    lab
}

fn handed_over<'a>(outcome: &'a Outcome, loader: &str) -> &'a Outcome {
    let why = r"no profile describes glibc 2\.99 \(thread size \d+, .*\) \(run `myldctl learn --libc \S+/strange/libc.so.6`\)";
    outcome.exits(0).shows(&format!(r"\Amyld: {{dir}}/strange/libc.so.6: {why}; handing over to {loader}\n\z"))
}

#[test]
fn an_unknown_glibc_runs_under_its_own_loader_with_one_line() {
    for flags in ["", "-fno-pie -no-pie"] {
        let lab = build_app(Lab::new(), flags);
        for (line, said) in [("./app", "<./app>"), ("./app '' --list", "<./app> <> <--list>")] {
            lab.run(format!("MYLD_STRICT= {line}")).myld_only().uncached().check(|it| {
                assert_eq!(it.said(), said);
                handed_over(it, &format!("{{dir}}/{LOADER}"))
            });
        }
    }
}

#[test]
fn strict_mode_refuses_with_the_fingerprint_and_advice() {
    build_app(Lab::new(), "").run("./app").myld_only().uncached().check(|it| {
        it.exits(127).shows(r"glibc 2\.99 \(thread size").shows("MYLD_PROFILE").shows("MYLD_STRICT").lacks("<")
    });
}

fn build_bundle() -> Lab {
    let lab = Lab::new();
    lab.part("bundle/liba.so", "");
    lab.part("bundle/libextra.so", "-DNOISY");
    build_app(lab, "bundle/liba.so -Wl,--dynamic-linker=/nonexistent/ld.so")
}

const WITH_OPTIONS: &str = "MYLD_STRICT= {loader} --library-path bundle --preload libextra.so --argv0 alias ./app one";

#[test]
fn options_keep_their_effect_and_stay_out_of_the_environment() {
    let lab = build_bundle();
    lab.command(WITH_OPTIONS).uncached().prints("+bundle/extra <alias> <one> bundle/extra -bundle/extra");
}

/// As in glibc before 2.33.
#[test]
fn options_become_variables_for_a_loader_without_argv0() {
    let lab = build_bundle();
    lab.edit(LOADER, |file| *file = file.replace("--argv0", "--xxxxx"));
    let variables = "LD_LIBRARY_PATH=bundle LD_PRELOAD=:libextra.so";
    let launch = lab.command(WITH_OPTIONS).myld_only().uncached();
    launch.prints(&format!("+bundle/extra <alias> <one> {variables} bundle/extra -bundle/extra"));
}

#[test]
fn a_missing_library_or_version_is_for_the_other_loader_to_report() {
    let lab = build_bundle();
    let assert_reported = |status, words: &str| {
        let launch = lab.command("MYLD_STRICT= {loader} ./app").myld_only().uncached();
        launch.check(|it| it.exits(status).shows(&format!(r"\Amyld: .*handing over.*\n\./app: .*{words}")));
    };
    assert_reported(127, "liba.so: cannot open");
    lab.tool("cp bundle/liba.so strange");
    lab.edit("app", |file| *file = file.replace("GLIBC_2.34", "GLIBC_2.98"));
    assert_reported(1, "version `GLIBC_2.98' not found");
}

#[test]
fn another_myld_is_passed_over_for_the_diverted_loader() {
    let lab = build_app(Lab::new(), "");
    lab.tool(format!("mv {LOADER} {LOADER}.distrib"));
    lab.write(LOADER, std::fs::read(host::loader()).unwrap());
    let launch = lab.run("MYLD_STRICT= ./app").myld_only().uncached();
    launch.check(|it| handed_over(it, &format!("{{dir}}/{LOADER}.distrib")));
}

#[test]
fn with_no_other_loader_the_launch_is_refused() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = build_app(Lab::new(), "");
    let launch = || lab.run("MYLD_STRICT= ./app").in_system_place().myld_only().uncached();
    launch().check(|it| handed_over(it, &format!("{{dir}}/{LOADER}")));
    lab.write(LOADER, "not a loader");
    launch().check(|it| it.exits(127).shows(r"glibc 2\.99 \(thread size").shows("no other loader").lacks("<"));
}

#[test]
fn secure_mode_keeps_its_rules() {
    loader_tests::require_own_kernel!();
    require!(host::is_root(), "root");
    let lab = build_app(Lab::public(), "");
    lab.part("strange/libextra.so", "-DNOISY");
    lab.tool("sh -c 'chmod -R a+rX . && chown 65533 app && chmod 4755 app strange/libextra.so'");
    let as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    let is_secure = lab.try_tool(format!("{as_nobody} env LD_LIBRARY_PATH=/x ./app")).said() == "<./app>";
    require!(is_secure, "a temporary folder where set-user-ID programs work");
    let launch = lab.command("LD_LIBRARY_PATH=/x LD_PRELOAD=libextra.so MYLD_SEAL=1 ./app").through(as_nobody);
    launch.myld_only().uncached().prints("+strange/extra <./app> strange/extra -strange/extra");
}

#[test]
fn a_launch_that_would_get_shadow_stacks_goes_to_glibcs_loader_silently() {
    loader_tests::require_x86_64!();
    let lab = Lab::new();
    lab.program("app", "shadow_stacks.c");
    let would_get_them = host::glibc_release() >= 39 && lab.try_tool("./app --ask-the-processor").status == 0;
    for (list, asks) in [("-AVX2,SHSTK", true), ("SHSTK,-SHSTK", false), ("-AVX2", false)] {
        let line = format!("GLIBC_TUNABLES=glibc.cpu.hwcaps={list} ./app");
        let (loader, strict_status) = if asks && would_get_them { ("glibc", 127) } else { ("myld", 0) };
        lab.run(format!("MYLD_STRICT= {line}")).myld_only().uncached().check(|it| {
            assert_eq!((it.said().as_str(), it.stderr.as_str()), (loader, ""));
            it.exits(0)
        });
        lab.run(line).myld_only().uncached().check(|it| {
            assert_eq!(it.stderr.contains("does not support shadow stacks"), strict_status != 0);
            it.exits(strict_status).lacks("MYLD_PROFILE")
        });
    }
}

#[test]
fn a_musl_program_goes_to_its_interpreter_silently() {
    let lab = Lab::new();
    lab.write("number.c", "int number(void) { return 7; }\n");
    lab.write("app.c", include_str!("../../../fixtures/handover/musl.c"));
    lab.tool("mkdir lib");
    lab.tool("musl-gcc -shared -fPIC number.c -o lib/libnumber.so");
    lab.tool("musl-gcc app.c -Llib -lnumber -o app");
    lab.tool("musl-gcc app.c -Llib -lnumber -o relinked -Wl,-rpath,$ORIGIN/lib");
    lab.tool("patchelf --set-interpreter {interp} relinked");
    for (line, said) in
        [("{loader} --library-path lib --argv0 alias ./app one", "alias 2 7"), ("./relinked", "./relinked 1 7")]
    {
        lab.command(format!("MYLD_STRICT= {line}")).myld_only().uncached().check(|it| {
            assert_eq!((it.said().as_str(), it.stderr.as_str()), (said, ""));
            it.exits(0)
        });
    }
    lab.command("./relinked").myld_only().uncached().check(|it| it.exits(127).shows("linked with musl"));
}

const DT_STRTAB: usize = 5;
const DT_STRSZ: usize = 10;
const DT_SYMENT: usize = 11;

/// glibc's loader never looks at either value.
fn set_dynamic_value(lab: &Lab, name: &str, tag: usize, value: u64) {
    lab.edit(name, |file| {
        let at = elf::dynamic_value(file, tag);
        elf::put(file, at, &value.to_le_bytes());
    });
}

fn build_with_a_library(flags: &str) -> Lab {
    let lab = Lab::new();
    lab.part("libodd.so", "-DDEFINES=odd");
    lab.program("app", &format!("report.c libodd.so {flags}"));
    lab
}

#[track_caller]
fn assert_goes_to_glibcs_loader(lab: &Lab, variables: &str, why: &str) {
    lab.run(format!("MYLD_STRICT= {variables} ./app one")).myld_only().uncached().check(|it| {
        assert!(it.said().starts_with("<./app> <one>"));
        it.exits(0).shows(&format!(r"\Amyld: {why}; handing over to \S+\n\z"))
    });
    lab.run(format!("{variables} ./app")).myld_only().uncached().check(|it| it.exits(127).lacks("handing"));
}

#[test]
fn a_layout_that_only_myld_refuses_goes_to_glibcs_loader_with_one_line() {
    for flags in ["", "-fno-pie -no-pie"] {
        let lab = build_with_a_library(flags);
        lab.part("libpreloaded.so", "-DDEFINES=other");
        set_dynamic_value(&lab, "libpreloaded.so", DT_STRSZ, 1 << 30);
        assert_goes_to_glibcs_loader(&lab, "LD_PRELOAD=./libpreloaded.so", "./libpreloaded.so: malformed string table");
        set_dynamic_value(&lab, "libodd.so", DT_STRSZ, 1 << 30);
        assert_goes_to_glibcs_loader(&lab, "", r"\S+/libodd.so: malformed string table");
        set_dynamic_value(&lab, "app", DT_SYMENT, 0);
        assert_goes_to_glibcs_loader(&lab, "", "./app: malformed symbol table");
    }
}

#[test]
fn a_program_that_is_half_relocated_is_mapped_afresh() {
    for flags in ["-Wl,-z,pack-relative-relocs", "-fno-pie -no-pie"] {
        let lab = build_with_a_library(&format!("room.c {flags}"));
        // The string table now takes in the pointer that follows it, so a relocation writes into a table.
        lab.edit("app", |file| {
            let strings = elf::dynamic_value(file, DT_STRTAB);
            let (table, size) = (elf::number(file, strings, 8), elf::dynamic_value(file, DT_STRSZ));
            let (room, length) = (file.find("ROOM FOR STRINGS").unwrap(), elf::number(file, size, 8));
            let field = |header, offset| elf::number(file, header + offset, 8);
            let bias = |header| field(header, 16) - field(header, 8);
            let loads = elf::program_headers(file, libc::PT_LOAD);
            let (from, to) = (table - bias(loads[0]), room + bias(*loads.last().unwrap()));
            file.copy_within(from..from + length, room);
            elf::put(file, strings, &to.to_le_bytes());
            elf::put(file, size, &2056u64.to_le_bytes());
        });
        assert_goes_to_glibcs_loader(&lab, "", "./app: malformed relocation: .*");
    }
}

#[test]
fn a_limit_goes_to_glibcs_loader_with_myld_in_the_systems_place() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = build_with_a_library("");
    lab.write("versions.map", format!("{} {{}};", "V".repeat(5000)));
    lab.part("libodd.so", "-DDEFINES=odd -Wl,--version-script=versions.map");
    let run = format!("MYLD_STRICT= {} run --loader {{loader}} -- ./app", host::myldctl().display());
    lab.compile("app", "report.c ./libodd.so -Wl,-rpath,{dir}");
    lab.command(run).once().exits(0).shows("^<./app>$").shows("beyond the loader's limits: .*; handing over to");
}

#[test]
fn listings_and_truncated_files_are_never_handed_over() {
    let lab = build_with_a_library("");
    let refused = |line: &str| {
        let launch = lab.command(format!("MYLD_STRICT= {line}")).myld_only().uncached();
        launch.check(|it| it.exits(127).lacks("handing|<./app>"));
    };
    let listings = ["{loader} --list ./app", "LD_TRACE_LOADED_OBJECTS=1 ./app", "{loader} --warm ./app"];
    set_dynamic_value(&lab, "libodd.so", DT_STRSZ, 1 << 30);
    listings.into_iter().for_each(refused);
    lab.edit("libodd.so", |file| file.truncate(5000));
    refused("./app");
    set_dynamic_value(&lab, "app", DT_SYMENT, 0);
    listings.into_iter().for_each(refused);
}
