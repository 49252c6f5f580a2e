//! `myldctl bundle`, and the folders that it makes. Each is moved, and its sources are removed, before it runs.

use loader_tests::processor::MULTIARCH_FOLDER;
use loader_tests::{Lab, Outcome, host, require, require_own_kernel};

use crate::launching::handover::install_strange_glibc;
use crate::myldctl::learn::myldctl;

const APP: &str = "'a b:c/bin/app'";

/// `source/bin/app` needs `source/lib/liba.so`.
fn sources(lab: Lab) -> Lab {
    lab.library("source/lib/liba.so", "part.c -DLABEL=a -Wl,--build-id");
    lab.program("source/bin/app", "app.c source/lib/liba.so -Wl,-rpath,$ORIGIN/../lib");
    lab
}

fn try_bundle(lab: &Lab, words: &str) -> Outcome {
    lab.try_tool(myldctl(&format!("bundle --output made {words}")))
}

/// Leaves it at a path that no list of folders could hold.
fn bundle(lab: &Lab, words: &str) -> Outcome {
    let report = try_bundle(lab, words);
    report.exits(0);
    lab.tool("sh -c 'cp -r made \"a b:c\" && rm -r made source'");
    report
}

macro_rules! lab {
    ($lab:expr) => {{
        require!(host::testing_myld(), "myld as the loader under test");
        sources($lab)
    }};
}

mod hosts;
mod overlay;
mod paths;
mod programs;
mod report;

#[test]
fn a_moved_bundle_takes_every_library_from_itself() {
    let lab = lab!(Lab::new());
    bundle(&lab, "source/bin/app cat").shows(r"^made: 2 programs and \d+ libraries, \d+\.\d MiB$");
    lab.command(format!("{APP} who iconv cancel user --help"))
        .myld_only()
        .uncached()
        .prints("a ą cancelled root --help?");
    let maps = lab.tool(format!("env LD_LIBRARY_PATH={MULTIARCH_FOLDER} 'a b:c/bin/cat' /proc/self/maps"));
    maps.shows("{dir}/a b:c/lib.*/libc.so.6$").lacks(" /(usr|lib)");
}

#[test]
fn it_runs_as_anyone_in_a_root_with_nothing_else() {
    require!(host::is_root(), "root");
    let lab = lab!(Lab::new());
    lab.tool(format!("sh -c \"umask 077 && {}\"", myldctl("bundle --output root/opt/app source/bin/app")));
    lab.tool("sh -c 'chmod 755 root root/opt && ln -s opt/app/bin/app root/link && cp -a root/opt/app scratch'");
    for place in ["root /opt/app/bin/app", "root ./link", "scratch /bin/app"] {
        let outcome =
            lab.tool(format!("env LD_DEBUG=cache chroot --userspec=65534:65534 {place} who iconv cancel cwd"));
        assert_eq!(outcome.said(), "a ą cancelled /");
        outcome.shows("cache: prebuilt hit");
    }
}

/// Its children would write into the bundle.
#[test]
fn a_program_never_has_its_working_folder_in_the_bundle() {
    require!(host::is_root() && host::testing_myld(), "root");
    let lab = Lab::new();
    lab.program("enter", "enter.c");
    lab.compile("root/child", "enter.c -static -DCHILD");
    lab.write("data/file", "");
    lab.tool(myldctl("bundle --output root/opt --include data ./enter"));
    let enter = |user| lab.tool(format!("chroot --userspec={user} root /opt/bin/enter {{dir}}/data")).said();
    lab.tool("chown -R 65534 root/opt");
    lab.tool("mkdir root/proc");
    let with_proc = |user| {
        let inside = format!("chroot --userspec={user} root /opt/bin/enter {{dir}}/data");
        lab.tool(format!("unshare --mount sh -c 'mount -t proc proc root/proc && exec {inside}'")).said()
    };
    assert_eq!([enter("65534:65534"), with_proc("65534:65534")], ["{dir}/data refused", "{dir}/data refused"]);
    assert_eq!(with_proc("0:0"), "{dir}/data written");
    lab.tool("find root -name by-child").shows("^root{dir}/data/by-child$").lacks("^root/opt");
}

