//! Prebuilt closures: where they work, and that they are never wrong.

use loader_tests::{Lab, Outcome, host, require};
use serde_json::{Value, json};

use super::{Watched, events, watch, with_app};

/// Beside the test's files, so that building changes no folder that a search looks in.
pub const PREBUILT: &str = "MYLD_PREBUILT={dir}/../prebuilt";
const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";
const OLDER_PROCESSOR: &str = "GLIBC_TUNABLES=glibc.cpu.hwcaps=-SSE4_2";

/// `myldctl cache ACTION ARGUMENTS`, for the loader under test.
pub fn control(action: &str, arguments: &str) -> String {
    format!("'{}' cache {action} --loader '{}' {arguments}", host::myldctl().display(), host::loader().display())
}

#[track_caller]
fn build(lab: &Lab, variables: &str, arguments: &str) -> Outcome {
    lab.tool(format!("env {variables} {}", control("build", &format!("--into ../prebuilt {arguments}"))))
}

/// With no cache of the user's.
pub fn launch<'a>(lab: &'a Lab, line: &str) -> Watched<'a> {
    Watched { mode: "prebuilt", ..watch(lab, line).by_default(PREBUILT) }
}

/// The state and the reason of the one closure.
fn listed(lab: &Lab, action: &str) -> Value {
    let report = lab.try_tool(format!("env {PREBUILT} {}", control(action, "--json")));
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    let is_ours = |launch: &&Value| !launch["program"].as_str().is_some_and(|path| path.starts_with("/usr"));
    let launch = report["launches"].as_array().unwrap().iter().find(is_ours).unwrap();
    json!([launch["mode"], launch["state"], launch["reason"]])
}

/// Both ways of starting `./app` refuse its closure, `cache list` agrees, and a new closure is a hit.
#[track_caller]
fn assert_refused(lab: &Lab, reason: &str, expected: &str) {
    for line in ["./app", "{loader} ./app"] {
        launch(lab, line).goes_without(&format!("prebuilt rejected: .*{reason}"), expected);
    }
    assert_eq!(listed(lab, "list")[1], "stale");
    build(lab, "", "./app");
    launch(lab, "./app").hits(expected);
}

/// Runs a shell command that changes `file`, and then hides that as an image builder's clamped times would.
#[track_caller]
fn change_in_secret(lab: &Lab, file: &str, command: &str) {
    let identity = || lab.tool(format!("stat -c '%s %y' {file}")).stdout;
    let before = identity();
    lab.tool(format!("sh -c 'touch -r {file} ../time && {command} && touch -r ../time {file}'"));
    assert_eq!(identity(), before);
}

#[test]
fn building_runs_no_code_and_every_way_to_start_is_a_hit() {
    let lab = lab!();
    lab.library("libx.so", "loud_resolver.c");
    lab.program("app", "caller.c libx.so -Wl,-z,now");
    lab.tool("sh -c 'mkdir bin && ln -s ../app bin/link'");
    assert_eq!(build(&lab, "MYLD_CACHE=off", "bin/link").said(), "bin/link: prebuilt closure is ready");
    assert!(!lab.dir().join("resolved").exists());
    for line in ["./app", "{loader} ./app", "bin/link", "{loader} bin/link", "MALLOC_ARENA_MAX=1 ./app"] {
        launch(&lab, line).hits("who");
    }
    assert!(lab.dir().join("resolved").exists());
    assert_eq!(listed(&lab, "verify"), json!(["prebuilt", "valid", null]));
    assert!(events(&launch(&lab, "MYLD_CACHE=off ./app").prints("who")).is_empty());
    launch(&lab, "LD_LIBRARY_PATH=/other ./app").goes_without("skipped", "who");
}

#[test]
fn a_hit_writes_nothing_and_has_new_addresses() {
    require!(host::randomizes_addresses(), "address randomization");
    let lab = lab!();
    lab.tool("mkdir run");
    build(&lab, "", "/bin/cat");
    let base_of_libc = || {
        let outcome =
            launch(&lab, "MYLD_CACHE=closure XDG_RUNTIME_DIR={dir}/run {loader} /bin/cat /proc/self/maps").launch();
        outcome.shows("prebuilt hit").stdout.lines().find(|line| line.contains("/libc.so")).unwrap().to_owned()
    };
    assert_ne!(base_of_libc(), base_of_libc());
    assert_eq!(lab.tool("find run").said(), "run");
}

