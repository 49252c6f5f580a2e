//! Secure mode: a program that is set-user-ID to one unprivileged account, run by another.

use loader_tests::host::AS_NOBODY;
use loader_tests::{Lab, Launch, host, require};

const OWNER: u32 = 65533;

/// Builds `./app`, which finds the genuine libx.so by `runpath`. There is another in `planted`.
/// Returns nothing where set-user-ID programs cannot be made or have no effect.
fn build_setuid_app(runpath: &str) -> Option<Lab> {
    let lab = host::is_root().then(Lab::public)?;
    lab.part("genuine/libx.so", "");
    lab.part("planted/libx.so", "-DNOISY");
    lab.compile("app", &format!("report.c genuine/libx.so -Wl,-rpath,{runpath},--dynamic-linker={{interp}}"));
    lab.compile("probe", "probe.c");
    lab.tool(format!("sh -c 'chmod -R a+rX . && chown {OWNER} app probe && chmod 4755 app probe'"));
    (lab.try_tool(format!("{AS_NOBODY} ./probe")).status == 0).then_some(lab)
}

macro_rules! setuid_lab {
    ($runpath:literal) => {{
        let lab = build_setuid_app($runpath);
        require!(lab.is_some(), "root, and a temporary folder where set-user-ID programs work");
        lab.unwrap()
    }};
}

fn as_nobody<'a>(lab: &'a Lab, line: &str) -> Launch<'a> {
    lab.command(line).through(AS_NOBODY).uncached()
}

#[test]
fn search_variables_and_preloads_are_ignored() {
    let lab = setuid_lab!("{dir}/genuine");
    for variable in ["LD_LIBRARY_PATH={dir}/planted", "LD_PRELOAD={dir}/planted/libx.so", "LD_AUDIT=planted/libx.so"] {
        as_nobody(&lab, &format!("{variable} ./app")).prints("secure=1 genuine/x");
    }
}

#[test]
fn a_preload_by_name_must_be_set_user_id_itself() {
    loader_tests::require_own_kernel!();
    let lab = setuid_lab!("{dir}/genuine");
    lab.part("genuine/libextra.so", "-DNOISY");
    lab.tool("chmod a+r genuine/libextra.so");
    as_nobody(&lab, "LD_PRELOAD=libextra.so ./app").prints("secure=1 genuine/x");
    as_nobody(&lab, "LD_PRELOAD=libm.so.6 ./app").check(|it| it.exits(0).shows("'libm.so.6' .* cannot be preloaded"));
}

#[test]
fn unsafe_variables_are_removed_and_others_stay() {
    let lab = setuid_lab!("{dir}/genuine");
    let names = "GCONV_PATH GETCONF_DIR HOSTALIASES LD_AUDIT LD_DEBUG LD_DEBUG_OUTPUT LD_DYNAMIC_WEAK LD_LIBRARY_PATH \
                 LD_ORIGIN_PATH LD_PRELOAD LD_PROFILE LD_SHOW_AUXV LOCALDOMAIN LOCPATH MALLOC_TRACE NIS_PATH NLSPATH \
                 RESOLV_HOST_CONF RES_OPTIONS TMPDIR TZDIR HARMLESS";
    let settings: String = names.split_whitespace().map(|name| format!("{name}= ")).collect();
    as_nobody(&lab, &format!("{settings} ./app {names}")).prints("secure=1 genuine/x HARMLESS");
}

#[test]
fn no_variable_stays_that_the_systems_loader_removes() {
    let lab = setuid_lab!("{dir}/genuine");
    let only_later_ones_remove =
        ["LD_HWCAP_MASK", "LD_PREFER_MAP_32BIT_EXEC", "LD_PROFILE_OUTPUT", "MALLOC_CHECK_", "OUTPUT_CHARSET"];
    let launch = |names: &[&str]| {
        let settings: String = names.iter().map(|name| format!("{name}= ")).collect();
        as_nobody(&lab, &format!("{settings} ./app {}", names.join(" ")))
    };
    launch(&only_later_ones_remove).myld_only().prints("secure=1 genuine/x");
    // Whatever looks like a variable in that file, so that a security update's new names are tried too.
    let words = lab.tool(format!("grep -aoE '[A-Z]{{2,}}_[A-Z0-9_]+|[A-Z]{{5,}}' {}", host::SYSTEM_LOADER));
    let names: Vec<&str> = words.stdout.lines().filter(|name| !only_later_ones_remove.contains(name)).collect();
    assert!(names.contains(&"GCONV_PATH"));
    launch(&names).agrees(|it| it.exits(0).said());
}