#[test]
fn its_closures_hold_wherever_it_is_and_whoever_owns_it_until_a_library_changes() {
    let lab = lab!(Lab::new());
    lab.write("data", "bundled");
    bundle(&lab, "--include data source/bin/app");
    lab.tool("sh -c 'rm data && find a* -type f -exec touch -d 2001-01-01 {} + && chmod -R a+w a*'");
    let launch = || lab.tool(format!("env LD_DEBUG=cache {APP} who iconv show {{dir}}/data"));
    assert_eq!(launch().shows("cache: prebuilt hit").said(), "a ą bundled");
    lab.library("liba.so", "part.c -DLABEL=b -Wl,--build-id");
    lab.tool("mv liba.so 'a b:c/lib'");
    assert_eq!(launch().shows("prebuilt rejected: .*liba.so has changed").said(), "b ą bundled");
}

#[test]
fn a_program_finds_its_launcher_and_starts_itself_and_its_siblings() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    lab.tool("ln -s app source/bin/other");
    bundle(&lab, "source/bin/app source/bin/other");
    lab.tool(format!("ln -s {APP} link"));
    let [app, other] = ["app", "other"].map(|name| format!("{{dir}}/a b:c/bin/{name}"));
    let said = |words: &str| lab.tool(words).said();
    assert_eq!(said("./link exe"), format!("{app} ./link ./link"));
    assert_eq!(said("./link again exe who"), format!("{app} again /proc/self/exe a"));
    assert_eq!(said("./link shell exe sibling 'other exe'"), format!("{app} {app} {app} {other} {other} {other}"));
    assert_eq!(said(&format!("'{}' ./link who", host::loader().display())), "a");
}

#[test]
fn the_hosts_programs_get_nothing_of_it() {
    let lab = lab!(Lab::new());
    let words = "iconv host 'env; ls /proc/self/fd; grep -o \"/.*libc.*\" /proc/self/maps'";
    let native = lab.tool(format!("source/bin/app {words}")).stdout;
    bundle(&lab, "source/bin/app");
    assert_eq!(lab.tool(format!("{APP} {words}")).stdout, native);
}

#[test]
fn a_library_that_it_lacks_is_not_taken_from_the_host() {
    let lab = lab!(Lab::new());
    lab.part("host/libb.so", "");
    bundle(&lab, "source/bin/app");
    for name in ["libutil.so", "libstdc++.so.6", "{dir}/host/libb.so", "host/libb.so", "libb.so"] {
        let outcome = lab.tool(format!("env MYLD_EXPLAIN=1 LD_LIBRARY_PATH=host {APP} open {name}"));
        outcome.shows("cannot open shared object file").shows("not in the bundle {dir}/a b:c, and the host's");
    }
    lab.tool(format!("env LD_PRELOAD=host/libb.so {APP} who")).shows("cannot be preloaded").shows("^a$");
    lab.tool("sh -c 'mv a*/lib/liba.so host && rm a*/lib*/*/libc.so.6 a*/lib64/libc.so.6 2>&-; true'");
    let failed = lab.try_tool(format!("env LD_LIBRARY_PATH=host {APP} who"));
    failed.exits(127).shows("liba.so: cannot open").shows("libc.so.6: cannot open").shows("--host liba.so");
}