#[test]
fn a_closure_outlasts_a_reboot_and_an_archive_and_serves_every_user_from_the_systems_folder() {
    require!(host::is_root() && host::can_unshare_mounts(), "root and mount namespaces");
    let lab = lab!(Lab::public());
    lab.part("image/libx.so", "");
    lab.program("image/app", "caller.c image/libx.so");
    lab.write("masked", "#!/bin/sh\numask 077\nexec \"$@\"");
    lab.tool(format!("./masked {}", control("build", "--into cache/myld image/app")));
    // The archive keeps whole seconds alone.
    lab.tool("sh -c 'tar cf layer --format=ustar image cache && mv image old && rm -r cache && tar xpf layer'");
    lab.write("boot_id", "00000000-0000-4000-8000-000000000000\n");
    let app = Watched { mode: "prebuilt", ..watch(&lab, "image/app").by_default("") };
    let app = app.mount("cache", "/var/cache").mount("boot_id", "/proc/sys/kernel/random/boot_id");
    app.hits("image/x");
    app.clone().through(NOBODY).hits("image/x");
    let unmapped = "setpriv --reuid=1000 --regid=1000 --clear-groups unshare --user --map-current-user";
    if lab.try_tool(format!("{unmapped} true")).status == 0 {
        app.through(unmapped).hits("image/x");
    }
}

#[test]
fn the_folder_and_its_files_must_be_roots_or_the_users_alone() {
    require!(host::is_root(), "root");
    let lab = with_app(lab!(Lab::public()));
    build(&lab, "", "./app");
    let (app, nobodys) = (launch(&lab, "./app"), launch(&lab, "./app").through(NOBODY));
    for path in ["../prebuilt", "../prebuilt/*"] {
        lab.tool(format!("sh -c 'chmod g+w {path}'"));
        app.goes_without("another user", "x");
        lab.tool(format!("sh -c 'chmod g-w {path} && chown 1234 {path}'"));
        app.goes_without("another user", "x");
        nobodys.goes_without("another user", "x");
        lab.tool(format!("sh -c 'chown 65534 {path}'"));
        nobodys.hits("x");
        lab.tool(format!("sh -c 'chown 0 {path}'"));
        app.hits("x");
    }
    lab.tool("chmod o+w ../prebuilt");
    lab.try_tool(control("build", "--into ../prebuilt ./app")).exits(2).shows("launches would not use");
}

#[test]
fn a_privileged_program_reads_none() {
    require!(host::is_root() && host::can_trace(), "root and ptrace");
    let lab = lab!();
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so -Wl,-rpath,{dir}");
    lab.tool("sh -c 'chgrp 65534 app && chmod g+s app'");
    build(&lab, "", "./app");
    let traced = launch(&lab, "./app").through("strace -o calls -e trace=openat,newfstatat").launch();
    require!(traced.stderr.is_empty(), "a folder where set-group-ID programs work");
    lab.tool("cat calls").shows("libx.so").lacks(r"\.\./prebuilt|/var/cache/myld");
}

#[test]
fn a_library_or_program_rebuilt_with_the_same_size_and_time() {
    let lab = lab!();
    for id in ["sha1", "none", "0x1234"] {
        // The same names at other addresses, which only the symbol table shows.
        lab.library("libx.so", &format!("two_functions.c -Wl,--build-id={id}"));
        lab.library("new/libx.so", &format!("two_functions.c -DSWAPPED -Wl,--build-id={id}"));
        lab.program("app", &format!("caller.c libx.so -Wl,-z,now,--build-id={id}"));
        lab.program("new/app", &format!("caller.c -DCALLS=why libx.so -Wl,-z,now,--build-id={id}"));
        build(&lab, "", "./app");
        launch(&lab, "./app").hits("who");
        change_in_secret(&lab, "libx.so", "cat new/libx.so >libx.so");
        assert_refused(&lab, "libx.so has changed", "who");
        change_in_secret(&lab, "app", "cat new/app >app");
        assert_refused(&lab, "app has changed", "why");
    }
}

