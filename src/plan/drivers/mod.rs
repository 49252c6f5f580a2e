//! A host's drivers may need a newer copy of a library than a bundle has. A process has one library of each name, and
//! has most of them before it asks for a driver. So the choice is part of the plan.

mod compare;
mod needs;

use alloc::boxed::Box;
use alloc::vec::Vec;

use self::needs::DriverNeeds;
use super::bundle::launcher_beside;
use super::model::{Action, Plan};
use crate::cache::{Key, Memo, Mode};
use crate::search::bundle::Bundle;
use crate::search::{Attempt, Hwcaps};
use crate::sys::file::FileSystem;
use crate::sys::process::clock;
use crate::sys::sandbox;
use crate::text;
use crate::text::Text;

impl Plan {
    /// Takes the host's copy of each library that its drivers need, if that is newer than the bundle's.
    #[cold]
    pub fn take_newer_libraries(&mut self, host: &FileSystem) {
        if let Some(bundle) = self.bundle {
            self.amend_manifest(bundle, &self.survey_drivers(bundle, host, b"").0);
        }
    }

    /// The same for a launch, which need not ask again until one of the files changes.
    #[inline(always)]
    pub fn recall_newer_libraries(&mut self) {
        // The bundle's own closures are for hosts that have nothing newer.
        if let Some(bundle) = self.bundle.filter(|_| !matches!(self.action, Action::Prebuild { .. })) {
            self.recall_or_survey(bundle);
        }
    }

    #[cold]
    #[inline(never)]
    fn recall_or_survey(&mut self, bundle: &'static Bundle) {
        let launcher = &self.program.as_deref().and_then(launcher_beside).unwrap_or_default();
        let Some(key) = self.key_for_drivers(bundle, launcher) else {
            return self.take_newer_libraries(&FileSystem::OWN);
        };
        let store = self.user_store(Mode::Closure);
        let memo = store.location().map(|location| Memo { location, key });
        let lines = memo.as_ref().and_then(|memo| memo.recall().ok()).unwrap_or_else(|| {
            let may_write = self.chooses_cache() || sandbox::allows_extra_calls();
            let began = may_write.then(|| clock(libc::CLOCK_REALTIME));
            let (lines, attempts) = self.survey_drivers(bundle, &FileSystem::OWN, launcher);
            // Without the memo, the next launch only looks again.
            let _ = memo.zip(began).map(|(memo, began)| memo.write(&lines, &attempts, began));
            lines
        });
        self.amend_manifest(bundle, &lines);
    }

    fn key_for_drivers(&self, bundle: &Bundle, launcher: &[u8]) -> Option<Key> {
        let launcher = self.minds_cache().then(|| FileSystem::OWN.status(launcher))?.ok()?;
        let (mut key, folders) = (Key::new(Mode::Closure, &launcher.stamp), self.profile_sources().learned);
        let profiles = folders.chosen_folder().map(|folder| folder.path);
        for setting in
            [Some(bundle.root), Some(bundle.manifest), self.search.library_path.as_deref(), profiles.as_deref()]
        {
            key.add(setting);
        }
        Some(key)
    }

    /// Returns lines for the manifest, and all that they depend on.
    #[inline(never)]
    fn survey_drivers(&self, bundle: &Bundle, host: &FileSystem, launcher: &[u8]) -> (Text, Vec<Attempt>) {
        let mut settings = self.search_settings(host.clone(), Hwcaps::default());
        settings.bundle = None;
        let mut needs = DriverNeeds::new(bundle, &settings, self.profile_sources());
        needs.may_list = self.chooses_cache() || !sandbox::is_filtered();
        needs.observe(launcher);
        needs.add_drivers();
        needs.finish()
    }

    /// The manifest is part of each recording's key, so the bundle's own closures hold only if nothing is added.
    fn amend_manifest(&mut self, bundle: &'static Bundle, lines: &[u8]) {
        if !lines.is_empty() {
            let manifest = text![bundle.manifest, lines].leak();
            self.bundle = Some(Box::leak(Box::new(Bundle { manifest, ..*bundle })));
        }
    }
}
