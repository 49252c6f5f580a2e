//! Scripts, helper programs, and programs that read their own files.

use loader_tests::{Lab, host, require};

use super::{bundle, try_bundle};

fn script(lab: &Lab, name: &str, text: &str) {
    lab.write(name, text);
    lab.tool(format!("chmod +x {name}"));
}

/// `source/bin/one` and `source/libexec/two` end in "payload".
fn lab_with_payloads() -> Lab {
    let lab = Lab::new();
    lab.program("built", "helpers.c");
    for name in ["source/bin/one", "source/libexec/two"] {
        lab.write(name, [&lab.read("built")[..], b"payload"].concat());
        lab.tool(format!("chmod +x {name}"));
    }
    lab
}

#[test]
fn a_program_reads_its_own_bytes() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = lab_with_payloads();
    bundle(&lab, "--include source/libexec source/bin/one cp");
    lab.tool("ln -s 'a b:c/bin/one' link");
    assert_eq!(lab.tool("./link own").said(), "payload payload payload one");
    assert_eq!(lab.tool("'a b:c/libexec/two' own").said(), "payload payload payload two");
    for path in ["{dir}/source/bin/one", "source/libexec/two"] {
        assert_eq!(lab.tool(format!("./link tail {path}")).said(), "payload");
    }
    lab.tool("sh -c '\"a b:c/bin/cp\" -r \"a b:c\" copy && diff -r \"a b:c\" copy'");
}

#[test]
fn a_library_that_pyinstaller_has_unpacked_is_loaded() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = lab_with_payloads();
    bundle(&lab, "source/bin/one");
    let load = |path| {
        lab.part(path, "");
        lab.tool(format!("'a b:c/bin/one' load {{dir}}/{path}")).said()
    };
    assert_eq!([load("_MEI123abc/libp.so"), load("other/libp.so")], ["loaded", "absent"]);
}

#[test]
fn a_helper_is_found_by_its_old_path_and_by_its_name() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = lab_with_payloads();
    bundle(&lab, "source/bin/one source/libexec/two sh");
    let start = |variables, words| lab.tool(format!("env {variables} 'a b:c/bin/one' start {words}")).said();
    assert_eq!(start("", "{dir}/source/libexec/two exe"), "two");
    for variables in ["PATH={dir}/source/libexec", "PATH=/nowhere:/usr/bin:.", "-u PATH"] {
        assert_eq!([start(variables, "two exe"), start(variables, "sh -c 'two exe'")], ["two", "two"]);
    }
    assert_eq!([start("", "three"), start("", "/nowhere/two")], ["absent", "absent"]);

    // The bundle's shell comes before the system's, but the user's own helper before the bundle's.
    assert_eq!(start("", "/bin/sh -c 'readlink /proc/$$/exe; :'"), "{dir}/a b:c/bin/sh");
    script(&lab, "own/two", "#!/bin/sh\necho own\n");
    assert_eq!(start("PATH={dir}/own:/bin", "two"), "own");
}

#[test]
fn a_script_runs_on_the_bundles_interpreter() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    lab.tool("install -D /bin/sh source/sh/shell");
    let body = "read -r word <\"${0%/*}/../share/word\"; echo \"$0 $word $# $1\"; test $# = 1 || exec \"$0\" again";
    let shell = lab.dir().join("source/sh/shell").display().to_string();
    script(&lab, "source/bin/tool", &format!("#!{shell} -e\n{body}\n"));
    script(&lab, "source/bin/by-env", "#!/usr/bin/env -S sh -u\necho $- \"${0##*/}\"; tool x; \"$1\"\n");
    script(&lab, "source/share/included", &format!("#!{shell}\necho $0\n"));
    lab.write("source/share/word", "shared\n");
    bundle(&lab, "--include source/share source/bin/tool source/bin/by-env").shows("^made: 4 programs");
    let tool = "a b:c/bin/tool";
    assert_eq!(
        lab.tool(format!("'{tool}' 'one two' 3")).said(),
        format!("{tool} shared 2 one two {tool} shared 1 again")
    );
    lab.tool("ln -s 'a b:c/bin/by-env' alias");
    let outcome = lab.tool("env PATH=/nowhere ./alias {dir}/source/share/included");
    assert_eq!(outcome.said(), format!("u alias {{dir}}/{tool} shared 1 x {{dir}}/source/share/included"));
}

#[test]
fn a_script_that_could_not_start_is_refused() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    let itself = format!("{}/script", lab.dir().display());
    for (line, why) in [
        ("/absent", "its interpreter is /absent: No such file"),
        ("/usr/bin/env absent", "its interpreter is absent: command not found"),
        ("./sh", "depends on the working folder"),
        (&itself, "too many scripts"),
    ] {
        script(&lab, "script", &format!("#!{line}\n"));
        try_bundle(&lab, "./script").exits(2).shows(why);
    }
}