#[test]
fn patchelf_edits_in_place_and_keeps_the_build_id() {
    let lab = lab!();
    lab.part("one/liby.so", "-DDEFINES=inner");
    lab.part("two/liby.so", "-DDEFINES=inner");
    lab.compile(
        "libx.so",
        "-fPIC -shared part.c -DLABEL=x -DCALLS=inner one/liby.so -Wl,--build-id,-rpath,$ORIGIN/one",
    );
    lab.program("app", "caller.c -L. -lx");
    build(&lab, "", "./app");
    launch(&lab, "./app").hits("x one/y");
    change_in_secret(&lab, "libx.so", "patchelf --set-rpath \\$ORIGIN/two libx.so");
    assert_refused(&lab, "libx.so has changed", "x two/y");
    change_in_secret(&lab, "libx.so", "patchelf --clear-symbol-version dprintf libx.so");
    assert_refused(&lab, "libx.so has changed", "x two/y");
}

#[test]
fn a_symbol_renamed_in_place_before_the_closure_is_copied() {
    let lab = lab!();
    lab.part("libx.so", "-DDEFINES=inflate -Wl,--build-id");
    lab.part("liby.so", "-DDEFINES=inflate");
    lab.program("app", "caller.c -DCALLS=inflate libx.so liby.so -Wl,-z,now");
    build(&lab, "", "./app");
    launch(&lab, "./app").hits("x");
    change_in_secret(&lab, "libx.so", "sed -i s/inflate/Xnflate/g libx.so");
    lab.tool("sh -c 'cp -a ../prebuilt ../copy && rm -r ../prebuilt && mv ../copy ../prebuilt'");
    assert_refused(&lab, "libx.so has changed", "y");
}

#[test]
fn large_copies_are_compared_once_and_again_when_they_change() {
    require!(super::is_unfiltered() && host::can_trace(), "no seccomp filter, and ptrace");
    let lab = lab!();
    lab.write("large.c", "static char byte; void *const pointers[50000] = {[0 ... 49999] = &byte};");
    lab.library("libx.so", "part.c large.c -DLABEL=x -DDEFINES=inflate");
    lab.part("liby.so", "-DDEFINES=inflate");
    lab.program("app", "caller.c -DCALLS=inflate libx.so liby.so -Wl,-z,now");
    build(&lab, "", "./app");
    lab.tool("sh -c 'cp libx.so copy && mv copy libx.so && mkdir ../run'");
    let app = launch(&lab, "XDG_RUNTIME_DIR={dir}/../run ./app");
    let compares = || {
        app.clone().through("strace -y -o ../calls -e trace=mmap").hits("x");
        let mappings = loader_tests::captures(r"(mmap.*libx\.so>, 0\))", &lab.tool("cat ../calls").stdout);
        mappings.len() > 1
    };
    // A launch that meets the disk notes nothing, and in a container a new file's stamp is no proof yet.
    assert!(compares());
    let is_on_disk = lab.tool("stat -f -c %T .").said().starts_with("ext");
    assert!(!is_on_disk || (0..5).any(|_| !compares()));
    change_in_secret(&lab, "libx.so", "sed s/inflate/Xnflate/g libx.so >copy && cat copy >libx.so");
    app.prints("y").shows("prebuilt rejected: .*libx.so has changed");
}

#[test]
fn a_package_upgrade() {
    let lab = with_app(lab!());
    lab.part("libcore.so", "");
    lab.part("new/libx.so", "-DDEFINES=unrelated libcore.so");
    build(&lab, "", "./app");
    lab.tool("sh -c 'mv new/libx.so libx.so.2 && ln -sf libx.so.2 libx.so'");
    assert_refused(&lab, "libx.so has changed", "core");
    lab.tool("touch -d 2001-01-01 libcore.so");
    launch(&lab, "./app").hits("core");
}

#[test]
fn a_new_file_earlier_on_the_path() {
    let lab = lab!();
    lab.part("second/libx.so", "");
    lab.part("new/libx.so", "");
    lab.program("app", "caller.c second/libx.so -Wl,-rpath,{dir}/first:{dir}/second");
    lab.tool("mkdir first");
    build(&lab, "", "./app");
    lab.write("first/unrelated", "");
    launch(&lab, "./app").hits("second/x");
    lab.tool("cp new/libx.so first");
    lab.edit("first/libx.so", |file| file[libc::EI_CLASS] = libc::ELFCLASS32);
    assert_refused(&lab, "first/libx.so has changed", "second/x");
    change_in_secret(&lab, "first/libx.so", "cat new/libx.so >first/libx.so");
    assert_refused(&lab, "first/libx.so has changed", "new/x");
}

