//! `myldctl check` on plug-ins, folders, virtual environments and zip files.

use loader_tests::{Lab, Outcome, host, require};
use serde_json::Value;

fn check(lab: &Lab, arguments: &str) -> Outcome {
    lab.try_tool(format!("env TMPDIR={{dir}}/tmp {} check {arguments}", host::myldctl().display()))
}

fn report_on(outcome: &Outcome, name: &str) -> Value {
    let reports: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap();
    reports.into_iter().find(|it| it["file"].as_str().unwrap().ends_with(name)).unwrap()
}

/// `./python` exports `PyOld`. The module in `site/pkg` needs that and `site/libs/libmid.so`, which finds
/// `libleaf.so` only through the module's RPATH.
fn lab_with_package() -> Lab {
    let lab = Lab::new();
    lab.driver("part.c -DLABEL=python -DDEFINES=PyOld -rdynamic");
    lab.tool("sh -c 'mkdir tmp && cp driver python'");
    lab.part("site/libs/libleaf.so", "-DDEFINES=leaf");
    let mid = "-shared -fPIC part.c -DLABEL=mid -DCALLS=leaf -Wl,-soname,libmid.so site/libs/libleaf.so";
    lab.compile("site/libs/libmid.so", mid);
    module(&lab, "ext", "PyOld");
    lab.write("site/pkg/__init__.py", "");
    lab.write("site/libs/libscript.so", "INPUT(libleaf.so)");
    lab
}

fn module(lab: &Lab, name: &str, calls: &str) {
    let links = "site/libs/libmid.so -Wl,--disable-new-dtags,-rpath,$ORIGIN/../libs";
    lab.part(&format!("site/pkg/{name}.so"), &format!("-DDEFINES=PyInit_{name} -DCALLS={calls} {links}"));
}

/// Each of `entries` is Python for the arguments of `writestr`.
fn zip(lab: &Lab, name: &str, entries: &[&str]) {
    let start = "import zipfile as z\ndef of(path): return open(path, 'rb').read()\n\
        def link(name): it = z.ZipInfo(name); it.external_attr = 0o120777 << 16; return it\n";
    let writes: String = entries.iter().map(|entry| format!("    out.writestr({entry})\n")).collect();
    lab.write("pack.py", format!("{start}with z.ZipFile('{name}', 'w', z.ZIP_DEFLATED) as out:\n{writes}"));
    lab.tool("sh -c 'mkdir -p tmp && python3 pack.py'");
}

const PACKAGE: [&str; 3] = [
    "'pkg/ext.so', of('site/pkg/ext.so')",
    "'libs/libmid.so', of('site/libs/libmid.so')",
    "'x-1.data/platlib/libs/libleaf.so', of('site/libs/libleaf.so')",
];

#[test]
fn a_library_is_judged_as_its_neighbours_load_it() {
    let lab = lab_with_package();
    lab.run("./driver open:./site/pkg/ext.so").prints("");
    check(&lab, "--host ./python site").exits(0).shows(r"\Asite: ok, 3 files; needs glibc .*\n\z");
    let library = report_on(&check(&lab, "--host ./python --json site"), "libmid.so");
    assert_eq!((&library["loaded_by"], &library["host"]), (&"site/pkg/ext.so".into(), &"./python".into()));
    check(&lab, "site/libs/libmid.so").exits(1);
    lab.tool("sh -c 'mkdir both && cp -al site both/a && cp -al site both/b'");
    check(&lab, "--host ./python both").exits(0).shows("^both: ok, 6 files");
}

#[test]
fn a_host_decides_what_is_undefined() {
    let lab = lab_with_package();
    module(&lab, "newer", "PyNew");
    check(&lab, "--host ./python site/pkg/ext.so").exits(0);
    check(&lab, "--host ./python site")
        .exits(1)
        .shows(r"^error: site/pkg/newer.so: 1 undefined symbol\n    PyNew\n  the host program ./python should")
        .shows("^site: 1 fault in 1 of 4 files");
    check(&lab, "site").exits(0).shows("from Python, which were not checked").shows("--host python3");
    lab.write("shim", "#!/bin/sh\n");
    check(&lab, "--host ./shim site").exits(2).complains("myldctl: --host: ./shim is a script");
    lab.tool("install -D shim shims/tool");
    lab.tool("install -D python real/tool");
    lab.try_tool(format!("env PATH=shims:real {} check --host tool site/pkg/ext.so", host::myldctl().display()))
        .exits(0)
        .complains("myldctl: warning: shims/tool is a script, so the host is real/tool");
    check(&lab, "--host ./absent site").exits(2).complains("myldctl: --host: ./absent: No such file");
}

