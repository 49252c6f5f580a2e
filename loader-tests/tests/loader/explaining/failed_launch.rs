//! What follows glibc's words when a load fails.

use std::mem::offset_of;

use loader_tests::elf::{Header, put};
use loader_tests::host::AS_NOBODY;
use loader_tests::{Lab, Outcome, captures, host, require};

const NOT_FOUND: &str = "cannot open shared object file: No such file or directory";

/// `./app` needs `lib/libx.so`, through its RUNPATH.
fn build_app(lab: Lab) -> Lab {
    lab.part("lib/libx.so", "");
    lab.compile("app", "caller.c lib/libx.so -Wl,--enable-new-dtags,-rpath,{dir}/lib,--dynamic-linker={interp}");
    lab
}

/// Expects a failed launch with all these patterns, and advice as its last line.
#[track_caller]
fn assert_explains(lab: &Lab, line: &str, patterns: &[&str]) {
    lab.run(line).myld_only().uncached().check(|it| explains(it, patterns));
}

#[track_caller]
fn explains<'a>(outcome: &'a Outcome, patterns: &[&str]) -> &'a Outcome {
    assert_ne!(outcome.status, 0);
    assert!(outcome.stderr.lines().last().unwrap().starts_with("  fix: "), "it does not end with what to do");
    patterns.iter().fold(outcome, |outcome, pattern| outcome.shows(pattern))
}

#[test]
fn a_missing_library_comes_with_its_chain_and_each_place_tried() {
    let lab = Lab::new();
    lab.part("gone/libleaf.so", "");
    lab.part("libmid.so", "-DDEFINES=mid gone/libleaf.so");
    lab.program("app", "caller.c -DCALLS=mid libmid.so -Wl,-rpath-link,gone");
    let first = format!(r"\A./app: error while loading shared libraries: libleaf.so: {NOT_FOUND}$");
    let chain = r"^  needed by {dir}/libmid.so\n    which is needed by ./app$";
    let places = r"LD_LIBRARY_PATH: not in /nowhere \(no such folder\)\n.*RUNPATH of {dir}/libmid.so: not in {dir}\n.*ld.so.cache.*\n.*system search path: not in /lib";
    assert_explains(&lab, "LD_LIBRARY_PATH=/nowhere ./app", &[&first, chain, places]);
}

#[test]
fn one_launch_reports_every_missing_library_and_advises_once() {
    let lab = Lab::new();
    ["gone/liba.so", "gone/libb.so"].iter().for_each(|name| lab.part(name, ""));
    lab.program("app", "caller.c gone/liba.so gone/libb.so");
    assert_explains(&lab, "./app", &["liba.so: cannot open", "libb.so: cannot open", "tried the same places"]);
    lab.run("./app").myld_only().uncached().check(|it| it.lacks("(?s)fix:.*fix:"));
    lab.write("liba.so", "");
    assert_explains(&lab, "./app", &[r"\A.*liba.so: file too short$", "libb.so: cannot open"]);
}

#[test]
fn a_runpath_that_is_not_inherited() {
    let lab = Lab::new();
    lab.part("own/libleaf.so", "");
    lab.compile("own/libmid.so", "-shared -fPIC part.c -DLABEL=mid -DDEFINES=mid -Wl,-soname,libmid.so own/libleaf.so");
    lab.program("app", "caller.c -DCALLS=mid own/libmid.so -Wl,--enable-new-dtags,-rpath,{dir}/own");
    let cause = "{dir}/own/libleaf.so is in the RUNPATH of ./app, but a RUNPATH is not inherited";
    assert_explains(&lab, "./app", &[cause, r"fix: link {dir}/own/libmid.so with -Wl,-rpath,'\$ORIGIN'"]);
}

#[test]
fn a_library_beside_the_program_or_in_another_version() {
    let lab = build_app(Lab::new());
    lab.tool("mv lib/libx.so libx.so");
    assert_explains(&lab, "./app", &["{dir}/libx.so exists, but its folder is in no search path"]);
    lab.tool("mv libx.so lib/libx.so.2");
    assert_explains(&lab, "./app", &["other versions are here: {dir}/lib/libx.so.2$"]);
}

