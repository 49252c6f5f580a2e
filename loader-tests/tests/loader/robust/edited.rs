//! The system's own programs and libraries, after the tools that packagers use have edited them. Whatever glibc's
//! loader still runs, myld must run too.

use std::mem::offset_of;

use loader_tests::elf::{self, ProgramHeader};
use loader_tests::{Lab, host, require};

/// Debian links the first four for a fixed address.
const PROGRAMS: [&str; 20] = [
    "python3 -ISc 'print(6*7)'",
    "gcc -dumpversion",
    "gcov --version",
    "gcc-ar --version",
    "bash -c 'echo $((6*7))'",
    "dash -c 'echo ran'",
    "perl -e 'print 6*7'",
    "ls -d /",
    "sort --version",
    "expr 6 + 7",
    "grep -cP 'ro+t' /etc/group",
    "sed -n 1p /etc/group",
    "tar --version",
    "find / -maxdepth 0",
    "gzip --version",
    "getconf PAGESIZE",
    "getent group 0",
    "iconv -f latin1 -t utf8 /etc/group",
    "readelf --version",
    "patchelf --version",
];

/// Each with a command that needs it.
const LIBRARIES: [(&str, &str); 12] = [
    ("libc.so.6", "ls -d /"),
    ("libm.so.6", "perl -e 'print sin 1'"),
    ("libcrypt.so.1", "perl -e 'print crypt 1, 22'"),
    ("libgcc_s.so.1", "patchelf --version"),
    ("libstdc++.so.6", "patchelf --version"),
    ("libtinfo.so.6", "bash -c 'echo ran'"),
    ("libpcre2-8.so.0", "grep -cP 'ro+t' /etc/group"),
    ("libselinux.so.1", "ls -d /"),
    ("libacl.so.1", "tar --version"),
    ("libgmp.so.10", "expr 6 + 7"),
    ("libz.so.1", "dpkg-deb --version"),
    ("liblzma.so.5", "dpkg-deb --version"),
];

const EDITORS: &str = "loader-tests/target/elf-editors";
const PATCHELF_0_17: &str = "$editors/patchelf-0.17.2.4/bin/patchelf";
const PATCHELF_0_19: &str = "$editors/patchelf-0.19.3.0/bin/patchelf";
const DEBIANS_PATCHELF: &str = "patchelf";