#[test]
fn a_virtual_environment_is_checked_against_its_own_python() {
    let lab = lab_with_package();
    module(&lab, "newer", "PyNew");
    lab.write("site/pyvenv.cfg", "");
    lab.tool("sh -c 'mkdir site/bin && ln -s ../../python site/bin/python && ln -s libs site/lib64'");
    check(&lab, "site").exits(1).shows("host program site/bin/python").shows("1 fault in 1 of 5 files");
    lab.tool("rm python");
    check(&lab, "site").exits(1).shows("site/bin/python: No such file").shows("symbolic link");
}

#[test]
fn one_cause_is_one_block_however_many_files_it_touches() {
    let lab = lab_with_package();
    (0..30).for_each(|number| drop(lab.tool(format!("cp site/pkg/ext.so site/pkg/copy{number}.so"))));
    lab.write("site/libs/libleaf.so", "");
    let outcome = check(&lab, "--host ./python site");
    outcome.exits(1).shows("it is an empty file").shows("also affects .* and 29 more").shows("1 fault in 33 of 33");
    assert!(outcome.stdout.lines().count() <= 15);
    lab.tool("rm site/libs/libleaf.so");
    check(&lab, "--host ./python site").exits(1).shows("also undefined: leaf$").shows("1 fault in 32 of 32");
}

#[test]
fn bundled_libraries_that_have_moved_or_gone_are_one_cause() {
    let lab = lab_with_package();
    let links = "site/libs/libmid.so site/libs/libleaf.so -Wl,--disable-new-dtags,-rpath,$ORIGIN/../libs";
    lab.part("site/pkg/ext.so", &format!("-DDEFINES=PyInit_ext -DCALLS=leaf {links}"));
    lab.tool(
        "sh -c 'rm site/libs/libmid.so && cp site/libs/libleaf.so site/libs/libmid.so && mv site/libs site/moved'",
    );
    let stray = "site/moved/libmid.so exists, but its folder is in no search path";
    check(&lab, "site").exits(1).shows(stray).shows("also not found: libleaf.so").shows("1 fault in 1 of 3");
    lab.tool("rm -r site/moved");
    check(&lab, "site").exits(1).shows("also not found: libleaf.so").shows("1 fault in 1 of 1");
}

#[test]
fn a_near_miss_is_a_fault_of_a_plugin_and_its_library_is_not_unused() {
    let lab = Lab::new();
    lab.part("libcore.so", "-DDEFINES=_Z5scalel");
    lab.part("ext.so", "-DCALLS=_Z5scalei libcore.so");
    check(&lab, "--allow-undefined ext.so").exits(1).shows(r"other parameters: scale\(long\)").lacks("unused");
}

#[test]
fn different_copies_of_a_library_are_tried_in_both_orders() {
    let lab = lab_with_package();
    lab.part("two/a/libbase.so", "");
    lab.tool("cp -r two/a two/b");
    lab.part("two/a/first.so", "-DDEFINES=first -DCALLS=who two/a/libbase.so");
    lab.part("two/b/second.so", "-DDEFINES=second -DCALLS=who two/b/libbase.so");
    check(&lab, "--host ./python two").exits(0).lacks("warning");

    lab.write("more.c", "void added(void) {}");
    lab.part("two/b/libbase.so", "more.c");
    lab.part("two/b/second.so", "-DDEFINES=second -DCALLS=added two/b/libbase.so");
    for arguments in ["--host ./python two", "two", "two/a/first.so two/b/second.so"] {
        check(&lab, arguments)
            .exits(0)
            .shows("^warning: plug-ins need different copies of libbase.so")
            .shows("second.so fails after first.so: that copy lacks added\n  fix: load or import second.so first");
    }
    lab.run("./driver open:two/a/first.so open:two/b/second.so").prints("refused");
    lab.run("./driver open:two/b/second.so open:two/a/first.so").prints("");
}