#[test]
fn a_copy_that_hides_one_with_the_symbol() {
    let lab = build_app(Lab::new());
    lab.part("old/libx.so", "-DDEFINES=other");
    let lacks = r"{dir}/old/libx.so \(from LD_LIBRARY_PATH\) lacks it";
    let has = r"{dir}/lib/libx.so \(from RUNPATH of ./app\) has it";
    for binding in ["LD_BIND_NOW=1", "LD_BIND_NOW="] {
        let line = format!("{binding} LD_LIBRARY_PATH={{dir}}/old ./app");
        assert_explains(&lab, &line, &[lacks, has, "fix: take {dir}/old out of LD_LIBRARY_PATH"]);
    }
    let later_in_the_list = r"{dir}/lib/libx.so \(from LD_LIBRARY_PATH\) has it";
    assert_explains(&lab, "LD_LIBRARY_PATH={dir}/old:{dir}/lib ./app", &[later_in_the_list]);
}

#[test]
fn a_missing_version_with_and_without_a_better_copy() {
    let lab = Lab::new();
    lab.write("9.map", "X_1.9 { who; };");
    lab.write("10.map", "X_1.9 { }; X_1.10 { who; };");
    lab.part("old/libx.so", "-Wl,--version-script=9.map");
    lab.part("libx.so", "-Wl,--version-script=10.map");
    lab.program("app", "caller.c libx.so -Wl,--enable-new-dtags");
    assert_explains(&lab, "LD_LIBRARY_PATH=old ./app", &["wanted for who$", "{dir}/libx.so .* has it"]);
    lab.tool("mv old/libx.so libx.so");
    assert_explains(&lab, "./app", &["{dir}/libx.so .* goes up to X_1.9$"]);
}

#[test]
fn the_glibc_that_is_needed_and_the_one_present() {
    let lab = Lab::new();
    lab.write("future.map", "GLIBC_2.999 { who; };");
    lab.part("future/libm.so.6", "-Wl,--version-script=future.map");
    lab.program("app", "caller.c future/libm.so.6");
    let present = lab.tool("getconf GNU_LIBC_VERSION").said();
    assert_explains(&lab, "./app", &[&format!("./app needs glibc 2.999, and this is {present}")]);
}

#[test]
fn another_architecture_or_class() {
    loader_tests::require_x86_64!();
    let lab = build_app(Lab::new());
    lab.edit("lib/libx.so", |file| put(file, offset_of!(Header, e_machine), &libc::EM_AARCH64.to_le_bytes()));
    assert_explains(&lab, "./app", &["{dir}/lib/libx.so is built for another architecture: AArch64, not x86-64"]);
    lab.edit("lib/libx.so", |file| {
        put(file, offset_of!(Header, e_machine), &libc::EM_386.to_le_bytes());
        file[libc::EI_CLASS] = libc::ELFCLASS32;
    });
    assert_explains(&lab, "./app", &["wrong ELF class: ELFCLASS32$", "32-bit x86, not x86-64"]);
}

#[test]
fn files_that_are_not_libraries_are_named_for_what_they_are() {
    let lab = build_app(Lab::new());
    for (content, what) in [
        ("", "an empty file"),
        ("/* GNU ld script */\nGROUP ( libreal.so.1 )\n", "(?s)a linker script.*fix: load libreal.so.1"),
        ("version https://git-lfs.github.com/spec/v1\nsize 1\n", "(?s)a Git LFS pointer.*git lfs pull"),
        ("!<arch>\n", "a static archive"),
        ("libx.so.1", "a flattened symbolic link"),
        ("<html>Not found</html>", "a text file$"),
    ] {
        lab.write("lib/libx.so", content);
        assert_explains(&lab, "./app", &["found through RUNPATH of ./app", what]);
    }
    lab.tool("ln -sf libx.so.7 lib/libx.so");
    assert_explains(&lab, "./app", &["{dir}/lib/libx.so is a symbolic link to libx.so.7, which cannot be followed"]);
    lab.tool("sh -c 'rm lib/libx.so && mkdir lib/libx.so'");
    assert_explains(&lab, "./app", &["it is a folder"]);
}

