//! `myldctl libc`, and launches on the glibcs that it adds.
//!
//! A "newer" glibc is the system's with another release number, and with one symbol version renamed. No test writes to
//! the machine's own folders.

use std::fs;

use bstr::ByteSlice;
use loader_tests::processor::{LOADER_NAME, MULTIARCH_FOLDER};
use loader_tests::{Lab, Outcome, captures, host, require};

use super::learn::as_user;
use super::run::install;

const SETS: &str = "home/.local/share/myld/libc";

/// Makes `GLIBC_2.24`, which only quick_exit has, `GLIBC_2.90`: its name, and the hash of that.
fn move_version_to_future(file: &mut Vec<u8>) {
    let (old_hash, new_hash) = (0x0696_9184_u32.to_le_bytes(), 0x0696_9110_u32.to_le_bytes());
    *file = file.replace(b"GLIBC_2.24\0", b"GLIBC_2.90\0").replace(old_hash, new_hash);
}

/// Makes a root named after the release, with a glibc that calls itself so.
fn make_root(lab: &Lab, release: &str, has_future_version: bool) {
    let (from, to) = (MULTIARCH_FOLDER, format!("{release}{MULTIARCH_FOLDER}"));
    let converters = "gconv/gconv-modules* gconv/EUC-JP.so gconv/libJIS.so";
    let copy = format!("cd {from} && cp -rL --parents libc.so.6 libm.so.6 libgcc_s.so.1 {LOADER_NAME} {converters}");
    lab.tool(format!("sh -c 'mkdir -p {to} && {copy} {{dir}}/{to}'"));
    // libc's constants are linked at their file offsets.
    let symbols = lab.tool(format!("sh -c 'nm -D {to}/libc.so.6 | grep __nptl_version'")).stdout;
    let at = usize::from_str_radix(&captures(r"^(\w+) ", &symbols)[0], 16).unwrap();
    lab.edit(&format!("{to}/libc.so.6"), |libc| {
        libc[at..at + 4].copy_from_slice(release.as_bytes());
        let build_id = libc.find(b"\x03\0\0\0GNU\0").unwrap() + 8;
        libc[build_id..build_id + 4].copy_from_slice(release.as_bytes());
        if has_future_version {
            move_version_to_future(libc);
        }
    });
}

/// Has `./old`, which runs on the system's glibc; `./new`, which needs more; and the root `2.92`, which has that.
fn sets_lab() -> Lab {
    let lab = install();
    lab.program("old", "app.c");
    lab.write("new", lab.read("old"));
    lab.edit("new", move_version_to_future);
    make_root(&lab, "2.92", true);
    lab.tool("mkdir home");
    if host::is_root() {
        lab.tool("chown 65534 home");
    }
    lab
}

macro_rules! lab {
    () => {{
        require!(host::testing_myld(), "myld as the loader under test");
        sets_lab()
    }};
}

fn run(lab: &Lab, line: &str) -> Outcome {
    lab.command(as_user(line)).myld_only().once()
}

#[track_caller]
fn assert_prints(lab: &Lab, line: &str, expected: &str) {
    assert_eq!(run(lab, line).exits(0).said(), expected);
}