#[test]
fn harmless_settings_reach_children_until_2_39() {
    loader_tests::require_own_kernel!();
    let lab = setuid_lab!("{dir}/genuine");
    lab.tool(format!("install -m 4755 -o {OWNER} /usr/bin/env env"));
    let harmless = "LD_BIND_NOW=1 MALLOC_ARENA_MAX=2 GLIBC_TUNABLES=glibc.malloc.mxfast=1";
    let line = format!("env -i {harmless}:glibc.malloc.check=1 LANG=C ./env");
    let kept = if host::glibc_release() < 39 { format!("{harmless} ") } else { String::new() };
    as_nobody(&lab, &line).in_system_place().prints(&format!("{kept}LANG=C"));
}

#[test]
fn tunables_are_ignored() {
    let lab = setuid_lab!("{dir}/genuine");
    let variables = "GLIBC_TUNABLES=glibc.malloc.perturb=1 MALLOC_PERTURB_=1";
    as_nobody(&lab, &format!("{variables} ./app")).prints("secure=1 genuine/x");
    lab.tool("chmod u-s app");
    as_nobody(&lab, &format!("{variables} ./app")).prints("secure=0 genuine/x perturbed");
}

#[test]
fn nothing_is_traced_or_written() {
    let lab = setuid_lab!("{dir}/genuine");
    lab.tool("mkdir -m 777 drop");
    let variables = "LD_DEBUG=all LD_DEBUG_OUTPUT=drop/log LD_SHOW_AUXV=1 MYLD_TRACE={dir}/drop/trace \
                     MYLD_CACHE=closure MYLD_CACHE_DIR={dir}/drop/cache MYLD_PROFILE=/nonexistent";
    as_nobody(&lab, &format!("{variables} ./app")).check(|it| it.exits(0).shows(r"\Asecure=1\n").lacks(r"^ *\d+:\t"));
    assert_eq!(lab.tool("ls -A drop").stdout, "");
}

#[test]
fn origin_is_not_trusted() {
    let lab = setuid_lab!("$ORIGIN/genuine");
    as_nobody(&lab, "./app").fails(127, "./app: error while loading shared libraries: libx.so: cannot open");
    lab.tool("chmod u-s app");
    as_nobody(&lab, "./app").prints("secure=0 genuine/x");
}

#[test]
fn the_origin_path_that_is_opened_is_the_one_that_was_checked() {
    let lab = setuid_lab!("{dir}/genuine");
    // By its text the path leads to libc's folder, which has no libx.so. Through the link it leads to a planted one.
    let (depth, libc) = (lab.dir().components().count(), host::libc());
    let (deep, trusted) = ("d/".repeat(depth), libc.rsplit_once('/').unwrap().0);
    lab.tool(format!("sh -c 'mkdir -p trap/{deep} && install -D planted/libx.so trap{trusted}/libx.so'"));
    lab.tool(format!("ln -s trap/{deep} link"));
    let runpath = format!("$ORIGIN/link{}{trusted}:{{dir}}/genuine", "/..".repeat(depth));
    lab.compile("app", &format!("report.c genuine/libx.so -Wl,-rpath,{runpath},--dynamic-linker={{interp}}"));
    lab.tool(format!("sh -c 'chmod -R a+rX . && chown {OWNER} app'"));
    as_nobody(&lab, "./app").check(|it| it.exits(0).shows("^planted/x$"));
    lab.tool("chmod 4755 app");
    as_nobody(&lab, "./app").myld_only().prints("secure=1 genuine/x");
}

#[test]
fn closed_standard_streams_are_filled() {
    let lab = setuid_lab!("{dir}/genuine");
    as_nobody(&lab, "sh -c 'exec ./app <&- 2>&-'").prints("secure=1 genuine/x");
}