#[test]
fn a_broken_copy_that_hides_a_sound_one() {
    let lab = build_app(Lab::new());
    lab.write("bad/libx.so", "");
    assert_explains(&lab, "LD_LIBRARY_PATH=bad ./app", &["it hides {dir}/lib/libx.so", "fix: remove bad/libx.so"]);
}

#[test]
fn a_library_that_the_user_cannot_read() {
    require!(host::is_root(), "root");
    let lab = build_app(Lab::public());
    lab.tool("sh -c 'chmod -R a+rX . && chmod 600 lib/libx.so'");
    let cause = r"libx.so is not readable by you \(mode 0600, owner 0\)";
    lab.run("./app").through(AS_NOBODY).myld_only().uncached().check(|it| explains(it, &[cause]));
}

#[test]
fn a_noexec_mount() {
    loader_tests::require_own_kernel!();
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = build_app(Lab::new());
    let line = "sh -c 'mount -o remount,bind,noexec lib && exec ./app'";
    let launch = lab.command(line).mount("{dir}/lib", "{dir}/lib");
    launch.myld_only().uncached().check(|it| explains(it, &["failed to map segment", "mounted noexec"]));
}

#[test]
fn with_raised_privileges_no_file_is_described() {
    require!(host::is_root(), "root");
    let lab = build_app(Lab::public());
    lab.tool("cp /usr/bin/id id");
    lab.tool("sh -c 'chmod -R a+rX . && chown 65533 app id lib && chmod 4755 app id && chmod 700 lib'");
    require!(lab.try_tool(format!("{AS_NOBODY} ./id -u")).said() == "65533", "set-user-ID programs");
    lab.tool("sh -c 'mv lib/libx.so lib/libx.so.private && ln -s private lib/libx.so'");
    let launch = lab.command("./app").through(AS_NOBODY).myld_only().uncached();
    launch.check(|it| explains(it, &[NOT_FOUND, "raised privileges"]).lacks("private|{dir}"));
}

#[test]
fn the_program_itself_is_no_program() {
    let lab = build_app(Lab::new());
    lab.write("script", "#!/bin/sh\r\ntrue\r\n");
    lab.edit("app", |file| file[libc::EI_CLASS] = libc::ELFCLASS32);
    for (file, what) in [("./script", "it is the interpreter of ./script$"), ("./lib", "a folder"), ("./app", "32-bit")]
    {
        lab.command(format!("{{loader}} {file}")).myld_only().uncached().check(|it| explains(it, &[what]));
    }
}

#[test]
fn a_suggested_command_can_be_pasted() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = build_app(Lab::new());
    lab.tool("rm lib/libx.so");
    for name in ["a folder", "it's", "$HOME", "line\nbreak"] {
        lab.part("libx.so", "");
        let folder = format!("'./{}'", name.replace('\'', r"'\''"));
        lab.write("move", format!("mkdir {folder} && mv libx.so {folder}"));
        lab.write("enter", format!("cd {folder} && exec ../app"));
        lab.tool("sh move");
        lab.command("sh enter").myld_only().uncached().check(|it| {
            let word = captures("-Wl,-rpath,(.*), or add", &it.stderr).concat();
            lab.write("pasted", format!("ls {}", word.replace("{dir}", ".")));
            it
        });
        assert_eq!(lab.tool("bash pasted").said(), "libx.so");
    }
}