#[test]
fn a_program_moves_only_if_it_must_and_takes_all_of_glibc_along() {
    let lab = lab!();
    run(&lab, "./new")
        .exits(1)
        .shows("version `GLIBC_2.90' not found")
        .shows("fix: .*myldctl libc add")
        .lacks("--libc");
    run(&lab, "./myldctl libc add 2.92")
        .exits(0)
        .shows(&format!("^added glibc 2.92, libgcc_s.* in {{dir}}/{SETS}/2.92$"));
    lab.tool("rm -r 2.92");
    for start in ["", "./myld"] {
        let by_path = format!("{MULTIARCH_FOLDER}/libm.so.6");
        assert_prints(&lab, &format!("{start} ./new {by_path} libm.so.6 user"), "2.92 2.92 2.92 root");
        assert_prints(&lab, &format!("{start} ./new iconv converters"), "2.92 あ 2.92 2.92");
        assert_prints(&lab, &format!("LD_LIBRARY_PATH={MULTIARCH_FOLDER} {start} ./new"), "2.92");
        assert_prints(&lab, &format!("{start} ./old libm.so.6"), "system system");
        assert_prints(&lab, &format!("{start} ./new '!./old' '!./new'"), "2.92 system 2.92");
    }
    run(&lab, "./new libresolv.so.2").shows("libresolv.so.2: cannot open shared object file");
    let environment = |program| run(&lab, &format!("{program} '!env'")).stdout.lines().skip(1).collect::<String>();
    assert_eq!(environment("./new"), environment("./old"));
    let complaints = run(&lab, "sh -c 'LD_PRELOAD=absent.so ./new'").stderr;
    assert_eq!(complaints.matches("cannot be preloaded").count(), 1);

    run(&lab, "LD_DEBUG=libs ./myld ./new").shows("using the added glibc 2.92 in");
    run(&lab, "./myld --list ./new").exits(0).shows("libc.so.6 => .*/2.92/libc.so.6").lacks("not found");
    run(&lab, "./myldctl tree ./new").exits(0).shows(r"2.92/libc.so.6 \[added libc\]");
    run(&lab, "./myldctl check ./new").exits(0).shows("needs glibc 2.90 or later; found 2.92, added in");
    run(&lab, "./myldctl tree --all ./new").shows(&format!(r"2.92/{LOADER_NAME} \[interpreter\]"));
    run(&lab, "./myldctl doctor").shows("^added +glibc 2.92");
    run(&lab, "./myldctl libc list --json").shows(r#""release": "2.92""#);
    run(&lab, "strace -e trace=%file ./old").exits(0).lacks("myld/libc");

    run(&lab, "./myldctl libc remove 2.92").exits(0);
    run(&lab, "./myldctl libc remove 2.92").exits(2).shows("has not been added");
    assert_prints(&lab, &format!("ls -A {SETS}"), "index");
    run(&lab, "./new").exits(1);
}

#[test]
fn the_oldest_sufficient_set_is_chosen_and_a_recording_follows_the_sets() {
    let lab = lab!();
    make_root(&lab, "2.91", true);
    make_root(&lab, "2.89", false);
    let assert_cached_on = |release: &str| {
        let launch = || run(&lab, "MYLD_CACHE_DIR={dir}/home/cache LD_DEBUG=cache ./new iconv");
        let hit = (0..8).map(|_| launch()).find(|it| {
            assert_eq!(it.said(), format!("{release} あ"));
            it.stderr.contains("hit")
        });
        hit.expect("no launch was a hit").shows(&format!("using the added glibc {release}"));
    };
    for (change, chosen) in [("add 2.92", "2.92"), ("add 2.89", "2.92"), ("add 2.91", "2.91"), ("remove 2.91", "2.92")]
    {
        run(&lab, &format!("./myldctl libc {change}")).exits(0);
        assert_cached_on(chosen);
    }
    run(&lab, "HOME=/ MYLD_CACHE_DIR={dir}/home/cache ./new").exits(1);

    // Once the system's own glibc has the version, the program goes back to that.
    let libc = format!("{MULTIARCH_FOLDER}/libc.so.6");
    lab.write("system/libc.so.6", fs::read(libc).unwrap());
    let launch = "MYLD_CACHE=closure MYLD_CACHE_DIR={dir}/home/cache LD_LIBRARY_PATH={dir}/system LD_DEBUG=cache ./new";
    assert!((0..4).any(|_| run(&lab, launch).shows("^2.92$").stderr.contains("hit")));
    lab.edit("system/libc.so.6", move_version_to_future);
    assert_prints(&lab, launch, "system");
}

#[test]
fn a_plugin_or_a_bundle_gets_the_set_that_the_user_names() {
    let lab = lab!();
    lab.library("plugin.so", "plugin.c");
    lab.edit("plugin.so", move_version_to_future);
    lab.compile("host", "app.c -Dquick_exit=exit");
    run(&lab, "./myldctl libc add 2.92").exits(0);
    run(&lab, "./myld --explain ./host ./plugin.so").shows("^system$").shows("fix: .*myld --libc RELEASE");
    run(&lab, "./myldctl check plugin.so").exits(1).shows("myld --libc RELEASE");
    run(&lab, "./myldctl check --libc 2.92 plugin.so").exits(0);
    for start in ["./myld --libc 2.92", "MYLD_LIBC=2.92 ./myld", "MYLD_LIBC=2.1 ./myld --libc 2.92"] {
        run(&lab, &format!("{start} ./host ./plugin.so")).exits(0).shows("^2.92$").lacks("not found");
    }
    assert_prints(&lab, "./myld --libc 2.92 ./host '!./old'", "2.92 system");
    assert_prints(&lab, &format!("MYLD_LIBC=2.{} ./old", host::glibc_release()), "system");
    assert_prints(&lab, "./myldctl run --libc 2.92 -- ./host '!./host'", "2.92 2.92");
    assert_prints(&lab, "./myldctl run -- sh -c './new && ./host'", "2.92 system");
    run(&lab, "./myldctl run --libc 2.93 -- ./host").exits(125).shows("glibc 2.93 has not been added");
    run(&lab, "./myld --libc 2.93 ./host").exits(127).shows("glibc 2.93 has not been added").shows("2.92 is in");
    run(&lab, "./myld --libc ../2.92 ./host").exits(127).shows("a release such as");

    run(&lab, "./myldctl bundle --libc 2.92 --output home/named ./host").exits(0);
    run(&lab, "./myldctl bundle --output home/chosen ./host ./new").exits(0);
    run(&lab, "./myldctl libc remove 2.92").exits(0);
    for program in ["named/bin/host", "chosen/bin/host", "chosen/bin/new"] {
        run(&lab, &format!("LD_DEBUG=files home/{program} iconv")).exits(0).shows("^あ$").shows("2.92/libc.so.6");
    }
}

#[test]
fn packages_are_read_and_the_newer_runtime_library_wins() {
    let lab = lab!();
    lab.write(
        "future.map",
        "GLIBCXX_9 { future; };".to_owned() + &(0..200).map(|n| format!("V{n} {{}};")).collect::<String>(),
    );
    lab.compile(
        "libstdc++.so.6.0.99",
        "runtime.c -DLIBRARY -shared -fPIC -Wl,-soname,libstdc++.so.6,--version-script=future.map",
    );
    lab.program("cxx", "runtime.c libstdc++.so.6.0.99");
    lab.tool("install -D libstdc++.so.6.0.99 runtime/usr/lib64/libstdc++.so.6.0.99");
    // As in conda-forge's sysroot.
    lab.write(&format!("2.92{MULTIARCH_FOLDER}/gconv/gconv-modules.cache"), "");
    let pack = |root: &str, compression: &str| {
        let control = "Package: test\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n";
        lab.write(&format!("{root}/DEBIAN/control"), control);
        lab.tool(format!("dpkg-deb -Z{compression} -z1 --build {root} {root}.{compression}.deb"));
    };
    [("2.92", "gzip"), ("runtime", "xz"), ("runtime", "zstd")].into_iter().for_each(|(root, how)| pack(root, how));

    run(&lab, "./myldctl libc add 2.92.gzip.deb").exits(0);
    run(&lab, "./cxx").exits(1).shows("fix: .*newer libstdc...so.6 with `myldctl libc add");
    for runtime in ["runtime.xz.deb", "runtime.zstd.deb", "runtime"] {
        run(&lab, &format!("./myldctl libc add 2.92.gzip.deb {runtime}")).exits(0).shows(r"\(GLIBCXX_9\)");
        assert_prints(&lab, "./cxx", "future");
    }
    assert_prints(&lab, "./new iconv", "2.92 あ");

    lab.write("cut.deb", &lab.read("2.92.gzip.deb")[..200_000]);
    let refusals = [
        ("cut.deb", "cannot read cut.deb"),
        ("old", "not a .deb file"),
        ("runtime", "found no libc.so.6"),
        ("2.92 2.92.gzip.deb", "one glibc at a time"),
    ];
    for (paths, why) in refusals {
        run(&lab, &format!("./myldctl libc add {paths}")).exits(2).shows(why);
    }
    assert_prints(&lab, &format!("ls -A {SETS}"), "2.92 index");
}

#[test]
fn a_set_that_another_user_could_have_written_is_not_used() {
    let lab = lab!();
    run(&lab, "./myldctl libc add 2.92").exits(0);
    for path in ["", "index", "2.92", "2.92/libc.so.6"] {
        lab.tool(format!("chmod o+w {SETS}/{path}"));
        run(&lab, "./new").exits(1).shows("version `GLIBC_2.90' not found");
        run(&lab, "./myld --libc 2.92 ./new").exits(127).shows("another user could have written it|not permitted");
        lab.tool(format!("chmod o-w {SETS}/{path}"));
        assert_prints(&lab, "./new", "2.92");
    }
    run(&lab, "GLIBC_TUNABLES=glibc.rtld.enable_secure=1 MYLD_LIBC=2.92 ./new").exits(1).shows("not found");
}

#[test]
fn roots_set_serves_every_user_but_no_privileged_program() {
    require!(host::is_root() && host::can_unshare_mounts(), "root, and mount namespaces");
    let lab = lab!();
    lab.tool("sh -c 'mkdir etc lib && cp /etc/ld.so.cache etc && install -m 4755 new privileged'");
    let in_system = |line: &str| lab.command(line).mount("etc", "/etc").mount("lib", "/var/lib").myld_only().once();
    in_system("sh -c 'umask 77 && ./myldctl libc add 2.92'").exits(0).shows("in /var/lib/myld/libc/2.92$");
    assert_eq!(in_system(&as_user("./new iconv")).exits(0).said(), "2.92 あ");
    in_system(&as_user("./privileged")).exits(1).shows("version `GLIBC_2.90' not found");
    in_system(&as_user("./myldctl libc remove 2.92")).exits(2).shows("only root can remove it");
}
