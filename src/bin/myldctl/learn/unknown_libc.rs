//! The libc that is to be learned, and the steps from its file to a tested profile.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use myld::arch::LOADER_SONAME;
use myld::glibc::library;
use myld::glibc::profile::{LibcFingerprint, OwnLoader, Profile, learned};
use myld::object::{Object, Role};

use super::draft::Draft;
use super::probe::{Probe, Task};
use super::self_test::{RSEQ, SelfTest};
use super::{global, link_map, processor, read_only, thread, tunables};
use crate::output::Name;
use crate::paths::path_of;
use crate::system::{self, Loader};

pub struct UnknownLibc {
    path: PathBuf,
    object: Object,
    fingerprint: LibcFingerprint,
}

impl UnknownLibc {
    /// Runs none of its code.
    pub fn open(path: &Path) -> Result<UnknownLibc> {
        let path = std::path::absolute(path)?;
        let (object, shown) = (system::map_file(&path, Role::Library)?, Name::of_path(&path));
        ensure!(object.soname() == Some(library::SONAME), "{shown} is not glibc's {}", Name::of(library::SONAME));
        let fingerprint = LibcFingerprint::of_libc(&|name| library::symbol_bytes(&object, name));
        let fingerprint = fingerprint.with_context(|| format!("{shown} is older than glibc 2.34"))?;
        Ok(UnknownLibc { path, object, fingerprint })
    }

    pub fn object(&self) -> &Object {
        &self.object
    }

    /// Of its profile, in the folders where the loader looks.
    pub fn file_name(&self) -> Result<Vec<u8>> {
        let advice = "write the profile with --output, and name it in MYLD_PROFILE";
        let id =
            self.object.build_id().with_context(|| format!("{} has no build id: {advice}", Name::of_path(&self.path)));
        id.map(learned::file_name)
    }

    /// The text of a profile that has passed the self-test.
    pub fn learn(&self, name: &str, myld: &Loader) -> Result<String> {
        self.try_to_learn(name, myld).with_context(|| format!("cannot learn {}", Name::of_path(&self.path)))
    }

    /// The self-test, with a profile that exists.
    pub fn test(&self, profile: &Profile, myld: &Loader) -> Result<()> {
        let (probe, _) = self.probe()?;
        let test = SelfTest::new(&probe, &myld.path, profile.text().into_owned())?;
        test.processor().and_then(|()| test.services())
    }

    fn probe(&self) -> Result<(Probe, OwnLoader)> {
        let own_loader = OwnLoader::of(self.path.as_os_str().as_bytes());
        let own_loader = own_loader.with_context(|| format!("its own {} is not beside it", Name::of(LOADER_SONAME)))?;
        Ok((Probe::new(&self.path, path_of(&own_loader.path))?, own_loader))
    }

    fn try_to_learn(&self, name: &str, myld: &Loader) -> Result<String> {
        let (probe, own_loader) = self.probe()?;
        let mut draft = Draft::default();
        draft.put("name", name);
        draft.put("version", self.fingerprint.version);
        self.object.build_id().map(|id| draft.put("build_id", Name(learned::hexadecimal(id))));

        let seen = probe.observe(Task { variables: &[RSEQ], ..Task::new("all") })?;
        let processor = processor::learn(&probe, &seen, self.fingerprint.version, &mut draft)?;
        global::learn(&probe, &seen, &mut draft)?;
        read_only::learn(&probe, &seen, processor.span, &mut draft)?;
        link_map::learn(&probe, &seen, &mut draft)?;
        thread::learn(&seen, &mut draft)?;
        tunables::learn(&probe, &own_loader, &mut draft)?;

        // No value shows by which rules the loader tunes libc, so each release's are tried.
        let mut first_failure = None;
        for tuning in processor.tunings {
            draft.put("cpu.tuning", tuning);
            let test = SelfTest::new(&probe, &myld.path, draft.to_string())?;
            myld.check_that_it_picks(test.profile, &self.object)?;
            match test.processor() {
                Ok(()) => return test.services().map(|()| draft.to_string()),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        Err(first_failure.unwrap_or_else(|| anyhow!("no rules are known")).context("cannot establish cpu.tuning"))
    }
}
