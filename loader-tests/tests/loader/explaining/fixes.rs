//! Each kind of `fix:` line is carried out, with the paths and options that it names, and the load then succeeds.

use loader_tests::host::AS_NOBODY;
use loader_tests::{Lab, Outcome, captures, host, require};

const HOST: &str = "../failed_dlopen/host.c";

fn launch(lab: &Lab, line: &str) -> Outcome {
    lab.command(format!("MYLD_EXPLAIN=1 {line}")).myld_only().once()
}

/// Expects a failure, and returns what the group in `pattern` matches of its fix.
#[track_caller]
fn advice(outcome: &Outcome, pattern: &str) -> String {
    assert_ne!(outcome.status, 0);
    let all = [&outcome.stderr[..], &outcome.stdout].concat();
    captures(&format!("^ +fix: .*?{pattern}"), &all).pop().unwrap_or_else(|| panic!("no fix matches /{pattern}/"))
}

/// `line` fails, and succeeds after `mend` has been given the advice.
#[track_caller]
fn mend(lab: &Lab, line: &str, pattern: &str, mend: impl FnOnce(&str)) {
    mend(&advice(&launch(lab, line), pattern));
    launch(lab, line).exits(0);
}

/// `line` fails, and the one that `instead` makes of the advice succeeds.
#[track_caller]
fn rerun(lab: &Lab, line: &str, pattern: &str, instead: impl FnOnce(&str) -> String) {
    launch(lab, &instead(&advice(&launch(lab, line), pattern))).exits(0);
}

/// Without a search path of its own.
fn link_app(lab: &Lab, arguments: &str) {
    lab.compile("app", &format!("caller.c -Wl,--dynamic-linker={{interp}} {arguments}"));
}

macro_rules! lab {
    () => {{
        require!(host::testing_myld(), "myld as the loader under test");
        Lab::new()
    }};
}

#[test]
fn a_folder_is_added_to_a_search_path() {
    let lab = lab!();
    let sites = "venv/lib/python3.13/site-packages";
    for (folder, variable) in [
        ("lib".to_owned(), "UNUSED=1"),
        ("conda/lib".to_owned(), "CONDA_PREFIX={dir}/conda"),
        (format!("{sites}/nvidia/cublas/lib"), "VIRTUAL_ENV={dir}/venv CONDA_PREFIX=/nowhere"),
        (format!("{sites}/numpy.libs"), "VIRTUAL_ENV={dir}/venv"),
    ] {
        lab.library(&format!("{folder}/libx.so"), "part.c -DLABEL=x");
        link_app(&lab, &format!("{folder}/libx.so"));
        // Under a seccomp filter the loader lists no folder, so there only a report finds a package's own.
        let report = lab.try_tool(format!("env {variable} {} check app", host::myldctl().display()));
        let added = advice(&report, "add (.*) to LD_LIBRARY_PATH$");
        launch(&lab, &format!("LD_LIBRARY_PATH={added} ./app")).exits(0);
        if !folder.starts_with(sites) || lab.try_tool("grep -q ^Seccomp:.0 /proc/self/status").status == 0 {
            let relink = |option: &str| link_app(&lab, &format!("{folder}/libx.so {option}"));
            mend(&lab, &format!("{variable} ./app"), "link ./app with (.*), or", relink);
        }
        lab.tool(format!("rm -r {folder}"));
    }
}

#[test]
fn a_library_gets_a_runpath_of_its_own() {
    let lab = lab!();
    let link_mid = |option: &str| {
        lab.compile(
            "own/libmid.so",
            &format!("-shared -fPIC part.c -DLABEL=m -Wl,-soname,libmid.so own/libx.so {option}"),
        );
    };
    lab.part("own/libx.so", "");
    link_mid("");
    link_app(&lab, "own/libmid.so -Wl,-rpath,{dir}/own,-rpath-link,own");
    mend(&lab, "./app", "link {dir}/own/libmid.so with (.*), or", link_mid);
}

#[test]
fn a_needed_path_is_replaced_or_the_program_starts_elsewhere() {
    let lab = lab!();
    lab.compile("out/libx.so", "-shared -fPIC part.c -DLABEL=x");
    let line = "sh -c 'cd / && exec {dir}/app'";
    let run = |command: &str| drop(lab.tool(command));
    for rpath in ["", "-Wl,-rpath,$ORIGIN/out"] {
        link_app(&lab, &format!("out/libx.so {rpath}"));
        launch(&lab, line).lacks("LD_LIBRARY_PATH");
        rerun(&lab, line, "start the program in (.*), or", |folder| format!("sh -c 'cd {folder} && exec {{dir}}/app'"));
        mend(&lab, line, "`(patchelf .*)`", run);
    }
    link_app(&lab, "{dir}/out/libx.so");
    lab.tool("mv out moved");
    lab.tool(advice(launch(&lab, "./app").lacks("LD_LIBRARY_PATH"), "`(patchelf .*)`"));
    launch(&lab, "LD_LIBRARY_PATH=moved ./app").exits(0);
}

