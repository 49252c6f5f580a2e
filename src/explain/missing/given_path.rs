//! A missing library that is asked for by a path, so that no search path can help.

use crate::explain::exports::needed;
use crate::explain::notes::shell_word;
use crate::explain::{Explainer, Notes, Verdict, examine};
use crate::object::Object;
use crate::text;
use crate::text::{Text, join_path, split_path};

impl Explainer<'_> {
    pub(super) fn explain_given_path(&mut self, path: &[u8], needer: &Object, notes: &mut Notes) {
        let is_relative = !matches!(path[0], b'/' | b'$');
        notes.tell(text!["a path is not searched for", is_relative.then_some(", and starts in the working folder")]);
        let name = split_path(path).1;
        let start = is_relative.then(|| self.folder_to_start_in(path, needer)).flatten();
        let mut searched = self.candidates(name, needer.id).into_iter().map(|(path, _)| path);
        let searched = searched.find(|path| self.is_usable(path));
        let copy = start.as_ref().map(|folder| join_path(folder, path)).or(searched.clone());
        if let Some(copy) = &copy {
            notes.tell(text![self.tidy(copy), " exists"]);
            notes.copies.push(self.tidy(copy));
        }
        let moving = start.map(|folder| text!["start the program in ", shell_word(&self.tidy(&folder)), ", or "]);
        if needed(needer).any(|it| it == path) {
            if is_relative {
                notes.tell(text!["the link editor records the path of a library that has no soname"]);
            }
            let (old, file) = (shell_word(path), shell_word(&self.path(needer)));
            let new =
                shell_word(&copy.as_ref().filter(|_| searched.is_none()).map_or(name.to_vec(), |it| self.tidy(it)));
            let first = moving.or(copy.is_none().then(|| text!["put it there; or, to have it searched for, "]));
            notes.advise(text![first, "run `patchelf --replace-needed ", old, " ", new, " ", file, "`"]);
        } else {
            notes.advise(text![moving, "ask for it by the full path of the file"]);
        }
    }

    /// The folder of `needer`, or one above that, from which a relative path leads to a library.
    fn folder_to_start_in(&self, path: &[u8], needer: &Object) -> Option<Text> {
        let origin = self.origin_of(needer)?;
        let mut folders = core::iter::successors(Some(origin), |it| Some(split_path(it).0).filter(|up| up != it));
        folders.find(|folder| self.is_usable(&join_path(folder, path))).map(<[u8]>::to_vec)
    }

    pub(super) fn is_usable(&self, path: &[u8]) -> bool {
        matches!(examine(&self.settings.files, path), Verdict::Usable(_))
    }
}
