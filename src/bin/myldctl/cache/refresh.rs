//! Building the system's prebuilt closures again, once their files or the loader have changed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use myld::cache::{FileKind, Mode, RecordedProgram, UsedFiles};

use super::build::system_folder;
use super::folder::{Contents, prebuilt_store, summarize};
use super::{recorder, verdict};
use crate::output::{self, Name, count, with_progress};
use crate::process::in_parallel;
use crate::system::Loader;

/// One that cannot be built as it was, as its program is gone or it was made with variables, is removed.
pub fn run(loader: &Loader) -> Result<()> {
    let (_, Some(Contents { folder, files })) = summarize(&prebuilt_store(system_folder())) else { return Ok(()) };
    let mut stale = Vec::new();
    for file in with_progress("checking", &files).filter(|file| file.kind == FileKind::Recording(Mode::Prebuilt)) {
        let Some(recorded) = folder.open_file(&file.name).ok().as_ref().and_then(RecordedProgram::of) else { continue };
        if verdict::ask(&folder, &file.name, Mode::Prebuilt, loader.build_id()).is_err() {
            stale.push((file, recorded.path));
        }
    }
    let outcomes = in_parallel("building", &stale, |(_, program)| {
        let mut command = recorder::command(&loader.path);
        recorder::run(command.env_clear().arg("--prebuild").arg(system_folder()).arg(OsStr::from_bytes(program)))
    });
    let mut rebuilt = 0;
    for ((file, _), outcome) in stale.into_iter().zip(outcomes) {
        if outcome?.file == Some(Name::of(&file.name)) {
            rebuilt += 1;
        } else {
            let list_name = UsedFiles::name_beside(&file.name);
            let lists = files.iter().filter(|it| it.name.starts_with(&list_name));
            // What stays behind is only rejected.
            let _ = [file].into_iter().chain(lists).try_for_each(|it| folder.remove(&it.name));
        }
    }
    if rebuilt == 0 {
        return Ok(());
    }
    output::print(|out| writeln!(out, "rebuilt {} in {}", count(rebuilt, "closure"), Name::of_path(system_folder())))
}