#[test]
fn drivers_and_what_they_need_stay_the_hosts() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    lab.part("host/libhelper.so", "");
    lab.part("host/libGLX_card.so", "host/libhelper.so");
    lab.part("host/libnamed.so", "");
    lab.part("plugins/libp.so", "");
    let train = "--train 'LD_LIBRARY_PATH=host source/bin/app open libGLX_card.so open libnamed.so'";
    let report = bundle(&lab, &format!("{train} --host 'libnam*' --host '{{dir}}/plugins/*' source/bin/app"));
    assert!(report.stdout.contains("left to the host:\n  libGLX_card.so\n  libnamed.so\n"));
    lab.tool("find 'a b:c'").lacks("libGLX|libhelper|libnamed");
    let line = format!("{APP} open libGLX_card.so open libnamed.so open plugins/libp.so");
    assert_eq!(lab.tool(format!("env LD_LIBRARY_PATH=host {line}")).said(), "host/GLX_card host/named plugins/p");
    lab.tool(format!("env MYLD_EXPLAIN=1 {line}")).shows("leaves it to the host, which does not have it");
}

#[test]
fn training_adds_what_was_opened_and_reports_what_else_was_used() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    lab.part("source/deep/libneeded.so", "");
    lab.part("source/plugins/libp.so", "source/deep/libneeded.so -Wl,-rpath,{dir}/source/deep");
    lab.part("source/named/libn.so", "");
    lab.write("data", "text");
    let run = "open {dir}/source/plugins/libp.so open libn.so cancel read data host true";
    let train = format!("--train 'cat /etc/passwd >/dev/null; LD_LIBRARY_PATH=source/named source/bin/app {run}'");
    let report = bundle(&lab, &format!("--json {train} source/bin/app"));
    let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
    assert_eq!(report["outside"]["files"], serde_json::json!(["{dir}/data"]));
    assert_eq!(report["outside"]["programs"], serde_json::json!(["/bin/sh"]));
    assert_eq!(lab.tool(format!("{APP} {run}")).said(), "source/plugins/p source/named/n cancelled");
}

#[test]
fn included_folders_bring_their_links_libraries_and_programs() {
    let lab = lab!(Lab::new());
    lab.part("elsewhere/libneeded.so", "");
    lab.part("source/share/libp.so", "elsewhere/libneeded.so -Wl,-rpath,{dir}/elsewhere");
    lab.program("source/share/tools/helper", "app.c elsewhere/libneeded.so -Wl,-rpath,{dir}/elsewhere");
    lab.write("elsewhere/text", "words");
    lab.tool("sh -c 'cd source/share && ln -s ../../elsewhere/text link && ln -s nowhere dangling && ln -s . circle'");
    bundle(&lab, "--include source/share source/bin/app");
    lab.tool("sh -c 'rm -r elsewhere && ln -s \"a b:c\" current'");
    assert_eq!(lab.tool("cat current/share/link").said(), "words");
    assert_eq!(lab.tool(format!("{APP} open current/share/libp.so")).said(), "source/share/p");
    assert_eq!(lab.tool("current/share/tools/helper who").said(), "elsewhere/needed");
}

#[test]
fn a_process_that_stops_during_training_stays_stopped() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    let wake = "until test -e woke; do kill -CONT $!; sleep 0.05; done";
    lab.write("job", format!("sh -c 'kill -STOP $$; touch woke' &\nsleep 0.3\ntest -e woke && touch early\n{wake}\n"));
    bundle(&lab, "--train 'sh job; source/bin/app' source/bin/app");
    lab.tool("test -e woke -a ! -e early");
}

#[test]
fn included_files_and_trained_plugins_are_found_at_their_old_paths() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    lab.write("data/kept", "bundled");
    lab.write("other", "old");
    lab.part("plugins/libp.so", "");
    lab.program("data/helper", "app.c plugins/libp.so -Wl,-z,now,-rpath,{dir}/plugins");
    bundle(&lab, "--include data --train 'source/bin/app open {dir}/plugins/libp.so' source/bin/app");
    lab.tool("rm -r plugins data");
    for name in ["data/new", "other"] {
        lab.write(name, "host's");
    }
    let shown = "show {dir}/data/kept show {dir}/data/new show {dir}/data/none show {dir}/other list {dir}/plugins";
    let line = format!("{APP} {shown} host 'ls {{dir}}/data' become {{dir}}/data/helper who {shown}");
    let seen = "bundled host's absent host's libp.so";
    lab.command(line).myld_only().uncached().prints(&format!("{seen} new plugins/p {seen}"));
}

