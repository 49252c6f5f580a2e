//! The modes that describe a program in place of running it, and `ldd`, which is built on them.

use loader_tests::processor::{PLATFORM, either};
use loader_tests::{Lab, Outcome, captures, host, require};

/// `./app` needs liba.so and libidle.so, which it never uses. liba.so needs libb.so.
fn build_app() -> Lab {
    let lab = Lab::new();
    lab.part("libb.so", "-DNOISY");
    lab.part("liba.so", "-DDEFINES=a -DCALLS=who libb.so");
    lab.part("libidle.so", "-DDEFINES=idle");
    lab.program("app", "caller.c -DCALLS=a liba.so libidle.so");
    lab
}

/// The listing without its addresses. No constructor may have run.
fn listing(outcome: &Outcome) -> Vec<String> {
    outcome.lacks(r"^\+b$");
    captures(r"^(.*?)(?: \(0x[0-9a-f]{16}\))?$", &outcome.stdout)
}

/// The same without what concerns the loader, whose own needs and versions are its own affair.
fn without_loader(outcome: &Outcome) -> Vec<String> {
    let names_loader = |line: &String| ["ld-linux", "{loader}", "{interp}"].iter().any(|name| line.contains(name));
    // The RHEL family's 2.39 also lists the program, with no name.
    listing(outcome).into_iter().filter(|line| !names_loader(line) && line != "\t").collect()
}

#[test]
fn list_shows_each_library_with_its_path_and_address() {
    let lab = build_app();
    for line in ["{loader} --list {dir}/app", "LD_TRACE_LOADED_OBJECTS=1 ./app", "{loader} --list {dir}/liba.so"] {
        lab.command(line).uncached().agrees(|it| {
            it.exits(0).shows(r"^\tlibb.so => {dir}/libb.so \(0x[0-9a-f]{16}\)$").shows(r"^\tlinux-vdso.so.1 \(0x");
            without_loader(it.shows(r"^\t.*({interp}|{loader}).* \(0x"))
        });
    }
}

#[test]
fn a_missing_library_is_listed_or_fatal() {
    let lab = build_app();
    lab.tool("rm libb.so");
    lab.command("LD_TRACE_LOADED_OBJECTS=1 ./app")
        .uncached()
        .agrees(|it| without_loader(it.exits(0).shows("^\tlibb.so => not found$")));
    lab.command("{loader} --list ./app")
        .fails(127, "./app: error while loading shared libraries: libb.so: cannot open");
}

#[test]
fn verify_tells_programs_from_libraries_from_the_rest() {
    let lab = build_app();
    lab.compile("static", "-static caller.c part.c -DLABEL=static");
    lab.write("text", "not ELF\n".repeat(200));
    for (file, status) in [("app", 0), ("liba.so", 2), ("static", 1), ("text", 1), ("absent", 1)] {
        lab.command(format!("{{loader}} --verify ./{file}")).uncached().check(|it| it.exits(status).lacks("."));
    }
}

#[test]
fn show_auxv_prints_the_vector_and_runs_the_program() {
    build_app().run("LD_SHOW_AUXV=1 ./app").agrees(|it| {
        it.exits(0).shows("^AT_PAGESZ: +4096$").shows(&format!("^AT_PLATFORM: +{PLATFORM}$")).shows("^a$");
        // Only later releases of glibc have names for these.
        captures("^(AT_[A-Z0-9_]+):", &it.stdout.replace("AT_RSEQ_", "unnamed"))
    });
}

#[test]
fn list_diagnostics_describes_the_system() {
    let lab = Lab::new();
    let names = [
        r"dl_(?:dst_lib|pagesize|platform|hwcaps_subdirs\w*)",
        r"path.system_dirs\[\w+\]",
        r"version.version",
        r"uname.(?:sysname|nodename|release|version|machine)",
        either(
            r"x86.cpu_features.(?:basic.model|preferred.\w+|\w+_threshold|level\w+|features\[\w+\].active\[\w+\])",
            "dl_hwcap2?",
        ),
    ];
    let launch = lab.command("{loader} --list-diagnostics").uncached();
    launch.agrees(|it| {
        let listing =
            &it.exits(0).shows("^dl_pagesize=0x1000$").shows(&format!(r#"^auxv\[\w+\].a_val\w*="{PLATFORM}"$"#)).stdout;
        let lines = names.map(|name| captures(&format!("^({name}=.*)"), listing));
        assert!(lines.iter().all(|found| !found.is_empty()), "{lines:#?}");
        lines
    });
}

#[test]
fn list_diagnostics_hides_the_values_of_other_variables_and_escapes_the_rest() {
    let lab = Lab::new();
    lab.command(b"TOKEN=secret LC_NAME='a\\b\xe9' {loader} --list-diagnostics").uncached().myld_only().check(|it| {
        it.exits(0).shows(r#"^env_filtered\[\w+\]="TOKEN"$"#).lacks("secret");
        it.shows(r#"^env\[\w+\]="LC_NAME=a\\\\b\\351"$"#).shows(r#"^env\[\w+\]="MYLD_STRICT=1"$"#)
    });
}

fn assert_ldd_agrees(lab: &Lab, arguments: &str, status: i32, pattern: &str) {
    let launch = lab.command(format!("ldd {arguments}")).in_system_place().uncached();
    launch.agrees(|it| without_loader(it.exits(status).shows(pattern)));
}

#[test]
fn ldd_lists_libraries_versions_and_unused_dependencies() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = build_app();
    lab.write("text", "not ELF\n");
    assert_ldd_agrees(&lab, "/bin/ls", 0, &format!(r"^\t({}|{{loader}}) \(0x", host::SYSTEM_LOADER));
    assert_ldd_agrees(&lab, "{dir}/app", 0, r"^\tliba.so => {dir}/liba.so \(0x");
    assert_ldd_agrees(&lab, "-v {dir}/app", 0, r"^\t{dir}/liba.so:\n\t\tlibc.so.6 \(GLIBC_[\d.]+\) => /");
    assert_ldd_agrees(&lab, "-u {dir}/app", 1, r"^Unused direct dependencies:\n\t{dir}/libidle.so$");
    assert_ldd_agrees(&lab, "./text", 1, "not a dynamic executable");
}

#[test]
fn ldd_finds_missing_functions_only_with_r() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = build_app();
    lab.part("libb.so", "-DDEFINES=other");
    assert_ldd_agrees(&lab, "-r {dir}/app", 0, r"^undefined symbol: who\t\({dir}/liba.so\)$");
    lab.command("ldd -d ./app")
        .in_system_place()
        .uncached()
        .check(|it| it.exits(0).shows("libb.so").lacks("undefined"));
}
