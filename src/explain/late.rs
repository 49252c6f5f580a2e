//! Variables that the program has changed since the launch, which is when the loader read them.

use alloc::vec::Vec;

use super::notes::shell_word;
use super::{Blame, Explainer, Notes, Occasion};
use crate::bind::Request;
use crate::object::{Object, ObjectId};
use crate::text;
use crate::text::{Text, items, join_path, split_path};

const READ_ONCE: &str = "the loader reads it only at launch";

impl Explainer<'_> {
    /// A variable's value now, if that is not `at_launch`.
    fn changed(&self, name: &str, at_launch: &[u8]) -> Option<Text> {
        if self.occasion == Occasion::Report {
            return None;
        }
        let mut scope =
            self.graph.get(ObjectId::PROGRAM).into_iter().flat_map(|_| self.graph.members(ObjectId::PROGRAM));
        let environ = scope.find_map(|&id| Request::named(b"__environ", None).within(self.graph.object(id)))?;
        let now = environ.object.environment_variable(environ.index(), name.as_bytes())?;
        (now != at_launch).then_some(now)
    }

    /// Tells of a library called `name` that `would_do`, and that a late setting names. Returns whether there is one.
    pub(super) fn explain_late_folder(
        &self,
        name: &[u8],
        would_do: &dyn Fn(&Object) -> bool,
        notes: &mut Notes,
    ) -> bool {
        let Some(list) = self.changed("LD_LIBRARY_PATH", self.settings.library_path()) else { return false };
        let is_new = |folder: &&[u8]| items(self.settings.library_path(), b":;").all(|old| old != *folder);
        let folders =
            items(&list, b":;").filter(is_new).filter_map(|it| self.settings.expand(it, self.graph.program()));
        let mut paths = folders.map(|folder| join_path(&folder, name));
        let Some(path) = paths.find(|path| self.inspect(path).is_some_and(|copy| would_do(&copy))) else {
            return false;
        };
        let (path, folder) = (self.tidy(&path), self.tidy(split_path(&path).0));
        notes.blame(Blame::Late, b"LD_LIBRARY_PATH");
        if self.settings.options.library_path_is_option {
            notes.tell(text![path, " is in LD_LIBRARY_PATH, but --library-path replaces that variable"]);
            notes.advise(text!["add ", folder, " to --library-path"]);
        } else {
            notes.tell(text![path, " would do, but its folder was added to LD_LIBRARY_PATH too late:"]);
            notes.tell(text!["  the variable was changed after the program started, and ", READ_ONCE]);
            let set = text!["set it before the program starts (LD_LIBRARY_PATH=", shell_word(&folder), " PROGRAM)"];
            notes.advise(text![set, ", or load ", name, " first by its full path"]);
        }
        true
    }

    /// The same for a preload.
    pub(super) fn explain_late_preload(&mut self, would_do: &dyn Fn(&Object) -> bool, notes: &mut Notes) -> bool {
        let at_launch = self.settings.options.preload_variable.as_deref().unwrap_or_default();
        let Some(list) = self.changed("LD_PRELOAD", at_launch) else { return false };
        let added: Vec<&[u8]> =
            items(&list, b": ").filter(|it| items(at_launch, b": ").all(|old| old != *it)).collect();
        for name in added {
            let candidates = self.candidates(name, ObjectId::PROGRAM);
            if candidates.iter().find_map(|(path, _)| self.inspect(path)).is_some_and(|copy| would_do(&copy)) {
                notes.tell(text![name, " would help, but it was added to LD_PRELOAD too late:"]);
                notes.tell(text!["  the variable was changed after the program started, and ", READ_ONCE]);
                notes.blame(Blame::Late, b"LD_PRELOAD");
                notes.advise(text!["set it before the program starts (LD_PRELOAD=", shell_word(name), " PROGRAM)"]);
                return true;
            }
        }
        false
    }

    /// For a missing library that the new value would not find either.
    pub(super) fn mention_late_path(&self, notes: &mut Notes) {
        if !self.settings.options.library_path_is_option
            && self.changed("LD_LIBRARY_PATH", self.settings.library_path()).is_some()
        {
            notes.tell(text!["LD_LIBRARY_PATH was changed after the program started, but ", READ_ONCE]);
        }
    }
}