#[test]
fn a_sound_folder_takes_at_most_twenty_lines() {
    let lab = lab_with_package();
    lab.library("patched.so", "../reports/text_relocation.c -Wl,-z,notext");
    (0..30).for_each(|number| drop(lab.tool(format!("cp patched.so site/patched{number}.so"))));
    let outcome = check(&lab, "--host ./python site");
    outcome.exits(0).shows("^and 21 more warnings, which --all shows\nsite: ok, 33 files");
    assert!(outcome.stdout.lines().count() <= 20);
    check(&lab, "--all --host ./python site").shows("patched29.so has text").shows("^site/pkg/ext.so: ok");
}

#[test]
fn strict_fails_on_the_warnings_that_are_shown() {
    let lab = lab_with_package();
    check(&lab, "--strict --host ./python site").exits(0).lacks("warning");
    check(&lab, "--strict --all --host ./python site").exits(1).shows("libmid.so is unused");
    check(&lab, "--strict site").exits(1).shows("from Python").shows("^failed: 1 warning, with --strict$");
    assert_eq!(report_on(check(&lab, "--strict --json site").exits(1), "ext.so")["ok"], true);
}

#[test]
fn a_wheel_is_checked_as_installed_and_called_by_its_name() {
    let lab = lab_with_package();
    zip(&lab, "x.whl", &PACKAGE);
    check(&lab, "--host ./python x.whl").exits(0).shows(r"\Ax.whl: ok, 3 files");
    zip(&lab, "x.whl", &PACKAGE[..2]);
    check(&lab, "x.whl").exits(1).shows("needed by x.whl/libs/libmid.so").lacks("myld-check");
    assert_eq!(report_on(&check(&lab, "--json x.whl"), "ext.so")["file"], "x.whl/pkg/ext.so");
    let linked = ["'libs/real', of('site/libs/libleaf.so')", "link('libs/libleaf.so'), 'real'"];
    zip(&lab, "x.zip", &[&PACKAGE[..2], &linked].concat());
    check(&lab, "--host ./python x.zip").exits(0);
    assert_eq!(lab.tool("ls -A tmp").stdout, "");
}

#[test]
fn a_zip_file_stays_in_its_folder_and_within_its_limit() {
    let lab = lab_with_package();
    for name in ["'../../escaped.so'", &format!("'{}/escaped.so'", lab.dir().display())] {
        zip(&lab, "x.zip", &[&format!("{name}, of('python')")]);
        check(&lab, "x.zip").exits(1).shows("leads out of its folder");
    }
    zip(&lab, "x.zip", &["link('up'), '../..'", "'up/escaped.so', of('site/libs/libleaf.so')"]);
    check(&lab, "x.zip").exits(0).shows("ok, 1 file");
    zip(&lab, "x.zip", &["'big.so', of('site/libs/libleaf.so') + bytes(3 << 20)"]);
    check(&lab, "--unpack-limit 2 x.zip").exits(1).shows("more than 2 MiB");
    check(&lab, "--unpack-limit 4 x.zip").exits(0);
    lab.edit("x.zip", |file| file.truncate(100));
    check(&lab, "x.zip").exits(1).shows("x.zip: cannot be unpacked");
    assert_eq!(lab.tool("find . -name escaped.so -o -path './tmp/*'").stdout, "");
}