#[test]
fn a_name_is_looked_up_in_path_and_a_script_gets_its_interpreter() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    lab.compile("bin/show", "arguments.c");
    lab.write("plain/show", "not executable");
    lab.write("direct", "#! {dir}/bin/show  -a b \n".replace("{dir}", lab.dir().to_str().unwrap()));
    lab.write("bin/tool", "#!/usr/bin/env show\n");
    lab.write("split", "#!/usr/bin/env -S show -a b\n");
    lab.write("nested", "#!./split\n");
    lab.write("folders/show/file", "");
    lab.write("loop", "#!./loop\n");
    lab.tool("chmod -x plain/show");
    let launch = |words: &str| lab.command(format!("PATH=plain:bin {{loader}} {words}")).myld_only();
    for (words, expected) in [
        ("show x", "myld <show><x>"),
        ("--argv0 other --library-path lib -- show --list", "myld <other><--list>"),
        ("--library-path plain show x", "myld <show><x>"),
        ("--library-path folders show x", "myld <show><x>"),
        ("./direct x", "myld <{dir}/bin/show><-a b><./direct><x>"),
        ("tool x", "myld <show><bin/tool><x>"),
        ("./nested x", "myld <show><-a><b><./split><./nested><x>"),
    ] {
        launch(words).uncached().check(|it| it.exits(0).shows(&format!("^{expected}$")));
    }
    launch("./loop").uncached().check(|it| it.exits(127).shows("loop: cannot open shared object file"));
    launch("absent").uncached().check(|it| explains(it, &[NOT_FOUND, "not in PATH either"]));
    launch("--verify ./direct").uncached().check(|it| it.exits(1));
}

#[test]
fn dlerror_tells_of_a_symbol_outside_the_scope() {
    let lab = Lab::new();
    lab.part("libhost.so", "");
    lab.part("libplugin.so", "-DDEFINES=plugin -DCALLS=who");
    lab.driver("");
    let told = r"undefined symbol: who\n  {dir}/libhost.so has it, but was opened without RTLD_GLOBAL";
    lab.run("MYLD_EXPLAIN=1 ./driver open:libhost.so open:libplugin.so").myld_only().check(|it| it.shows(told));
}

#[test]
fn an_explanation_adds_no_search_to_ld_debug() {
    let lab = build_app(Lab::new());
    lab.tool("rm lib/libx.so");
    let searches = |it: &Outcome| it.stderr.matches("find library=libx.so").count();
    assert!(lab.run("LD_DEBUG=libs ./app").uncached().agrees(searches).iter().all(|&count| count == 1));
}

#[test]
fn control_characters_in_an_explanation_are_escaped() {
    let lab = build_app(Lab::new());
    lab.tool("ln -sf '\x1b[2J' lib/libx.so");
    lab.run("./app").myld_only().uncached().check(|it| it.shows(r"link to \\x1b\[2J").lacks("\x1b"));
}

#[test]
fn an_explanation_makes_only_the_system_calls_of_glibcs_loader() {
    loader_tests::require_own_kernel!();
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    lab.part("gone/libleaf.so.1", "");
    lab.part("libleaf.so.3", "");
    lab.part("libmid.so", "gone/libleaf.so.1");
    lab.part("libneedy.so", "-DCALLS=absent");
    lab.part("libcore.so", "-DDEFINES=_Z5scalel");
    lab.part("deep/libnear.so", "-DCALLS=_Z5scalei libcore.so -Wl,-rpath,$ORIGIN/..");
    lab.part("noexec/libx.so", "");
    lab.tool("ln -s nowhere dangling.so");
    lab.program("app", "confined.c");
    let files = "./libmid.so ./dangling.so ./libneedy.so ./deep/libnear.so ./noexec/libx.so";
    let launch = lab.command(format!(
        "sh -c 'mount -o remount,bind,noexec noexec && MYLD_TRACE= MYLD_EXPLAIN=1 exec ./app {files}'"
    ));
    launch.mount("{dir}/noexec", "{dir}/noexec").myld_only().uncached().check(|it| {
        it.exits(0)
            .shows("other versions are here: .*libleaf.so.3$")
            .shows("link to nowhere")
            .shows("mounted noexec")
            .shows("{dir}/libcore.so .* with other parameters")
    });
}