#[test]
fn two_files_that_become_one_and_two_again() {
    let lab = lab!();
    lab.compile("libx.so", "-fPIC -shared part.c -DLABEL=x -DNOISY");
    lab.tool("cp -p libx.so liby.so");
    lab.program("app", "caller.c -L. -lx -ly");
    build(&lab, "", "./app");
    launch(&lab, "./app").hits("+x +x x -x -x");
    lab.tool("ln -f libx.so liby.so");
    assert_refused(&lab, "has changed", "+x x -x");
    lab.tool("sh -c 'rm liby.so && cp -p libx.so liby.so'");
    assert_refused(&lab, "liby.so has changed", "+x +x x -x -x");
}

#[test]
fn another_hwcaps_level_matters_only_where_it_finds_another_file() {
    require!(host::cpu_has("sse4_2"), "an x86-64-v2 processor");
    let lab = with_app(lab!());
    lab.part("new/libx.so", "");
    let older = launch(&lab, &format!("{OLDER_PROCESSOR} ./app"));
    build(&lab, "", "./app");
    older.hits("x");
    lab.tool("sh -c 'mkdir glibc-hwcaps && mv new glibc-hwcaps/x86-64-v2'");
    // The older processor never looks there.
    build(&lab, OLDER_PROCESSOR, "./app");
    older.hits("x");
    assert_refused(&lab, "hwcaps", "new/x");
    older.goes_without("prebuilt rejected: .*hwcaps", "x");
}

#[test]
fn a_library_that_needs_a_newer_processor_is_still_refused() {
    let lab = lab!();
    loader_tests::require_x86_64!();
    lab.part("libx.so", "-Wl,-z,x86-64-v2");
    lab.program("app", "caller.c libx.so");
    require!(lab.try_tool("sh -c 'command -v qemu-x86_64-static'").status == 0, "qemu-user-static");
    lab.tool("mkdir -m 755 ../prebuilt");
    launch(&lab, "qemu-x86_64-static -cpu max {loader} --prebuild ../prebuilt ./app").launch().exits(0);
    launch(&lab, "qemu-x86_64-static -cpu Nehalem {loader} ./app").launch().shows("prebuilt hit").shows("^x$");
    let older = launch(&lab, "qemu-x86_64-static -cpu qemu64 {loader} ./app").launch();
    older.exits(127).shows("prebuilt rejected: .*hwcaps").shows("ISA level is lower than required");
}

#[test]
fn ldconfig_matters_only_where_it_changes_an_answer() {
    loader_tests::require_own_kernel!();
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = lab!();
    ["one/libx.so", "two/libx.so", "two/libz.so", "libfirst.so"].iter().for_each(|name| lab.part(name, ""));
    lab.program("app", "caller.c one/libx.so");
    let ldconfig = |folders: &[&str]| {
        let paths: Vec<_> = folders.iter().map(|folder| lab.dir().join(folder).display().to_string()).collect();
        lab.write("etc/ld.so.conf", paths.join("\n"));
        lab.tool("ldconfig -X -i -f etc/ld.so.conf -C etc/ld.so.cache");
    };
    let app = launch(&lab, "./app").mount("etc", "/etc");
    let build = || lab.command("{loader} --prebuild ../prebuilt ./app").mount("etc", "/etc").once().exits(0).status;
    lab.tool("mkdir -m 755 ../prebuilt");
    ldconfig(&["one"]);
    build();
    ldconfig(&["one", "two"]);
    app.hits("one/x");
    ldconfig(&["two", "one"]);
    app.goes_without("/etc/ld.so.cache has changed", "two/x");
    build();
    lab.write("etc/ld.so.preload", lab.dir().join("libfirst.so").as_os_str().as_encoded_bytes());
    app.goes_without("/etc/ld.so.preload has changed", "first");
    build();
    app.hits("first");
    lab.edit("etc/ld.so.preload", |list| list[0] = b'#');
    app.goes_without("/etc/ld.so.preload has changed", "two/x");
}

