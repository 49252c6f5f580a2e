//! Every way in which libc reaches a path finds an included one.

use loader_tests::{Lab, captures, host, require};

use crate::myldctl::learn::myldctl;

/// A parameter that is a path, by the names that glibc's headers give one.
const PATH_PARAMETER: &str = r"char \* ?(?:const \*|__restrict )?\s*_*(?:path\w*|file\w*|dir\w*|old|from|template|name|pattern|special\w*|cat_name|\w*_file|\w*_path)\b";
/// These administer the machine, and so mean the host's files.
const ADMINISTRATIVE: &str =
    "acct chroot fspick mount mount_setattr move_mount open_tree quotactl swapoff swapon umount umount2";
/// These reach no file by such a parameter.
const OTHERS: &str = "basename dlsym dlvsym fgetxattr fremovexattr fsetxattr getdomainname getenv getfsfile getfsspec gethostname \
    getlogin_r glob_pattern_p la_objsearch mktemp pthread_setname_np revoke secure_getenv \
    setdomainname sethostname setlogin unsetenv";

/// A catalogue for gettext that has "ja" for "no".
fn translations() -> Vec<u8> {
    let header: [u32; 11] = [0x9504_12de, 0, 1, 28, 36, 0, 44, 2, 44, 2, 47];
    [header.map(u32::to_ne_bytes).as_flattened(), b"no\0ja\0"].concat()
}

/// A zone that is always nine hours ahead, as in RFC 8536.
fn time_zone() -> Vec<u8> {
    let counts_and_offset: [u32; 7] = [0, 0, 0, 0, 1, 4, 9 * 3600];
    [b"TZif", &[0; 16][..], counts_and_offset.map(u32::to_be_bytes).as_flattened(), b"\0\0JST\0"].concat()
}

/// Bundles `every_path` with `far/data`, and returns what it prints on the files themselves, which are then removed.
fn bundled(lab: &Lab) -> String {
    lab.program("app/bin/every_path", "every_path.c");
    lab.program("far/data/tree/helper", "every_path.c");
    lab.part("far/data/libp.so", "");
    lab.write("far/data/xx/LC_MESSAGES/app.mo", translations());
    lab.write("far/data/zone", time_zone());
    // One empty message.
    lab.write("far/data/catalog", [0x9604_08de, 1, 1, 0, 0, 0, 0, 0, 0, 0].map(u32::to_ne_bytes).as_flattened());
    lab.write("far/data/logins", [0; 1000]);
    let script = format!(
        r#"
        umask 022 && cd far/data
        mkdir -p tree/deep many {{1..60}}/empty
        touch file tree/{{one,two,deep/three}} {{1..60}}/file many/a-name-that-soon-fills-the-buffer-of-readdir-{{1..700}}
        ln -s file link && ln -s tree linked && cp -rL /usr/lib/locale/C.utf8 xx_XX.utf8
        cd ../.. && {} >&2
        app/bin/every_path read $PWD/far/data && app/bin/every_path change $PWD/far/data
        rm -r far app
        "#,
        myldctl("bundle --output root/opt --include far/data app/bin/every_path"),
    );
    lab.write("script", script);
    lab.tool("bash -e script").shows(r"^\S+->tm_hour: 9$").shows(r"\): UTF-8$").shows(r"\): ja$").stdout.clone()
}

const READ: &str = "root/opt/bin/every_path read {dir}/far/data";

#[test]
fn the_fixture_calls_every_function_that_the_headers_declare_with_a_path() {
    require!(host::root_under_test().is_none() && host::has_own_kernel(), "the machine's own compiler");
    let lab = Lab::new();
    lab.compile("expanded", "-E -P every_path.c");
    let code = String::from_utf8(lab.read("expanded")).unwrap().replace('\n', " ");
    let (headers, own) = code.split_once("static const char *top;").unwrap();
    let mut declared = captures(&format!(r"(\w+) \([^()]*{PATH_PARAMETER}"), headers);
    assert!(declared.len() > 100);
    // On a 64-bit system, each function that ends in 64 is another name for the one that does not.
    declared.retain(|name| !name.starts_with('_') && !name.ends_with("64") && !own.contains(&format!("{name}(")));
    declared.retain(|name| !ADMINISTRATIVE.split(' ').chain(OTHERS.split(' ')).any(|known| known == name));
    assert_eq!(declared, [""; 0]);
}

#[test]
fn every_function_finds_an_included_file() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    let native = bundled(&lab);
    assert_eq!(lab.tool(READ).stdout, native);

    // The host has a part of it.
    lab.tool("sh -c 'rm -rf far && mkdir -p far/data/tree/deep far/data/many && touch far/data/tree/two'");
    assert_eq!(lab.tool(READ).stdout, native);
    lab.tool("rm -r far");
    lab.tool("env XDG_DATA_HOME={dir}/journal root/opt/bin/every_path change {dir}/far/data");

    // A packaging tool has stripped it.
    lab.tool("sh -c 'rm -r far && find root -name libc.so.6 -type f -exec strip {} +'");
    assert_eq!(lab.tool(READ).stdout, native);

    // A libc that myldctl has not rewritten, as the host's.
    lab.tool(format!("sh -c 'rm -rf far && find root -name libc.so.6 -type f -exec cp {} {{}} \\;'", host::libc()));
    assert_eq!(lab.tool(READ).stdout, native);
}

#[test]
fn it_does_for_a_user_who_can_write_nowhere_in_a_root_with_nothing_else() {
    require!(host::is_root() && host::testing_myld(), "root");
    let lab = Lab::new();
    let native = bundled(&lab);
    lab.tool("mkdir -m 755 root/proc");
    let inside = "chroot --userspec=65534:65534 root /opt/bin/every_path read {dir}/far/data";
    let outcome = lab.tool(format!("unshare --mount sh -c 'mount -t proc proc root/proc && exec {inside}'"));
    assert_eq!(outcome.stdout, native);
    assert_eq!(lab.tool(inside).stdout, native);
}

#[test]
fn it_does_where_written_pages_may_not_run() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    lab.program("deny", "../direct_calls/deny_write_execute.c");
    require!(lab.try_tool("./deny true").status == 0, "PR_SET_MDWE");
    let native = bundled(&lab);
    assert_eq!(lab.tool(format!("./deny {READ}")).stdout, native);
    lab.tool(format!("sh -c 'rm -rf far && find root -name libc.so.6 -type f -exec cp {} {{}} \\;'", host::libc()));
    assert_eq!(lab.tool(format!("./deny {READ}")).stdout, native);
}

#[test]
fn signals_and_cancellation_reach_a_thread_that_waits_in_a_system_call() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    lab.program("blocked", "blocked.c -fexceptions");
    lab.tool(myldctl("bundle --output made ./blocked"));
    assert_eq!(lab.tool("made/bin/blocked open read sem_wait").said(), "open read sem_wait");
}
