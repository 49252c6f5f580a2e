//! Asking the loader's verdict on a file of a store, for the launch that it was recorded for.

use myld::arch::cpu::Cpu;
use myld::cache::{self, Criteria, Entry, Folder, Key, Mode, ProgramFile, ReplayContext, Stored, Unusable};
use myld::graph::inspect_file;
use myld::memory::Placer;
use myld::object::{Identity, Role};
use myld::plan::{launcher_at, launcher_beside};
use myld::sys::file::FileSystem;
use myld::text::{Text, split_path};

use crate::target::Target;

const FILES: &FileSystem = &FileSystem::OWN;

pub struct Examiner {
    cpu: Cpu,
    /// The loader's build id, if there is a loader to be found.
    build: Option<Text>,
}

/// A launcher is a loader of its own, and may be another build.
pub fn build_of_launcher(path: &[u8]) -> Option<Text> {
    let launcher = inspect_file(FILES, &launcher_at(FILES, path)?, Identity::apart(Role::Loader)).ok()?;
    launcher.build_id().map(<[u8]>::to_vec)
}

/// What a relocatable closure in this folder moves with.
pub fn top_of(folder: &Folder) -> Option<Text> {
    folder.resolved_path().map(|path| split_path(&path).0.to_vec())
}

impl Examiner {
    pub fn new(build: Option<&[u8]>) -> Examiner {
        Examiner { cpu: Cpu::read(), build: build.map(<[u8]>::to_vec) }
    }

    /// `entry` has this name in `folder`, and is for `program`.
    pub fn ask(
        &self,
        folder: &Folder,
        (name, mode): (&[u8], Mode),
        entry: Entry,
        program: &[u8],
    ) -> Result<(), Unusable> {
        let (key, own_build) = Key::recorded(mode, entry.key_and_facts()?.0).ok_or(Unusable::OtherBuild)?;
        let build = launcher_beside(program).and_then(|path| build_of_launcher(&path)).or(self.build.clone());
        let build = build.unwrap_or_else(|| own_build.to_vec());
        if build != own_build {
            return Err(Unusable::OtherBuild);
        }
        if key.file_name() != name {
            return Err(Unusable::Damaged);
        }
        let stored = Stored::new(entry, &key, &build, top_of(folder))?;
        let mut plan = Target::default().plan(FILES, Some(program));
        plan.follow_key(&key);
        // A launch that fails on this file uses no recording.
        let _ = plan.read_profile(FILES);

        let replay = stored.decode()?;
        let stamp = FILES.status(program).map_err(|_| replay.closure().program().changed())?.stamp;
        let criteria = Criteria { cpu: &self.cpu, hwcaps: &plan.hwcaps(&self.cpu), profiles: &plan.profiles() };
        let (first_library, placer) = (replay.closure().first_library(), &mut Placer::default());
        let context = &mut ReplayContext { first_library, placer, progress: &mut |_, _| {} };
        cache::judge(replay, &ProgramFile { path: program, stamp, file: None, address: None }, criteria, context)
            .map(drop)
    }
}