/// Compares a bundled program with the same one on files of its own. `setup` runs first, and `hosts` gives the host
/// what it is to have in `$data`.
fn check_changes(prefix: &str, setup: &str, data: &str, hosts: &str) {
    let lab = Lab::new();
    lab.program("changes", "changes.c");
    let script = format!(
        r#"
        {setup}
        export XDG_DATA_HOME=$PWD/journal
        data={data}
        state() {{ find made -printf '%p %m %s %T@ %C@\n' | sort; }}
        umask 022 && mkdir -p $data && ./changes ship $data >shipped
        {bundle}
        ./changes change $data >changed
        rm -r $data
        {hosts}
        before=$(state)
        made/bin/changes show $data | diff shipped -
        made/bin/changes change $data | diff changed -
        made/bin/changes show $data | diff changed -
        [[ $(cat $data/w $data/deep/er/openat) == newdeep/er/openatnew ]]
        diff <(echo "$before") <(state)
        "#,
        bundle = myldctl("bundle --output made --include $data ./changes"),
    );
    lab.write("script", script);
    lab.tool(format!("{prefix} bash -eo pipefail script"));
}

#[test]
fn changes_go_to_the_host_and_are_read_back() {
    require!(host::testing_myld(), "myld as the loader under test");
    require_own_kernel!();
    check_changes("", "", "$PWD/var/app", "rmdir var");
    check_changes("", "", "$PWD/var/app", "mkdir -p $data/deep");
}

#[test]
fn below_the_systems_folders_the_bundles_copy_comes_first_until_it_is_saved() {
    require!(host::testing_myld(), "myld as the loader under test");
    require!(host::is_root() && host::can_unshare_mounts(), "CAP_SYS_ADMIN");
    require_own_kernel!();
    let other_release = "mkdir $data && echo other | tee $data/kept $data/w >$data/unlisted";
    // ramfs has no extended attributes.
    check_changes("unshare --mount", "mount -t ramfs none /opt", "/opt/app", other_release);
    check_changes("unshare --mount", "mount -t tmpfs none /usr/src", "/usr/src/app", "");
}

#[test]
fn a_change_goes_to_its_own_folder_when_the_programs_prefix_is_included_too() {
    require!(host::testing_myld(), "myld as the loader under test");
    require_own_kernel!();
    let lab = Lab::new();
    lab.program("prefix/bin/changes", "changes.c");
    let script = format!(
        r#"
        export XDG_DATA_HOME=$PWD/journal
        umask 022 && mkdir var && prefix/bin/changes ship $PWD/var >/dev/null
        {}
        prefix/bin/changes change $PWD/var >changed
        rm -r var
        made/bin/changes change $PWD/var | diff changed -
        [[ $(ls prefix) == bin ]]
        "#,
        myldctl("bundle --output made --include prefix --include var prefix/bin/changes"),
    );
    lab.write("script", script);
    lab.tool("bash -eo pipefail script");
}