#[test]
fn a_copy_that_hides_a_better_one_is_passed_over() {
    let lab = lab!();
    lab.part("new/libx.so", "");
    lab.part("old/libx.so", "-DDEFINES=other");
    link_app(&lab, "new/libx.so -Wl,-rpath,{dir}/new");
    let line = "LD_LIBRARY_PATH={dir}/old ./app";
    rerun(&lab, line, "take (.*) out of LD_LIBRARY_PATH", |folder| line.replace(folder, ""));
    rerun(&lab, line, "put (.*) before it", |folder| line.replace('=', &format!("={folder}:")));
    link_app(&lab, "new/libx.so -Wl,-rpath,{dir}/old:{dir}/new");
    rerun(&lab, "./app", r"start the program with (\S*),", |variable| format!("{variable} ./app"));
    lab.write("old/libx.so", "");
    mend(&lab, "./app", "remove (.*), so", |file| drop(lab.tool(format!("rm {file}"))));
}

#[test]
fn plugins_are_opened_in_another_order_or_another_way() {
    let lab = lab!();
    lab.program("host", HOST);
    lab.part("old/libx.so", "-DDEFINES=other");
    lab.part("new/libx.so", "");
    lab.part("old/a.so", "-DDEFINES=a old/libx.so");
    lab.part("new/b.so", "-DDEFINES=b -DCALLS=who new/libx.so");
    let first = |name: &str| format!("./host new/{name} old/a.so");
    rerun(&lab, "./host old/a.so new/b.so", "load or import (.*) before a.so", first);
    let preceded = |variable: &str| format!("{variable} ./host libx.so");
    rerun(&lab, "./host LD_LIBRARY_PATH=new libx.so", r"starts \((\S*) PROGRAM", preceded);
    rerun(&lab, "./host LD_PRELOAD=new/libx.so libx.so", r"starts \((\S*) PROGRAM", preceded);

    lab.part("loose.so", "-DDEFINES=loose -DCALLS=who");
    let flag = advice(&launch(&lab, "./host new/libx.so ./loose.so"), "open that one with RTLD_(.*)").to_lowercase();
    lab.driver("");
    assert_eq!(launch(&lab, &format!("./driver open:new/libx.so:{flag} open:./loose.so")).exits(0).said(), "");
    lab.part("closed.so", "-Wl,-z,nodlopen");
    rerun(&lab, "./host ./closed.so", "put it in (.*)", |variable| {
        format!("{variable}=./closed.so ./host ./closed.so")
    });
    lab.write("libscript.so", "INPUT(new/libx.so)");
    rerun(&lab, "./host ./libscript.so", "load (.*), which", |file| format!("./host {file}"));
}

#[test]
fn a_plugin_is_built_again_with_the_option_that_is_named() {
    let lab = lab!();
    lab.program("host", HOST);
    let rebuild = |source: &str, pattern: &str| {
        lab.library("plugin.so", source);
        mend(&lab, "./host ./plugin.so", pattern, |option| lab.library("plugin.so", &format!("{source} {option}")));
    };
    lab.write("maths.c", "#include <math.h>\ndouble root(double x) { return cbrt(x); }");
    rebuild("maths.c", "link plugin.so with (.*)");
    lab.write("main.c", "int main(void) {}");
    lab.compile("plugin.so", "-fPIE -pie main.c");
    let relink = |option: &str| lab.compile("plugin.so", &format!("-fPIC main.c {option}"));
    mend(&lab, "./host ./plugin.so", "link it with (.*), and without -pie", relink);
}

#[test]
fn a_cxx_plugin_is_built_as_its_library_was() {
    let lab = lab!().with_compiler("g++");
    lab.program("host", &format!("-xc {HOST}"));
    lab.write("core.cc", "#include <string>\nvoid greet(const std::string *) {}\nextern \"C\" void plain() {}");
    lab.library("libcore.so", "core.cc -D_GLIBCXX_USE_CXX11_ABI=0");
    lab.write("abi.cc", "#include <string>\nvoid greet(const std::string *);\nvoid use() { greet(0); }");
    let build = |option: &str| lab.library("plugin.so", &format!("abi.cc libcore.so {option}"));
    build("");
    mend(&lab, "./host ./plugin.so", "rebuild plugin.so with (.*)", build);
    let declare = |linkage: &str| {
        lab.write("linkage.cc", format!("{linkage} void plain();\nvoid use() {{ plain(); }}"));
        lab.library("plugin.so", "linkage.cc libcore.so");
    };
    declare("");
    mend(&lab, "./host ./plugin.so", "declare it (.*) in the header", declare);
}

