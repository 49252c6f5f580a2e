//! Where the cache is, and whose it must be.

use loader_tests::{Lab, host, require};

use super::{FOLDER, Watched, files, mode, only_file, watch, with_app};

const UNTRUSTED: &str = "another user owns the folder or file, or can write to it";
const NOBODY: u32 = 65534;

fn placed_by<'a>(lab: &'a Lab, variables: &str) -> Watched<'a> {
    watch(lab, "./app").by_default(&format!("MYLD_CACHE=closure {variables}"))
}

/// Only images lie below HOME.
fn image_placed_by<'a>(lab: &'a Lab, variables: &str) -> Watched<'a> {
    Watched { mode: "image", ..placed_by(lab, &format!("MYLD_CACHE=image {variables}")) }
}

#[test]
fn the_folder_comes_from_the_first_absolute_variable() {
    require!(host::randomizes_addresses(), "address randomization");
    let lab = with_app(lab!());
    lab.tool("mkdir home run");
    image_placed_by(&lab, "MYLD_CACHE_DIR={dir}/own XDG_CACHE_HOME={dir}/xdg HOME={dir}/home").records("x");
    image_placed_by(&lab, "MYLD_CACHE_DIR=relative XDG_CACHE_HOME={dir}/xdg HOME={dir}/home").records("x");
    image_placed_by(&lab, "XDG_CACHE_HOME=relative HOME={dir}/home").records("x");
    placed_by(&lab, "MYLD_CACHE_DIR={dir}/own XDG_RUNTIME_DIR={dir}/run").records("x");
    placed_by(&lab, "MYLD_CACHE=image HOME=home XDG_RUNTIME_DIR={dir}/run").records("x");
    let found = |kind| lab.tool(format!("sh -c 'find . -name *.{kind} -printf %h\\\\n | sort'")).said();
    assert_eq!([found("image"), found("closure")], ["./home/.cache/myld ./own ./xdg/myld", "./own ./run/myld"]);
}

#[test]
fn home_is_never_created() {
    require!(host::randomizes_addresses(), "address randomization");
    let lab = with_app(lab!());
    for variable in ["", "XDG_CACHE_HOME={dir}/home", "XDG_CACHE_HOME={dir}/home/.cache", "MYLD_CACHE_DIR={dir}/home"] {
        image_placed_by(&lab, &format!("HOME={{dir}}/home {variable}")).goes_without("skipped", "x");
    }
    image_placed_by(&lab, "HOME={dir}/home").goes_without("{dir}/home, which is to hold .* does not exist", "x");
    assert!(!lab.dir().join("home").exists());
}

#[test]
fn what_is_created_is_private_whatever_the_umask() {
    require!(host::randomizes_addresses(), "address randomization");
    let lab = with_app(lab!());
    lab.write("masked", "#!/bin/sh\numask \"$1\"\nshift\nexec \"$@\"");
    for mask in ["000", "777"] {
        image_placed_by(&lab, &format!("XDG_CACHE_HOME={{dir}}/{mask}"))
            .through(&format!("./masked {mask}"))
            .records("x");
        assert_eq!(lab.tool(format!("find {mask} -printf '%m\\n'")).said(), "700 700 600");
    }
}

#[test]
fn a_folder_or_file_that_others_can_write_is_not_used() {
    let lab = with_app(lab!());
    let app = watch(&lab, "./app");
    app.records("x");
    for who in ["g", "o"] {
        lab.tool(format!("chmod {who}+w {FOLDER}"));
        app.goes_without(UNTRUSTED, "x");
        lab.tool(format!("chmod {who}-w {FOLDER}"));
        app.hits("x");
        lab.tool(format!("chmod {who}+w {}", only_file(&lab)));
        app.rejects(UNTRUSTED, "x");
    }
}

#[test]
fn another_users_file_folder_or_parent_is_not_used() {
    require!(host::is_root(), "root");
    let lab = with_app(lab!());
    let app = watch(&lab, "./app");
    app.records("x");
    lab.tool(format!("chown {NOBODY} {}", only_file(&lab)));
    app.rejects(UNTRUSTED, "x");
    for path in [FOLDER, ".."] {
        lab.tool(format!("chown {NOBODY} {path}"));
        app.goes_without(UNTRUSTED, "x");
        lab.tool(format!("chown 0 {path}"));
    }
    app.hits("x");
}

/// There, the launch's user and the files' owner both show as nobody.
#[test]
fn a_user_namespace_does_not_make_anothers_cache_ones_own() {
    require!(host::is_root(), "root");
    let lab = with_app(lab!(Lab::public()));
    let unmapped = "setpriv --reuid=1000 --regid=1000 --clear-groups unshare --user";
    require!(lab.try_tool(format!("{unmapped} true")).status == 0, "user namespaces");
    let app = placed_by(&lab, "MYLD_CACHE_DIR={dir}/shared");
    lab.tool("chmod -R a+rX .");
    app.records("x");
    lab.tool("chmod -R a+rX shared");
    let app = app.through(unmapped);
    for (owner_of_folder, owner_of_file) in [(1234, 1234), (1000, 1234), (1234, 1000)] {
        lab.tool(format!("sh -c 'chown {owner_of_folder} shared && chown {owner_of_file} shared/*'"));
        app.prints("x").shows(UNTRUSTED).lacks(" hit");
    }
    lab.tool("chown -R 1000 shared");
    app.hits("x");
}

#[test]
fn root_leaves_nothing_in_another_users_folder() {
    require!(host::is_root(), "root");
    let lab = with_app(lab!(Lab::public()));
    lab.tool(format!("sh -c 'chmod -R a+rX . && install -d -o {NOBODY} home'"));
    let app = placed_by(&lab, "XDG_RUNTIME_DIR={dir}/home");
    app.goes_without(UNTRUSTED, "x");
    assert_eq!(lab.tool("ls -A home").stdout, "");
    app.clone().through(&format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups")).records("x");
    app.goes_without(UNTRUSTED, "x");
}

#[test]
fn no_symlink_to_the_folder_or_a_file_is_followed() {
    let lab = with_app(lab!());
    watch(&lab, "./app").records("x");
    let file = only_file(&lab);
    lab.tool(format!("ln -s {FOLDER} link"));
    for spelling in ["link", "link/", "link/."] {
        watch(&lab, &format!("MYLD_CACHE_DIR={{dir}}/{spelling} ./app")).goes_without("Not a directory", "x");
    }
    lab.tool(format!("sh -c 'mv {file} moved && ln -s {{dir}}/moved {file}'"));
    let before = lab.read("moved");
    watch(&lab, "./app").rejects("symbolic links", "x");
    assert!(lab.read("moved") == before);
}

#[test]
fn a_privileged_program_neither_reads_nor_writes_the_cache() {
    require!(host::is_root() && host::can_trace(), "root and ptrace");
    let lab = lab!();
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so -Wl,-rpath,{dir}");
    watch(&lab, "./app").records("x");
    // Set-group-ID keeps the user, so this is the folder and the file that the launch would trust.
    lab.tool(format!("sh -c 'chgrp {NOBODY} app && chmod g+s app'"));
    let traced = watch(&lab, "HOME={dir} ./app").through("strace -o calls -e trace=openat,open,mkdir,getegid").launch();
    require!(traced.stderr.is_empty(), "a folder where set-group-ID programs work");
    assert_eq!(traced.said(), "x");
    lab.tool("cat calls").shows("libx.so").lacks(&format!(r"/cache|\.cache/myld|\.{}|mkdir", mode()));
    assert_eq!(files(&lab).len(), 1);
}