#[test]
fn a_folder_keeps_its_own_libraries_in_a_root_whose_release_is_read_from_its_banner() {
    let lab = lab_with_package();
    lab.write("libc.c", r#"const char banner[] = "Some C Library stable release version 2.31.\n"; int f;"#);
    lab.write("libc.map", "GLIBC_2.2.5 { f; }; GLIBC_2.30 { };");
    lab.library("root/lib64/libc.so.6", "libc.c -nostdlib -Wl,--version-script=libc.map");
    lab.write("user.c", "extern int f; int *use = &f;");
    lab.library("own/libb.so", "user.c -nostdlib root/lib64/libc.so.6");
    lab.library("own/liba.so", "user.c -nostdlib own/libb.so root/lib64/libc.so.6");
    check(&lab, "--root root own").exits(0).shows("^own: ok, 2 files; needs glibc 2.2.5 or later; found 2.31$");
}

#[test]
fn a_symbol_that_a_sibling_has_is_a_warning_where_it_could_be_loaded_first() {
    let lab = Lab::new();
    lab.part("env/libcore.so", "-DDEFINES=core");
    lab.part("env/libkernel.so", "-DCALLS=core");
    check(&lab, "env").exits(0).shows("^warning: env/libkernel.so takes symbols from env/libcore.so, which it is not");
    check(&lab, "env/libkernel.so").exits(1);
    let unlinked = "-Wl,--unresolved-symbols=ignore-all,-z,lazy";
    lab.part("stub/libx.so", "-DDEFINES=core");
    lab.program("env/app", &format!("caller.c -DCALLS=core stub/libx.so {unlinked}"));
    lab.part("env/libx.so", "");
    check(&lab, "env").exits(1).shows("^error: env/app: 1 undefined symbol");
    lab.write("opens.c", "#include <dlfcn.h>\nvoid *opens(void) { return dlopen(0, 1); }");
    lab.program("env/app", &format!("caller.c opens.c -DCALLS=core stub/libx.so {unlinked}"));
    check(&lab, "env").exits(0).shows("^warning: env/app takes symbols from env/libcore.so");
    // A second copy of a library that is loaded cannot help.
    lab.tool("sh -c 'rm env/libcore.so env/libkernel.so && mv stub env'");
    check(&lab, "env").exits(1);
}

#[test]
fn a_plugin_may_rely_on_what_a_program_of_the_folder_exports_and_loads() {
    let lab = Lab::new();
    lab.part("env/libcore.so", "");
    lab.part("env/plugins/one.so", "-DDEFINES=one -DCALLS=host env/libcore.so");
    check(&lab, "env").exits(1);
    lab.program("env/app", "caller.c part.c -DLABEL=app -DDEFINES=host -rdynamic env/libcore.so");
    check(&lab, "env").exits(0).shows("env/app loads it").shows("one.so takes symbols from env/app");
    lab.write(
        "bare.c",
        "#include <math.h>\n#include <stdio.h>\nint bare(double x) { return printf(\"%f\", cbrt(x)); }",
    );
    lab.library("env/plugins/bare.so", "bare.c -nostdlib");
    check(&lab, "--ignore app --ignore one.so env").exits(0).shows("bare.so takes symbols from libc.so.6, which");
    lab.tool("rm env/app env/plugins/one.so");
    check(&lab, "env").exits(1).shows("bare.so: . undefined symbol");
}

#[test]
fn conda_vouches_for_a_library_whose_package_has_all_that_it_depends_on() {
    let lab = Lab::new();
    lab.part("away/libdriver.so.1", "");
    lab.part("env/lib/libgpu.so", "-DDEFINES=gpu -DCALLS=who away/libdriver.so.1");
    lab.part("env/lib/libmpi_glue.so", "-DDEFINES=glue -DCALLS=MPI_Init");
    lab.write("env/pkgs/cached/libbroken.so", "");
    let record = |name: &str, depends: &str, files: &str| {
        let record = format!(r#"{{"name": "{name}", "depends": [{depends}], "files": [{files}]}}"#);
        lab.write(&format!("env/conda-meta/{name}-1-0.json"), record);
    };
    record("base", "", "");
    check(&lab, "env").exits(1).shows("2 faults in 2 of 2");
    record("maths", r#""__glibc >=2.17", "base >=1""#, r#""lib/libgpu.so", "lib/libmpi_glue.so""#);
    check(&lab, "env").exits(0).shows("the package maths has all that it depends on");
    record("base", "", r#""lib/libdriver.so.1""#);
    check(&lab, "env").exits(1).shows("^error: libdriver.so.1: not found").shows("1 fault in 1 of 2");
    record("base", "", "");
    lab.part("env/lib/libdriver.so.2", "-DDEFINES=other");
    check(&lab, "env").exits(1).shows("other versions are here");
    lab.tool("rm env/lib/libdriver.so.2 env/conda-meta/base-1-0.json");
    check(&lab, "env").exits(1).shows("2 faults in 2 of 2");
}

#[test]
fn a_conda_environments_python_is_the_host_of_its_modules_alone() {
    let lab = lab_with_package();
    lab.write("env/conda-meta/history", "");
    lab.tool("sh -c 'mkdir -p env/bin env/lib && cp python env/bin && cp -r site env/lib/python3.13'");
    lab.part("env/lib/libplain.so", "");
    let outcome = check(&lab, "--json env");
    assert_eq!(report_on(outcome.exits(0), "ext.so")["host"], "env/bin/python");
    assert_eq!(report_on(&outcome, "libplain.so")["host"], Value::Null);
    lab.part("env/lib/python3.13/newer.so", "-DDEFINES=PyInit_newer -DCALLS=PyNew");
    check(&lab, "env").exits(1).shows("PyNew");
}

#[test]
fn ignored_files_get_no_report_but_still_serve_the_others() {
    let lab = lab_with_package();
    lab.write("site/tests/data/libbad.so", "");
    check(&lab, "site").exits(1);
    for pattern in ["libbad.so", "'*bad*'", "tests", "tests/", "./site/tests/data", "'tests/*.s?'"] {
        check(&lab, &format!("--ignore {pattern} site")).exits(0).shows("ok, 3 files");
    }
    check(&lab, "--ignore bad.so --ignore test --ignore '' site").exits(1);
    check(&lab, "--ignore tests --ignore ext.so site").exits(0).shows("ok, 2 files");
    check(&lab, "--ignore '*bad.so' python site/tests/data/libbad.so").exits(0);
    lab.write("site/libs/libleaf.so", "");
    check(&lab, "--ignore tests --ignore libs site").exits(1).shows("1 fault in 1 of 1");
}

#[test]
fn a_wheels_data_folders_lie_where_pip_puts_them() {
    let lab = Lab::new();
    lab.part("libcore.so", "");
    lab.part("libext.so", "-DDEFINES=ext libcore.so -Wl,-rpath,$ORIGIN/../../..");
    let paths = "-Wl,-rpath,$ORIGIN/../lib:$ORIGIN/../lib/python3.12/site-packages/x";
    lab.program("tool", &format!("caller.c libcore.so libext.so {paths}"));
    let mut entries = vec!["'x/libext.so', of('libext.so')", "'x-1.data/scripts/tool', of('tool')"];
    zip(&lab, "x-1-cp312-cp312-any.whl", &entries);
    check(&lab, "x-1-cp312-cp312-any.whl").exits(1).shows("needed by x-1-cp312-cp312-any.whl/x-1.data/scripts/tool");
    entries.push("'x-1.data/data/lib/libcore.so', of('libcore.so')");
    zip(&lab, "x-1-cp312-cp312-any.whl", &entries);
    check(&lab, "--all x-1-cp312-cp312-any.whl").exits(0).shows(r"^\S*whl/x-1.data/data/lib/libcore.so: ok");
}

#[test]
fn a_wheel_is_held_to_its_manylinux_tag() {
    let lab = Lab::new();
    lab.write("opens.c", "#include <dlfcn.h>\nvoid *opens(void) { return dlopen(0, 1); }");
    lab.part("libown.so", "");
    lab.library("ext.so", "opens.c libown.so");
    let [ext, own] = ["'ext.so', of('ext.so')", "'libown.so', of('libown.so')"];
    zip(&lab, "x-1-py3-none-manylinux2014_x86_64.whl", &[ext, own]);
    let too_new = "ext.so needs GLIBC_2.34, which the tag manylinux_2_17 does not allow.*\n  wanted for dlopen$";
    check(&lab, "x-1-py3-none-manylinux2014_x86_64.whl").exits(0).shows(too_new).lacks("libown");
    zip(&lab, "x-1-py3-none-manylinux_2_34_x86_64.whl", &[ext, own]);
    check(&lab, "--strict x-1-py3-none-manylinux_2_34_x86_64.whl").exits(0);
    zip(&lab, "x-1-py3-none-manylinux_2_34_x86_64.whl", &[ext]);
    check(&lab, "--strict --library-path . x-1-py3-none-manylinux_2_34_x86_64.whl").exits(1).shows("needs libown.so, ");
}

#[test]
fn an_abi_mark_asks_for_its_release_unless_an_update_has_brought_it() {
    let lab = Lab::new();
    lab.write("libc.c", r#"const char banner[] = "stable release version 2.39.\n"; int f, g;"#);
    lab.write("old.map", "GLIBC_2.17 { f; };");
    lab.write("new.map", "GLIBC_2.17 { f; }; GLIBC_ABI_GNU2_TLS { g; };");
    for age in ["old", "new"] {
        lab.library(&format!("{age}/lib64/libc.so.6"), &format!("libc.c -nostdlib -Wl,--version-script={age}.map"));
    }
    lab.write("user.c", "extern int f, g; int *use[] = {&f, &g};");
    lab.library("liba.so", "user.c -nostdlib new/lib64/libc.so.6");
    check(&lab, "--root new liba.so").exits(0).shows("needs glibc 2.39 or later; found 2.39$");
    check(&lab, "--root old liba.so").exits(1).shows("needs glibc 2.43, and this is glibc 2.39").shows("-mtls-dialect");
}

#[test]
fn a_program_with_raised_privileges_is_judged_by_the_rules_of_secure_mode() {
    let lab = Lab::new();
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so");
    lab.program("sound", "caller.c libx.so -Wl,-rpath,{dir}");
    check(&lab, "app").exits(0).lacks("secure");
    for (mode, name) in [("4755", "set-user-ID"), ("2755", "set-group-ID")] {
        lab.tool(format!("chmod {mode} app sound"));
        check(&lab, "--library-path {dir} app")
            .exits(1)
            .shows(&format!(r"app has raised privileges \({name}\)"))
            .shows("^  fix: link app with -Wl,-rpath,{dir}, ");
        check(&lab, "sound").exits(0).shows("so in secure mode");
    }
    assert_eq!(report_on(&check(&lab, "--json app"), "app")["privilege"], "set-group-id");
}

#[test]
fn a_missing_library_comes_with_its_package_or_the_command_that_finds_that() {
    let lab = Lab::new();
    lab.write("user.c", "int user;");
    let user = |name: &str| {
        lab.library(&format!("away/{name}"), "user.c -nostdlib");
        lab.library("user.so", &format!("user.c -nostdlib away/{name}"));
        check(&lab, "--root root user.so")
    };
    lab.write("root/etc/os-release", "ID=rocky\nID_LIKE=\"rhel fedora\"\n");
    user("libodd.so.1").exits(1).shows(r"`dnf provides 'libodd.so.1\(\)\(64bit\)'` finds its package$");
    lab.write("root/etc/os-release", "ID=debian\n");
    let list = "Package: libgood1.0-2t64\nVersion: 1\n\nPackage: zlib1g\nProvides: other (= 1), libz1\n";
    lab.write("root/var/lib/apt/lists/site_main_Packages", list);
    user("libGood-1.0.so.2").shows("^  fix: run `apt install libgood1.0-2t64`$");
    lab.write("root/var/lib/dpkg/info/zlib1g:any.list", "");
    user("libz.so.1").shows("^  fix: run `apt install --reinstall zlib1g`$");
    user("libodd.so.1").shows("`apt-file search libodd.so.1` finds its package$");
    let contents = "usr/lib/private/libodd.so.1  misc/wrong\nusr/lib/libodd.so.1   libs/oddities,libs/more\n";
    lab.write("root/var/lib/apt/lists/site_main_Contents-all", contents);
    lab.tool("gzip root/var/lib/apt/lists/site_main_Contents-all");
    user("libodd.so.1").shows("apt lists it in the package oddities\n  fix: run `apt install oddities`$");
    for command in ["tree --root root user.so", "why --root root user.so libodd"] {
        lab.try_tool(format!("{} {command}", host::myldctl().display())).shows("`apt install oddities`$");
    }
    // Libraries that share a block share its command.
    lab.library("user.so", "user.c -nostdlib away/libGood-1.0.so.2 away/libodd.so.1");
    check(&lab, "--root root user.so").shows("^  fix: run `apt install libgood1.0-2t64 oddities`$");
    lab.tool("rm root/var/lib/apt/lists/site_main_Contents-all.gz");
    check(&lab, "--root root user.so").shows("fix: run `apt install libgood1.0-2t64`; `apt-file search libodd.so.1` ");
}

#[test]
fn a_load_that_fails_in_a_run_comes_with_the_command_that_finds_the_package() {
    require!(std::path::Path::new("/etc/debian_version").exists(), "Debian");
    let lab = Lab::new();
    lab.driver("");
    lab.try_tool(format!("{} why --failures -- ./driver open:libodd.so.1", host::myldctl().display()))
        .shows("^    `apt-file search libodd.so.1` finds its package$");
}
