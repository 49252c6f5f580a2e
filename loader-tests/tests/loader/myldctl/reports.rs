//! myldctl's tree, why and check, and what all its reports share.

use loader_tests::processor::either;
use loader_tests::{Lab, Outcome, captures, elf, host, require};
use serde_json::{Value, json};

/// Runs a command line in which `myldctl` stands for the one under test.
fn ctl(lab: &Lab, line: &str) -> Outcome {
    lab.try_tool(format!("env {}", line.replace("myldctl ", &format!("{} ", host::myldctl().display()))))
}

fn parsed(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

/// `./app` needs libleft.so and libright.so, which both need libbase.so. libright.so and libbase.so define `who`.
fn build_diamond() -> Lab {
    let lab = Lab::new();
    lab.part("libbase.so", "");
    lab.part("libleft.so", "-DDEFINES=left -DCALLS=who libbase.so -Wl,--enable-new-dtags");
    lab.part("libright.so", "libbase.so -Wl,--enable-new-dtags");
    lab.program("app", "caller.c -DCALLS=left libleft.so libright.so -Wl,--disable-new-dtags");
    lab
}

#[test]
fn tree_shows_each_library_once_with_its_rule() {
    let lab = build_diamond();
    ctl(&lab, "myldctl tree ./app")
        .exits(0)
        .shows(r"^├── libleft.so => {dir}/libleft.so \[RPATH\]\n│   └── libbase.so => {dir}/libbase.so \[RUNPATH\]$")
        .shows(r"^├── libright.so .*\n│   └── already loaded: libbase.so$");
    lab.part("other/libbase.so", "");
    lab.part("libextra.so", "");
    ctl(&lab, "LD_LIBRARY_PATH=other LD_PRELOAD=./libextra.so myldctl tree ./app")
        .shows(r"libbase.so => other/libbase.so \[LD_LIBRARY_PATH\]")
        .shows(r"libextra.so \[preloaded");
}

#[test]
fn tree_resolves_the_files_that_glibc_lists() {
    let lab = build_diamond();
    for program in ["./app", "/bin/ls", "/bin/bash"] {
        let listed = captures(r"=> (\S+) \(", &lab.tool(format!("{} --list {program}", host::SYSTEM_LOADER)).stdout);
        let report = parsed(&ctl(&lab, &format!("myldctl tree --json {program}")));
        let libraries = report["objects"].as_array().unwrap().iter().skip(1).filter(|it| it["rule"] != "interpreter");
        let name = |path: &str| std::fs::canonicalize(lab.dir().join(path.replace("{dir}", "."))).ok();
        let listed = listed.iter().filter(|path| *path != "{loader}").map(|path| name(path));
        assert!(libraries.map(|it| name(it["path"].as_str().unwrap())).eq(listed));
    }
}

#[test]
fn tree_marks_and_explains_what_is_missing() {
    let lab = build_diamond();
    lab.tool("rm libbase.so");
    ctl(&lab, "myldctl tree ./app").exits(1).shows("└── libbase.so => not found$").shows("^  needed by {dir}/libleft");
    ctl(&lab, "myldctl tree --dot ./app").exits(1).shows(r#"n1 -> "missing libbase.so""#);
}

#[test]
fn odd_names_stay_text() {
    let lab = Lab::new();
    let name = "lib\"\\&\x1b[31m.so";
    lab.compile("libx.so", &format!("-shared -fPIC part.c -DLABEL=x '-Wl,-soname,{name}'"));
    lab.program("app", "caller.c libx.so");
    for command in ["tree ./app", "check ./app", "why ./app who"] {
        ctl(&lab, &format!("myldctl {command}")).lacks("\x1b").shows(r"\\x1b\[31m|undefined in");
    }
    assert_eq!(parsed(&ctl(&lab, "myldctl tree --json ./app"))["objects"][0]["needs"][0]["name"], name);
    assert!(ctl(&lab, "myldctl tree --dot ./app").stdout.contains(r#"label="lib\"\\&amp;\\x1b[31m.so\n"#));
}

#[test]
fn a_complaint_escapes_the_paths_in_it() {
    let lab = Lab::new();
    lab.write("script", "#!/bin/sh\n");
    for command in ["tree", "tree /bin/sh --root", "usage", "usage --from", "doctor --loader", "man"] {
        let start = format!("{} {command} ", host::myldctl().display());
        let outcome = lab.try_tool([start.as_bytes(), b"'script/a\n\x1b\xff'"].concat());
        outcome.exits(2).shows(r"\Amyldctl: .*script/a\\n\\x1b\\xff: .*\n\z");
    }
}

#[test]
fn a_command_is_the_one_that_a_shell_would_run() {
    let lab = build_diamond();
    lab.tool("install -D -m 644 app first/tool");
    lab.tool("install -D -m 755 app second/tool");
    ctl(&lab, "PATH={dir}/first:{dir}/second myldctl tree tool").shows(r"\A{dir}/second/tool$");
}

#[test]
fn warming_gives_the_whole_reason_for_an_odd_path() {
    let lab = Lab::new();
    lab.part("gone/libgone.so", "");
    lab.program("app", "caller.c gone/libgone.so");
    lab.tool(b"cp app 'a\n\xff'");
    let start = format!("env MYLD_CACHE_DIR={{dir}}/cache {} cache warm ", host::myldctl().display());
    let outcome = lab.try_tool([start.as_bytes(), b"'./a\n\xff'"].concat());
    outcome.exits(1).shows(r"\A./a\\n\\xff: not recorded: {dir}/a\\n\\xff: error .*libgone.so: cannot open.*\n\z");
}

#[test]
fn why_tells_who_needs_a_library_and_which_copies_it_hides() {
    let lab = build_diamond();
    lab.part("other/libbase.so", "");
    ctl(&lab, "LD_LIBRARY_PATH=none:other myldctl why ./app libbase")
        .exits(0)
        .shows("loaded through app → libleft.so → libbase.so$")
        .shows(r"libleft.so \(uses 0 symbols\)\n.*libright.so")
        .shows(r"none/libbase.so .*: not there\n.*other/libbase.so .*: taken\n.*{dir}/libbase.so .*: another copy");
    ctl(&lab, "myldctl why ./app libleft.so").shows(r"./app \(uses 1 symbol\)");
    ctl(&lab, "myldctl why ./app base").exits(1).shows("similar libraries: libbase.so");
}

#[test]
fn why_tells_which_definition_wins() {
    let lab = build_diamond();
    lab.run("./app").prints("left right");
    let definitions = &parsed(&ctl(&lab, "myldctl why --json ./app who"))["symbols"][0]["definitions"];
    assert_eq!(column(definitions, "path"), ["{dir}/libright.so", "{dir}/libbase.so"]);
    assert_eq!(definitions[0]["used_by"], json!(["{dir}/libleft.so"]));
    assert_eq!(definitions[0]["overrides"], json!(["{dir}/libbase.so"]));
    assert_eq!(definitions[1]["used_by"], json!([]));
}

#[test]
fn names_are_demangled_both_ways() {
    let lab = Lab::new();
    lab.library("libshape.so", "shape.cc");
    lab.program("app", "shape.cc -DUSER libshape.so");
    for name in ["shape::area", "'shape::area(int)'", "_ZN5shape4areaEi"] {
        ctl(&lab, &format!("myldctl why ./app {name}"))
            .shows(r"^shape::area\(int\).*\n  provided by {dir}/libshape.so");
    }
    lab.part("libshape.so", "");
    ctl(&lab, "myldctl check ./app").exits(1).shows(r"^    shape::area\(int\)$");
}

#[test]
fn check_lists_every_fault_at_once() {
    let lab = Lab::new();
    lab.write("1.map", "V_1 { versioned; };");
    lab.write("2.map", "V_2 { versioned; };");
    lab.part("gone/libgone.so", "-DDEFINES=gone");
    lab.part("libv.so", "-DDEFINES=versioned -Wl,--version-script=2.map");
    lab.part("libx.so", "-DCALLS=versioned libv.so");
    lab.part("liby.so", "-DDEFINES=y -DCALLS=absent");
    lab.program("app", "caller.c libx.so liby.so gone/libgone.so -Wl,--allow-shlib-undefined");
    lab.part("libv.so", "-DDEFINES=versioned -Wl,--version-script=1.map");
    let reports = parsed(ctl(&lab, "myldctl check --json ./app /bin/sh").exits(1));
    let faults = &reports[0]["faults"];
    assert_eq!(column(faults, "kind"), ["missing-library", "missing-version", "missing-symbols"]);
    assert_eq!([&faults[1], &faults[2]].map(|fault| column(&fault["symbols"], "name")), [["versioned"], ["absent"]]);
    assert_eq!([&reports[0]["ok"], &reports[1]["ok"]], [false, true]);
}

#[test]
fn check_refuses_an_entry_point_that_a_launch_would() {
    let lab = build_diamond();
    lab.edit("app", |file| elf::put(file, std::mem::offset_of!(elf::Header, e_entry), &[0xff; 4]));
    ctl(&lab, "myldctl check ./app").exits(1).shows("malformed entry point");
    lab.write("plugin.c", r#"const char loader[] __attribute__((section(".interp"))) = "/bin/true";"#);
    lab.compile("plugin.so", "plugin.c -shared -fPIC");
    ctl(&lab, "myldctl check ./plugin.so").exits(0);
}

#[test]
fn check_warns_without_failing_and_names_the_oldest_glibc() {
    let lab = Lab::new();
    lab.library("libpatched.so", "text_relocation.c -Wl,-z,notext");
    lab.part("libidle.so", "-DDEFINES=idle");
    lab.program("app", "caller.c libpatched.so libidle.so");
    ctl(&lab, "myldctl check ./app")
        .exits(0)
        .shows("^warning: {dir}/libpatched.so has text relocations")
        .shows("^warning: libidle.so is unused")
        .lacks("libpatched.so is unused")
        .shows("^./app: ok, 4 libraries; needs glibc 2.34 or later");
}

#[test]
fn check_can_allow_a_plugins_undefined_symbols() {
    let lab = Lab::new();
    lab.part("plugin.so", "-DCALLS=from_host");
    ctl(&lab, "myldctl check plugin.so").exits(1).shows("--allow-undefined");
    ctl(&lab, "myldctl check --allow-undefined plugin.so").exits(0).shows("^warning: .*\n    from_host$");
}

#[test]
fn check_looks_only_inside_a_root() {
    let lab = Lab::new();
    lab.part("root/opt/libx.so.1", "-Wl,-soname,libx.so");
    lab.compile("root/bin/app", "caller.c root/opt/libx.so.1 -Wl,-rpath,/opt");
    let faults = |line| column(&parsed(&ctl(&lab, line))[0]["faults"], "subject").join(" ");
    let missing = faults("myldctl check --json --root root /bin/app");
    assert!(missing.starts_with("{loader} libx.so libc.so.6"), "{missing}");

    lab.tool(format!("install -D -t root/lib64 {}", host::libc()));
    lab.tool(format!("install -D {0} root{0}", host::SYSTEM_LOADER));
    lab.tool("ln -s /opt/libx.so.1 root/opt/libx.so");
    lab.tool("cp root/bin/app outside");
    for file in ["/bin/app", "root/bin/app", "outside"] {
        ctl(&lab, &format!("myldctl check --root root {file}")).exits(0).shows("ok, 3 libraries");
    }
}

#[test]
fn bad_input_is_told_apart_from_a_fault() {
    let lab = Lab::new();
    lab.write("script", "#!/bin/sh\n");
    ctl(&lab, "myldctl check script nothing").exits(1).shows("a script for /bin/sh").shows("^nothing: 1 fault");
    ctl(&lab, "myldctl tree script").exits(2).complains("myldctl: script: file too short");
    ctl(&lab, "myldctl check --root nowhere script").exits(2).complains("myldctl: --root nowhere: No such file");
}

#[test]
fn no_report_runs_code_of_the_files() {
    let lab = Lab::new();
    lab.library("libloud.so", "loud.c");
    lab.program("app", "caller.c libloud.so");
    lab.try_tool("./app").exits(99);
    for command in ["tree ./app", "why ./app who", "check ./app libloud.so"] {
        ctl(&lab, &format!("myldctl {command}")).exits(0);
    }
}

#[test]
fn colour_is_for_a_terminal_that_wants_it() {
    let lab = build_diamond();
    require!(lab.try_tool("script -qec true /dev/null").status == 0, "script and a pseudo-terminal");
    ctl(&lab, "script -qec 'myldctl tree ./app' /dev/null").shows("\x1b\\[1m");
    ctl(&lab, "NO_COLOR=1 script -qec 'myldctl tree ./app' /dev/null").shows("libleft").lacks("\x1b");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let lab = build_diamond();
    lab.tool("mkfifo pipe");
    for command in ["tree ./app", "check --json ./app", "completions bash"] {
        let outcome = ctl(&lab, &format!("sh -c 'exec 3<>pipe 4>pipe 3<&-; myldctl {command} >&4'"));
        assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    }
}

#[test]
fn completions_and_manual_pages_cover_the_options() {
    let lab = Lab::new();
    ctl(&lab, "myldctl completions bash").exits(0).shows("--allow-undefined");
    ctl(&lab, "myldctl man pages").exits(0);
    let page = |name: &str| String::from_utf8(lab.read(&format!("pages/{name}.1"))).unwrap().replace(r"\-", "-");
    assert!(page("myldctl-check").contains("--root"));
    let help = lab.tool(format!("{} --help", host::loader().display())).stdout;
    for word in captures(r"^  (--[a-z0-9-]+|MYLD_[A-Z_]+)", &help) {
        assert_eq!(captures(&format!(r"^\.B[IR]? ({word})(?:[ =]|$)"), &page("myld")).len(), 1, "{word} in myld.1");
    }
}

#[test]
fn reports_read_a_root_of_the_other_processor() {
    let other = either("aarch64", "x86_64");
    let lab = Lab::new().with_compiler("clang");
    let loader = either("/lib/ld-linux-aarch64.so.1", "/lib64/ld-linux-x86-64.so.2");
    let library = format!("/lib/{other}-linux-gnu/libcount.so");
    lab.write("count.c", "__thread int count; int next(void) { return ++count; }");
    lab.write("main.c", "int next(void); void _start(void) { next(); }");
    lab.write("empty.c", "");
    let build = |output: &str, arguments: &str| {
        lab.compile(
            &format!("root{output}"),
            &format!("--target={other}-linux-gnu -fuse-ld=lld -nostdlib -fPIC {arguments}"),
        );
    };
    build(loader, "empty.c -shared");
    build(&library, "count.c -shared -Wl,-soname,libcount.so");
    build("/app", &format!("main.c root{library}"));

    let report = |command: &str| ctl(&lab, &format!("myldctl {command} --root root"));
    report("tree /app").exits(0).shows(&format!("libcount.so => {library}"));
    report("why /app next").exits(0).shows(&format!("provided by {library}"));
    report("info --fixups /app").exits(0).shows(&format!(r"next +\(R_{}_JUMP_SLOT\)", other.to_uppercase()));
    report("check /app").exits(0).shows("^/app: ok");
    build(&library, "empty.c -shared -Wl,-soname,libcount.so");
    report("check /app").exits(1).shows("next");
    ctl(&lab, "myldctl tree root/app").exits(2).shows("another");
}
