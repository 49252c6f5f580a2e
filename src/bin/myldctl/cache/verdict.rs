//! Asking the loader's verdict on a file of a store, for the launch that it was recorded for.

use myld::arch::cpu::Cpu;
use myld::cache::{
    self, Anchor, Entry, Folder, Key, Mode, ProgramFile, RecordedProgram, ReplayContext, Stored, Unusable,
};
use myld::graph::inspect_file;
use myld::memory::Placer;
use myld::object::{Identity, Role};
use myld::plan::{launcher_at, launcher_beside};
use myld::sys::Errno;
use myld::sys::file::FileSystem;
use myld::text::Text;

use crate::target::Target;

const FILES: &FileSystem = &FileSystem::OWN;

/// A launcher is a loader of its own, and may be another build.
pub fn build_of_launcher(path: &[u8]) -> Option<Text> {
    inspect_file(FILES, &launcher_at(FILES, path)?, Identity::apart(Role::Loader)).ok()?.build_id().map(<[u8]>::to_vec)
}

/// The program that a recording is for, where a launch would have it today. That of a damaged file is unknown.
pub fn program_of(folder: &Folder, name: &[u8]) -> Result<RecordedProgram, Unusable> {
    let file = folder.open_file(name)?;
    let (program, top) = (RecordedProgram::of(&file).ok_or(Unusable::Damaged)?, folder.top());
    let entry = match Entry::read(file) {
        Err(Unusable::OtherBuild) => return Ok(program),
        entry => entry?,
    };
    let mut closure = entry.closure()?;
    top.as_deref().and_then(Anchor::new).inspect(|&anchor| closure.relocate(anchor));
    Ok(RecordedProgram { path: closure.program().path.to_vec(), ..program })
}

pub fn is_gone(program: &[u8]) -> bool {
    matches!(FILES.status(program), Err(Errno::NOENT | Errno::NOTDIR))
}

/// `build` is the loader's build id, if there is a loader to be found.
pub fn ask(folder: &Folder, name: &[u8], mode: Mode, build: Option<&[u8]>) -> Result<(), Unusable> {
    let (entry, path) = (Entry::read(folder.open_file(name)?)?, &program_of(folder, name)?.path);
    let (key, own_build) = Key::recorded(mode, entry.key_and_facts()?.0).ok_or(Unusable::OtherBuild)?;
    let (launchers, own_build) = (launcher_beside(path).and_then(|it| build_of_launcher(&it)), own_build.to_vec());
    if launchers.as_deref().or(build).is_some_and(|build| build != own_build) {
        return Err(Unusable::OtherBuild);
    }
    if key.file_name() != name {
        return Err(Unusable::Damaged);
    }
    let stored = Stored::new(entry, &key, &own_build, folder.top())?;
    let mut plan = Target::default().plan(FILES, Some(path));
    plan.follow_key(&key);
    // A launch that fails on this file uses no recording.
    let _ = plan.read_profile(FILES);

    let (replay, cpu) = (stored.decode()?, &stored.cpu.unwrap_or_else(Cpu::read));
    let stamp = FILES.status(path).map_err(|_| replay.closure.program().changed())?.stamp;
    let (first_library, placer) = (replay.closure.first_library(), &mut Placer::default());
    let (hwcaps, profiles) = (&plan.hwcaps(cpu), &plan.profiles());
    let context = &mut ReplayContext { cpu, hwcaps, profiles, first_library, placer, progress: &mut |_, _| {} };
    cache::judge(replay, &ProgramFile { path, stamp, file: None, address: None }, context).map(drop)
}
