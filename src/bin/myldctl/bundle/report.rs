//! What `myldctl bundle` says of the folder that it has made.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::Serialize;

use super::contents::{Contents, Kind};
use super::libraries::{Libraries, path_of};
use super::programs::Program;
use super::train::{Outside, Seen, Unwatched};
use crate::output::{Name, STRONG, count, paint};

/// Files are summed up by this many components of their paths, the root included.
const GROUP_DEPTH: usize = 4;

#[derive(Serialize)]
pub struct Report {
    output: Name,
    bytes: u64,
    programs: Vec<Name>,
    libraries: usize,
    /// Those that the programs need or opened, and the host is to provide.
    host_libraries: Vec<Name>,
    outside: Outside,
    unwatched: Vec<Unwatched>,
    /// The files that are set-user-ID or set-group-ID or have capabilities, as their copies do not.
    lost_privileges: Vec<Name>,
    /// What other users cannot read, and the bundle therefore lacks.
    left_out: Vec<Name>,
    /// Those of them that this user cannot read either.
    unreadable: Vec<Name>,
    /// What they cannot read in the bundle either.
    private: Vec<Name>,
}

impl Report {
    pub fn new(
        output: &Path,
        bytes: u64,
        programs: &[Program],
        libraries: &Libraries,
        contents: &Contents,
        seen: &Seen,
    ) -> Report {
        let Contents { items, privacy, .. } = contents;
        let files = items.values().filter(|item| matches!(item.kind, Kind::File | Kind::Program | Kind::Script));
        let files: BTreeSet<_> = files.map(|item| &item.source).collect();
        let private = files.iter().filter(|file| privacy.is_private(file).unwrap_or(true));
        let left_out = privacy.left_out.iter().filter(|path| !contents.has(path));
        let mut places = BTreeSet::new();
        let programs = programs.iter().filter(|program| places.insert(&program.place));
        Report {
            output: Name::of_path(output),
            bytes,
            programs: programs.map(|program| Name::of_path(output.join(&program.place))).collect(),
            libraries: libraries.bundled.len(),
            host_libraries: libraries.hosts.iter().cloned().collect(),
            outside: seen.outside(contents),
            unwatched: seen.unwatched.iter().cloned().collect(),
            lost_privileges: files.iter().filter(|file| has_privileges(file)).map(Name::of_path).collect(),
            unreadable: left_out.clone().filter(|path| File::open(path).is_err()).map(Name::of_path).collect(),
            left_out: left_out.map(Name::of_path).collect(),
            private: private.map(Name::of_path).collect(),
        }
    }

    pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
        let (programs, libraries) = (count(report.programs.len(), "program"), count(report.libraries, "library"));
        let size = report.bytes as f64 / f64::from(1 << 20);
        writeln!(out, "{}: {programs} and {libraries}, {size:.1} MiB", paint(STRONG, &report.output))?;
        let lines = |names: &[Name]| names.iter().map(Name::to_string).collect();
        let Outside { programs: started, files, hosts_own, read_statically } = &report.outside;
        let includable = without(&without(files, hosts_own), read_statically);
        let sections: [(&str, Vec<String>); _] = [
            ("Start:", lines(&report.programs)),
            ("Libraries left to the host:", lines(&report.host_libraries)),
            (
                "These lose their privileges (set-user-ID, set-group-ID or capabilities):",
                lines(&report.lost_privileges),
            ),
            (
                "Left out, as other users cannot read them (--include-private takes them):",
                lines(&without(&report.left_out, &report.unreadable)),
            ),
            ("Left out, as you cannot read them:", lines(&report.unreadable)),
            ("Other users cannot read these, nor their copies in the bundle:", lines(&report.private)),
            (
                "Training could not watch all that these processes did, so the bundle may lack what they load:",
                report.unwatched.iter().map(Unwatched::to_string).collect(),
            ),
            ("The run started these programs, which are not in the bundle:", lines(started)),
            ("The run read these files, of which each host has its own:", groups(hosts_own)),
            ("A static program read these files, and will look for them on the host:", groups(read_statically)),
            ("The run read these files, which are not in the bundle (--include adds one):", groups(&includable)),
        ];
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(out, "{title}")?;
            lines.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        }
        Ok(())
    }
}

fn without(all: &[Name], some: &[Name]) -> Vec<Name> {
    let some: BTreeSet<_> = some.iter().collect();
    all.iter().filter(|name| !some.contains(name)).cloned().collect()
}

fn has_privileges(file: &Path) -> bool {
    // Without the group's permission to execute, its bit gives nothing.
    let has_all = |bits| file.metadata().is_ok_and(|status| status.mode() & bits == bits);
    has_all(libc::S_ISUID)
        || has_all(libc::S_ISGID | libc::S_IXGRP)
        || rustix::fs::getxattr(file.as_os_str().as_bytes(), "security.capability", &mut [0u8; 0][..]).is_ok()
}

/// A line for each run of sorted files that lie together, with the folder that has them all.
fn groups(files: &[Name]) -> Vec<String> {
    let paths: Vec<&Path> = files.iter().map(|name| path_of(&name.0)).collect();
    let line = |group: &[&Path]| {
        let has_all = |folder: &&Path| group.iter().all(|path| path.starts_with(folder));
        let shown = Name::of_path(group[0].ancestors().find(has_all).unwrap_or(group[0]));
        if group.len() == 1 { shown.to_string() } else { format!("{shown} ({})", count(group.len(), "file")) }
    };
    // To include a folder such as /usr/lib/x86_64-linux-gnu would bring all the system's libraries.
    let depth = |path: &Path| GROUP_DEPTH + path.iter().filter(|it| it.as_bytes().ends_with(b"-linux-gnu")).count();
    paths.chunk_by(|one, next| one.iter().take(depth(one)).eq(next.iter().take(depth(one)))).map(line).collect()
}