#[test]
fn a_library_is_installed_restored_or_updated() {
    let lab = lab!();
    lab.write("1.map", "X_1 { who; };");
    lab.write("2.map", "X_2 { who; };");
    lab.library("away/libx.so.1", "part.c -DLABEL=x -Wl,--version-script=2.map");
    link_app(&lab, "away/libx.so.1 -Wl,-rpath,{dir}/lib");
    let install = |to: &str| drop(lab.tool(format!("install -D away/libx.so.1 {to}")));
    mend(&lab, "./app", "(install) what is missing", |_| install("lib/libx.so.1"));
    lab.tool("mv lib/libx.so.1 lib/libx.so.2");
    mend(&lab, "./app", "install (.*) itself", |name| install(&format!("lib/{name}")));
    lab.library("lib/libx.so.1", "part.c -DLABEL=x -Wl,--version-script=1.map");
    mend(&lab, "./app", "update (.*), or", install);
    lab.edit("lib/libx.so.1", |file| file.truncate(2000));
    mend(&lab, "./app", "(install) or build it again", |_| install("lib/libx.so.1"));
    lab.tool("ln -sf real lib/libx.so.1");
    mend(&lab, "./app", "(restore) the link's target", |_| install("lib/real"));
}

#[test]
fn permissions_and_privileges_are_seen_to() {
    require!(host::testing_myld(), "myld as the loader under test");
    require!(host::is_root(), "root");
    let lab = Lab::public();
    let as_nobody = || lab.command("./app").through(AS_NOBODY).myld_only().once();
    let link = |option: &str, mode: &str| {
        link_app(&lab, &format!("lib/libx.so {option}"));
        lab.tool(format!("sh -c 'chown 65533 app && chmod {mode} app'"));
    };
    lab.part("lib/libx.so", "");
    link("-Wl,-rpath,$ORIGIN/lib", "755");
    lab.tool("sh -c 'chmod -R a+rX . && chmod 600 lib/libx.so'");
    lab.tool(advice(&as_nobody(), "`(chmod .*)`"));
    as_nobody().exits(0);

    lab.tool("install -o 65533 -m 4755 /usr/bin/id id");
    require!(lab.try_tool(format!("{AS_NOBODY} ./id -u")).said() == "65533", "set-user-ID programs");
    link("-Wl,-rpath,$ORIGIN/lib", "4755");
    let command = advice(&as_nobody(), "run `myldctl (.*)`");
    link(&advice(&lab.try_tool(format!("{} {command} app", host::myldctl().display())), r"with (\S*), and"), "4755");
    as_nobody().exits(0);
}

#[test]
fn ldconfig_learns_of_a_library_that_was_installed_or_moved() {
    require!(host::is_root(), "root");
    let lab = lab!();
    lab.write("x.c", "int x;");
    lab.library("root/usr/local/lib/libx.so.1", "x.c -nostdlib");
    lab.library("user.so", "x.c -nostdlib root/usr/local/lib/libx.so.1");
    let check = || lab.try_tool(format!("{} check --root root user.so", host::myldctl().display()));
    let folder = advice(&check(), "/etc/ld.so.conf lists (.*), and run ldconfig$");
    lab.write("root/etc/ld.so.conf", format!("{folder}\n/moved\n"));
    lab.tool("/sbin/ldconfig -r root");
    check().exits(0);
    lab.tool("mv root/usr/local/lib root/moved");
    lab.tool(format!("/sbin/{} -r root", advice(&check(), "or run (ldconfig) if it has moved")));
    check().exits(0);
}

#[test]
fn a_library_is_asked_for_in_another_way() {
    let lab = lab!();
    lab.program("host", HOST);
    rerun(&lab, "./host libnss_dns.so", "by its (versioned) name", |_| "./host libnss_dns.so.2".to_owned());
    lab.part("sub/liby.so", "");
    let elsewhere = |name: &str| format!("sh -c 'cd / && exec {{dir}}/host {name}'");
    rerun(&lab, &elsewhere("sub/liby.so"), "by the (full path)", |_| elsewhere("{dir}/sub/liby.so"));
    let with_option = |folders: &str| format!("LD_LIBRARY_PATH=sub {{loader}} --library-path {folders} ./host liby.so");
    rerun(&lab, &with_option("none"), "add (.*) to --library-path", with_option);
}

#[test]
fn a_cxx_plugin_is_linked_by_the_driver_that_is_named() {
    let lab = lab!();
    lab.program("host", HOST);
    lab.write("new.cc", "int *make() { return new int; }");
    lab.library("plugin.so", "new.cc");
    let relink = |driver: &str| drop(lab.tool(format!("{driver} -shared -fPIC new.cc -o plugin.so")));
    mend(&lab, "./host ./plugin.so", "link plugin.so with (.*) rather than gcc", relink);
}
