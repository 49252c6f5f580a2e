//! Where recordings are kept when no variable of myld's says, and which file systems a launch touches.

use loader_tests::{Lab, Outcome, host, require};

use super::{is_unfiltered, watch, with_app};

const SESSION: &str = "HOME={dir}/home XDG_RUNTIME_DIR={dir}/run";

fn control(lab: &Lab, action: &str) -> Outcome {
    lab.tool(format!("env {SESSION} '{}' cache {action}", host::myldctl().display()))
}

fn kept(lab: &Lab) -> String {
    lab.tool("sh -c 'find home run -type f | sed s/[0-9a-f]\\\\{16\\\\}// | sort'").said()
}

#[test]
fn closures_lie_in_the_runtime_folder_and_home_is_never_touched() {
    require!(is_unfiltered() && host::can_trace(), "no seccomp filter, and ptrace");
    let lab = with_app(lab!());
    lab.tool("mkdir -p home/.cache run");
    let app = watch(&lab, "./app").by_default(&format!("{SESSION} XDG_CACHE_HOME={{dir}}/home/.cache"));
    let app = app.through("strace -A -o calls -e trace=%file");
    app.prints("x").shows("first launch");
    app.records("x");
    assert_eq!(kept(&lab), "run/myld/.closure run/myld/first-launches");
    let calls = lab.tool("grep -v ^execve calls");
    calls.shows("run/myld").lacks("{dir}/home");
}

#[test]
fn a_service_with_no_variables_has_a_folder_in_shared_memory() {
    require!(is_unfiltered() && host::is_root() && host::can_unshare_mounts(), "no seccomp filter, and root");
    let lab = with_app(lab!(Lab::public()));
    lab.tool("sh -c 'mkdir -m 1777 shm && chmod -R a+rX .'");
    let service = watch(&lab, "./app").by_default("XDG_RUNTIME_DIR=").mount("shm", "/dev/shm");
    let as_user = |user: u32| format!("setpriv --reuid={user} --regid={user} --clear-groups");
    for user in [0, 1000] {
        let service = service.clone().through(&as_user(user));
        service.prints("x").shows("first launch");
        service.records("x");
    }
    assert_eq!(lab.tool("sh -c 'stat -c %n:%u:%a shm/*'").said(), "shm/myld-0:0:700 shm/myld-1000:1000:700");

    // Anyone can take the name first.
    lab.tool("install -d -o 1000 -m 777 shm/myld-1001");
    service.clone().through(&as_user(1001)).goes_without("another user", "x");
    assert_eq!(lab.tool("ls -A shm/myld-1001").stdout, "");

    if lab.try_tool(format!("{} unshare --user true", as_user(1000))).status == 0 {
        service.clone().through(&format!("{} unshare --map-current-user", as_user(1000))).hits("x");
        lab.tool("rm -r shm/myld-0");
        service.through(&format!("{} unshare --map-root-user", as_user(1000))).goes_without("another user", "x");
        assert!(!lab.dir().join("shm/myld-0").exists());
    }
}

#[test]
fn myldctl_covers_closures_and_images_and_what_the_last_release_left() {
    require!(host::randomizes_addresses(), "address randomization");
    let lab = with_app(lab!());
    lab.tool("mkdir home run");
    for mode in ["closure", "image"] {
        watch(&lab, "./app").by_default(&format!("{SESSION} MYLD_CACHE={mode}")).prints("x").shows("recorded");
    }
    let recordings = "home/.cache/myld/.image run/myld/.closure";
    assert_eq!(kept(&lab), recordings);
    control(&lab, "list")
        .shows("^valid +closure ")
        .shows("^valid +image ")
        .shows("^{dir}/run/myld: 1 file, .* of at most 32 MiB$")
        .shows("^{dir}/home/.cache/myld: 1 file, ");

    let mut old = lab.read(&lab.tool("find run -type f").said());
    old[..8].copy_from_slice(b"myld\0lc2");
    for name in ["0123456789abcdef.closure", "0123456789abcdef.image", "first-launches"] {
        lab.write(&format!("home/.cache/myld/{name}"), &old);
    }
    control(&lab, "list").shows(r"^stale +image .*/app \(made by another build");
    control(&lab, "verify").shows("no damage");
    control(&lab, "prune").shows("removed 3 files");
    assert_eq!(kept(&lab), recordings);
    control(&lab, "clear").shows("removed 2 files");
}

#[test]
fn finding_a_prebuilt_closure_takes_no_readlink() {
    require!(host::can_trace() && host::can_unshare_mounts(), "ptrace and mount namespaces");
    let lab = lab!();
    lab.compile("app", "caller.c part.c -DLABEL=x -Wl,--dynamic-linker={interp}");
    lab.tool("ln -s app link");
    lab.tool(super::prebuilt::control("build", "--into cache/myld ./app"));
    for line in ["./link", "{loader} ./link"] {
        let app = watch(&lab, line).by_default("").mount("cache", "/var/cache");
        app.through("strace -o calls").prints("x").shows("prebuilt hit");
        lab.tool("cat calls").lacks("^readlink");
    }
}
