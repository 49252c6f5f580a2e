//! What `myldctl bundle` says of the folder that it has made.

use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use super::contents::{Contents, Kind};
use super::libraries::{Libraries, Program, path_of};
use super::train::Outside;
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
    /// What other users cannot read, and the bundle therefore lacks.
    left_out: Vec<Name>,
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
        outside: Outside,
    ) -> Report {
        let Contents { items, privacy, .. } = contents;
        let files = items.values().filter(|item| matches!(item.kind, Kind::File | Kind::Program));
        let private = files.map(|item| &item.source).filter(|file| privacy.is_private(file).unwrap_or(true));
        Report {
            output: Name::of_path(output),
            bytes,
            programs: programs.iter().map(|program| Name::of_path(output.join(&program.place))).collect(),
            libraries: libraries.bundled.len(),
            host_libraries: libraries.hosts.iter().cloned().collect(),
            outside,
            left_out: privacy.left_out.iter().filter(|path| !contents.has(path)).map(Name::of_path).collect(),
            private: private.map(Name::of_path).collect(),
        }
    }

    pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
        let (programs, libraries) = (count(report.programs.len(), "program"), count(report.libraries, "library"));
        let size = report.bytes as f64 / f64::from(1 << 20);
        writeln!(out, "{}: {programs} and {libraries}, {size:.1} MiB", paint(STRONG, &report.output))?;
        let lines = |names: &[Name]| names.iter().map(Name::to_string).collect();
        let sections: [(&str, Vec<String>); 6] = [
            ("Start:", lines(&report.programs)),
            ("Libraries left to the host:", lines(&report.host_libraries)),
            ("Left out, as other users cannot read them (--include-private takes them):", lines(&report.left_out)),
            ("Other users cannot read these, nor their copies in the bundle:", lines(&report.private)),
            ("The run started these programs, which are not in the bundle:", lines(&report.outside.programs)),
            (
                "The run read these files, which are not in the bundle (--include adds one):",
                groups(&report.outside.files),
            ),
        ];
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(out, "{title}")?;
            lines.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        }
        Ok(())
    }
}

/// A line for each run of sorted files that lie together, with the folder that has them all.
fn groups(files: &[Name]) -> Vec<String> {
    let paths: Vec<&Path> = files.iter().map(|name| path_of(&name.0)).collect();
    let line = |group: &[&Path]| {
        let has_all = |folder: &&Path| group.iter().all(|path| path.starts_with(folder));
        let shown = Name::of_path(group[0].ancestors().find(has_all).unwrap_or(group[0]));
        if group.len() == 1 { shown.to_string() } else { format!("{shown} ({})", count(group.len(), "file")) }
    };
    paths.chunk_by(|one, next| one.iter().take(GROUP_DEPTH).eq(next.iter().take(GROUP_DEPTH))).map(line).collect()
}