#[test]
fn what_others_cannot_read_is_left_out_or_stays_private() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    for name in ["data/open", "data/own", "data/acl", "data/closed/file", "keys/linked", "vault/deep/linked"] {
        lab.write(name, "text");
    }
    lab.part("plugins/libp.so", "");
    lab.tool("ln -s ../keys ../vault/deep/linked data");
    lab.tool("chmod -R a-x,a+rX data keys vault");
    lab.tool("chmod go= data/own data/closed keys vault plugins/libp.so source/lib/liba.so");
    // The owner, one user who is shut out, the group, the mask and the others.
    let acl = "02000000 01000600ffffffff 0200000007000000 04000400ffffffff 10000400ffffffff 20000400ffffffff";
    let set = format!("import os; os.setxattr('data/acl', 'system.posix_acl_access', bytes.fromhex('{acl}'))");
    lab.tool(format!("python3 -c \"{set}\""));
    let train = "--train 'source/bin/app open plugins/libp.so'";
    let check = |words: &str, left_out: &[&str], copies: &str| {
        let outcome = try_bundle(&lab, &format!("--json {train} {words} source/bin/app"));
        let report: serde_json::Value = serde_json::from_str(&outcome.exits(0).stdout).unwrap();
        let paths: Vec<_> = left_out.iter().map(|name| format!("{{dir}}/{name}")).collect();
        assert_eq!(report["left_out"], serde_json::json!(paths));
        let names = "-regex '.*/(open|own|acl|closed|file|keys|linked|lib[ap].so)' ! -type l";
        let found = lab.tool(format!("find made -regextype egrep {names} -printf '%f:%m\\n'"));
        let mut found: Vec<_> = found.stdout.lines().collect();
        found.sort_unstable();
        found.dedup();
        assert_eq!(found.join(" "), copies);
        lab.tool("rm -r made");
    };
    let private = ["data/acl", "data/closed", "data/keys", "data/linked", "data/own", "plugins/libp.so"];
    check("--include data", &private, "liba.so:700 open:644");
    let with_file = [&private[..2], &["data/closed/file"], &private[2..]].concat();
    check("--include data/closed/file --include data", &with_file, "liba.so:700 open:644");
    let taken = "acl:600 closed:700 file:600 keys:700 liba.so:700 libp.so:700 linked:600 open:644 own:600";
    check("--include-private data", &private[5..], &taken.replace(" libp.so:700", ""));
    check("--include data --include-private", &[], taken);

    lab.tool("mkdir -m 700 made");
    try_bundle(&lab, "--include data source/bin/app").shows("^Left out, ").shows("^  {dir}/data/own$");
    assert_eq!(lab.tool("stat -c %a made").said(), "700");
}

#[test]
fn a_program_never_gets_another_library_of_the_same_name() {
    require!(host::testing_myld(), "myld as the loader under test");
    require_own_kernel!();
    let lab = Lab::new();
    for tool in ["one", "two"] {
        // `$ORIGIN/../..` leads out of a bundle.
        let rpath = "-Wl,-rpath,$ORIGIN/../../lib";
        lab.library(&format!("{tool}/lib/libcore.so"), &format!("part.c -DLABEL={tool}"));
        lab.library(&format!("{tool}/lib/libown{tool}.so"), "part.c -DLABEL=own");
        lab.library(
            &format!("{tool}/plug/ins/libp.so"),
            &format!("part.c -DLABEL=p{tool} {tool}/lib/libcore.so {rpath}"),
        );
        lab.program(&format!("{tool}/bin/x/needs-{tool}"), &format!("app.c {tool}/lib/libcore.so {rpath}"));
        lab.program(&format!("{tool}/bin/x/opens-{tool}"), &format!("app.c {tool}/lib/libown{tool}.so {rpath}"));
        lab.program(
            &format!("{tool}/bin/x/fixed-{tool}"),
            &format!("app.c {tool}/lib/libcore.so -Wl,-rpath,{{dir}}/{tool}/lib"),
        );
    }
    let each = |words: &str| ["one", "two"].map(|tool| words.replace('@', tool)).join(" ");
    for words in [
        each("@/bin/x/needs-@"),
        each("--train '@/bin/x/opens-@ open libcore.so' @/bin/x/opens-@"),
        each("--include @/lib @/bin/x/opens-@"),
        each("--train '@/bin/x/opens-@ open @/plug/ins/libp.so' @/bin/x/opens-@"),
        each("--train 'LD_LIBRARY_PATH=@/plug/ins @/bin/x/fixed-@ open libp.so' @/bin/x/fixed-@"),
    ] {
        try_bundle(&lab, &words).exits(2).shows(r"would get {dir}/one/\S+ in place of {dir}/two/");
        lab.tool("ls -A").lacks("made|myld-bundle");
    }
    try_bundle(&lab, &each("@/bin/x/fixed-@")).exits(0);
    assert_eq!(["one", "two"].map(|tool| lab.tool(format!("made/bin/fixed-{tool} who")).said()), ["one", "two"]);
}