#[derive(Clone, Copy, Debug)]
enum Edit {
    Rpath(&'static str),
    /// A path of more than a page.
    LongRpath(&'static str),
    Needed(&'static str),
    Interpreter(&'static str),
    Lief(&'static str),
    Strip,
    AddSection,
}

use Edit::*;

impl Edit {
    /// A tool may refuse a file, which then stays as it is.
    fn script(self) -> String {
        let each = |command: String| format!("for file in files/*; do {command} $file; done");
        match self {
            Rpath(tool) => each(format!("{tool} --set-rpath '$ORIGIN/../absent'")),
            LongRpath(tool) => each(format!("{tool} --force-rpath --set-rpath {}", "/absent:".repeat(600) + "/absent")),
            Needed(tool) => each(format!("{tool} --add-needed libutil.so.1")),
            Interpreter(tool) => each(format!("{tool} --set-interpreter {}{}", "/.".repeat(40), host::SYSTEM_LOADER)),
            Lief(change) => format!("PYTHONPATH=$editors/lief-1.0.0 python3 $fixtures/with_lief.py {change} files/*"),
            Strip => each("strip --remove-section=.gnu_debuglink".to_owned()),
            AddSection => each("objcopy --add-section .extra=/etc/group".to_owned()),
        }
    }
}

fn name_of(command: &str) -> &str {
    command.split(' ').next().unwrap()
}

/// Prints a line for each launch, which begins with its status. A program is mapped first by the kernel, then by the
/// loader.
fn launches() -> String {
    let mut lines = Vec::new();
    for command in PROGRAMS {
        lines.push(format!("files/{command}"));
        lines.push(format!("LD_BIND_NOW=1 $loader files/{command}"));
    }
    lines.extend(LIBRARIES.map(|(library, command)| format!("LD_PRELOAD=files/{library} {command}")));
    let report =
        |line: &String| format!("output=$({line} 2>&1); echo $? {} $output\n", shlex::try_quote(line).unwrap());
    format!("set -f; ulimit -c 0; loader={}\n{}", host::SYSTEM_LOADER, lines.iter().map(report).collect::<String>())
}

/// Applies the edits in turn, and compares the loaders after each.
fn compare(edits: &[Edit]) {
    // The cache sees only what the loader has made of a file.
    let (lab, checkout) = (Lab::new(), host::checkout().display());
    require!(
        host::checkout().join(EDITORS).exists() && host::root_under_test().is_none(),
        "scripts/helpers/get-elf-editors"
    );
    require!(host::has_own_kernel() && host::can_unshare_mounts(), "mount namespaces");
    let libc = host::libc();
    let programs = PROGRAMS.map(|command| format!("/usr/bin/{}", name_of(command)));
    let libraries = LIBRARIES.map(|(name, _)| libc.replace("libc.so.6", name));
    lab.tool(format!("install -D -t files {} {}", programs.join(" "), libraries.join(" ")));
    lab.write("launches", launches());

    let mut differences = Vec::new();
    for edit in edits {
        let folders = format!("editors='{checkout}/{EDITORS}' fixtures='{checkout}/loader-tests/fixtures/robust'");
        lab.write("edit", format!("{folders}\ncksum files/* >before\n{}\ncksum files/* >after", edit.script()));
        lab.tool("sh edit");
        assert_ne!(lab.read("before"), lab.read("after"), "{edit:?} has changed nothing");
        let theirs = lab.tool("sh launches").stdout;
        let ours = lab.command("sh launches").in_system_place().once().stdout;
        assert_eq!(theirs.lines().count(), ours.lines().count());
        let has_run = |line: &str| line.starts_with("0 ") && !line.contains("cannot be preloaded");
        let ran: Vec<_> = theirs.lines().zip(ours.lines()).filter(|(theirs, _)| has_run(theirs)).collect();
        assert!(ran.len() >= 30, "{edit:?} has broken most files");
        differences.extend(ran.iter().filter(|(theirs, ours)| theirs != ours).map(|it| format!("{edit:?}: {}", it.1)));
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

fn patched_again_and_again(tool: &'static str) {
    compare(&[Rpath(tool), Needed(tool), LongRpath(tool), Interpreter(tool), Strip]);
}

#[test]
fn by_debians_patchelf() {
    patched_again_and_again(DEBIANS_PATCHELF);
}

#[test]
fn by_patchelf_0_17() {
    patched_again_and_again(PATCHELF_0_17);
}

#[test]
fn by_patchelf_0_19() {
    patched_again_and_again(PATCHELF_0_19);
}

#[test]
fn by_each_patchelf_in_turn() {
    compare(&[Interpreter(DEBIANS_PATCHELF), LongRpath(PATCHELF_0_19), Needed(PATCHELF_0_17), AddSection]);
}

#[test]
fn by_lief_and_then_the_others() {
    compare(&[Lief("names"), Needed(DEBIANS_PATCHELF), LongRpath(PATCHELF_0_19), Strip]);
}

#[test]
fn by_the_others_and_then_lief() {
    compare(&[AddSection, Strip, Rpath(PATCHELF_0_17), Lief("segment"), Interpreter(PATCHELF_0_19)]);
}

/// patchelf leaves this where a table grows and its segment does not.
#[test]
fn a_table_may_run_on_into_the_rest_of_its_segments_last_page() {
    for flags in ["", "--add-needed libm.so.6"] {
        let lab = Lab::new();
        lab.part("libcut.so", "-Wl,-z,separate-code");
        lab.program("app", "caller.c -DCALLS=who libcut.so");
        if !flags.is_empty() {
            lab.tool(format!("patchelf {flags} libcut.so"));
        }
        lab.edit("libcut.so", |file| {
            // Tables come last in the link editor's first segment, and in the one that patchelf adds.
            let loads = elf::program_headers(file, libc::PT_LOAD);
            let header = if flags.is_empty() { loads[0] } else { loads[loads.len() - 1] };
            for field in [offset_of!(ProgramHeader, p_filesz), offset_of!(ProgramHeader, p_memsz)] {
                let shorter = elf::number(file, header + field, 8) - 12;
                elf::put(file, header + field, &shorter.to_le_bytes());
            }
        });
        lab.run("./app").prints("cut");
    }
}