#[test]
fn a_relocatable_closure_moves_with_its_folder() {
    let lab = lab!();
    lab.library("here/lib/libx.so", "part.c -DLABEL=x");
    lab.part("here/bin/libfirst.so", "-DDEFINES=unrelated -DNOISY");
    lab.part("new/libx.so", "");
    lab.program("here/bin/app", "caller.c here/bin/libfirst.so here/lib/libx.so");
    let settings = |at: &str| format!("LD_LIBRARY_PATH={{dir}}/{at}/more:{{dir}}/{at}/lib MYLD_PREBUILT={at}/prebuilt");
    let build = format!("env {} {}", settings("here"), control("build", "--relocatable --into here/prebuilt"));
    lab.tool(format!("{build} here/bin/app"));
    lab.tool("cp -a here there");
    let said = "+here/bin/first x -here/bin/first";
    for (at, loader) in [("here", ""), ("there", ""), ("there", "{loader}")] {
        launch(&lab, &format!("{} {loader} {at}/bin/app", settings(at))).hits(said);
    }
    lab.tool("mv new there/more");
    let shadowed = said.replace(" x ", " new/x ");
    launch(&lab, &format!("{} there/bin/app", settings("there"))).goes_without("there/more has changed", &shadowed);

    lab.program("here/bin/fixed", "caller.c here/lib/libx.so -Wl,-rpath,{dir}/here/lib");
    lab.try_tool(format!("{build} here/bin/fixed /bin/true"))
        .exits(1)
        .shows("^here/bin/fixed: not recorded: .*absolute path")
        .shows("^/bin/true: not recorded: .*not below");
}

#[test]
fn damage_is_found_and_the_users_own_cache_takes_over() {
    let lab = with_app(lab!());
    build(&lab, "", "./app");
    let file = lab.tool("sh -c 'echo ../prebuilt/*'").said();
    lab.edit(&file, |bytes| *bytes.last_mut().unwrap() ^= 1);
    assert_eq!(listed(&lab, "verify")[1], "damaged");
    watch(&lab, &format!("{PREBUILT} ./app")).in_mode("closure").rejects("damaged", "x");
    lab.tool(format!("'{}' cache clear --prebuilt ../prebuilt", host::myldctl().display())).shows("removed 1 file");
}

#[test]
fn all_takes_the_programs_that_gain() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = lab!();
    ["bin/liba.so", "bin/libb.so", "bin/libc1.so"].iter().for_each(|name| lab.part(name, ""));
    lab.program("bin/large", "caller.c bin/liba.so bin/libb.so bin/libc1.so");
    lab.program("bin/small", "caller.c bin/liba.so");
    lab.tool("sh -c 'mkdir empty && ln -s large bin/link && cp bin/large bin/setuid && chmod u+s bin/setuid'");
    // Hiding the system's own programs keeps the test short.
    let hide = "for it in /usr/local /usr/sbin /sbin /bin /usr/bin; do [ -L $it ] || mount --bind empty $it; done";
    let all = control("build", "--all --into ../prebuilt");
    lab.write("hidden", format!("#!/bin/sh\n{hide}\nPATH=$PWD/bin exec {all}"));
    lab.command("./hidden").mount("empty", "empty").once().exits(0).shows("^built 1 closure in ");
    launch(&lab, "bin/link").hits("bin/a");
}

#[test]
fn a_library_that_appears_in_a_folder_which_lacked_many() {
    let lab = lab!();
    lab.part("last/libx.so", "");
    lab.part("new/libx.so", "");
    lab.compile("filler.so", "-shared -fPIC part.c -DLABEL=filler -DDEFINES=unused");
    let fillers: Vec<_> = (0..12).map(|number| format!("-lfiller{number}")).collect();
    (0..12).for_each(|number| lab.write(&format!("last/libfiller{number}.so"), lab.read("filler.so")));
    lab.program("app", &format!("caller.c -Llast -Wl,--no-as-needed,-rpath,{{dir}}/last -lx {}", fillers.join(" ")));
    build(&lab, "", "./app");
    launch(&lab, "./app").hits("last/x");
    lab.tool("mv new/libx.so .");
    assert_refused(&lab, "libx.so has changed", "new/x");
}