#[test]
fn a_program_that_cannot_load_fails_the_bundle() {
    let lab = lab!(Lab::new());
    lab.write("versions", "NEW { *; };");
    lab.library("old/liba.so", "part.c -DLABEL=a -Wl,--version-script=versions");
    lab.program("old/versioned", "app.c old/liba.so -Wl,-rpath,$ORIGIN");
    lab.program("old/eager", "app.c source/lib/liba.so -Wl,-z,now,-rpath,$ORIGIN");
    lab.program("tools/lacking", "app.c source/lib/liba.so");
    lab.write("versions", "OLD { local: *; };");
    lab.library("old/liba.so", "part.c -DLABEL=a -Wl,--version-script=versions");
    for (words, why) in [
        ("old/versioned", "version `NEW' not found .required by {dir}/old/versioned"),
        ("old/eager", "undefined symbol: who"),
        ("--include tools cat", "lacking: it cannot load: liba.so: cannot open"),
    ] {
        lab.try_tool(myldctl(&format!("bundle --output new/made {words}"))).exits(2).shows(why);
        lab.tool("ls -A").lacks("new");
    }
}

#[test]
fn a_libc_that_myld_does_not_know_is_learned_and_its_profile_goes_along() {
    let lab = lab!(Lab::public());
    install_strange_glibc(&lab);
    let user = if host::is_root() { host::AS_NOBODY } else { "" };
    lab.tool(format!("cp '{}' '{}' .", host::myldctl().display(), host::loader().display()));
    lab.tool("chmod -R a+rwX .");
    let variables = "XDG_DATA_HOME={dir}/data LD_LIBRARY_PATH={dir}/strange";
    lab.tool(format!("{user} env {variables} ./myldctl bundle --loader ./myld --output made source/bin/app"));
    lab.tool("rm -r data strange source");
    assert_eq!(lab.tool("made/bin/app who iconv cancel").said(), "a ą cancelled");
    lab.tool("cat made/myld/libc.profile").shows("^version 2.99$");
}

#[test]
fn what_cannot_be_bundled_is_refused_and_leaves_nothing() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    lab.write("other/app", lab.read("source/bin/app"));
    lab.tool("cp /bin/true other/cat");
    let refusals = [
        ("./absent", "No such file"),
        ("source/lib/liba.so", "it is a library"),
        ("other/app", "liba.so: cannot open shared object file"),
        ("other/cat cat", "would both be bin/cat"),
        ("--include absent cat", "cannot include absent"),
        ("--train 'cat absent' cat", "`cat absent` failed"),
        ("--train /bin/true cat", "ran none of the bundle's programs"),
    ];
    for (words, why) in refusals {
        try_bundle(&lab, words).exits(2).shows(why);
        lab.tool("ls -A").lacks("made|myld-bundle");
    }
    lab.write("made/precious", "");
    try_bundle(&lab, "cat").exits(2).shows("not an empty folder");
}

#[test]
fn a_launcher_does_not_run_with_raised_privileges() {
    require!(host::is_root(), "root");
    let lab = lab!(Lab::public());
    bundle(&lab, "source/bin/app");
    lab.tool(format!("chmod u+s {APP}"));
    lab.try_tool(format!("{} {APP} who", host::AS_NOBODY)).exits(127).shows("cannot run with raised privileges");
}

#[test]
fn a_launcher_that_is_taken_out_says_so() {
    let lab = lab!(Lab::new());
    bundle(&lab, "source/bin/app");
    lab.tool(format!("cp {APP} app"));
    lab.try_tool("./app").exits(127).shows("no folder above it has myld/manifest; copy the whole bundle");
}
