//! A library that a bundle lacks.

use super::notes::shell_word;
use super::{Blame, Explainer, Notes};
use crate::object::Object;
use crate::text;
use crate::text::split_path;

impl Explainer<'_> {
    /// Returns whether the search was kept to a bundle, so that nothing on the host matters.
    pub(super) fn explain_bundle(&self, name: &[u8], needer: &Object, notes: &mut Notes) -> bool {
        let Some(bundle) = self.settings.bundle else { return false };
        if bundle.lets_host_provide(name, needer) {
            notes.tell(text!["the bundle ", bundle.root, " leaves it to the host, which does not have it"]);
            notes.advise(text!["install it on this system"]);
        } else {
            notes.tell(text!["it is not in the bundle ", bundle.root, ", and the host's libraries are not used"]);
            let pattern = shell_word(split_path(name).1);
            notes.advise(text!["bundle it with --train or --include, or allow the host's with --host ", pattern]);
        }
        notes.blame(Blame::Missing, name);
        true
    }
}
