//! A library that the search did not find: where it looked, and where the library is instead.

mod environment;
mod given_path;

use alloc::vec::Vec;

use super::notes::{enumerate, shell_word};
use super::{Blame, Explainer, Notes, Occasion, Verdict, examine};
use crate::graph::Node;
use crate::object::{Object, ObjectId};
use crate::search::{Place, Requester, Rule, ld_cache};
use crate::sys::sandbox;
use crate::text;
use crate::text::{Text, join_path, split_path};

const MOST_FOLDERS: usize = 30;
const MOST_PLACES: usize = 6;
/// Where `make install` puts libraries. They are only found there through ld.so.cache.
const LOCAL_FOLDERS: &[u8] = b"/usr/local/lib:/usr/local/lib64";

impl Explainer<'_> {
    #[cold]
    pub(super) fn explain_missing(&mut self, name: &[u8], needer: &Node, notes: &mut Notes) {
        let (object, mut tried) = (&*needer.object, Vec::new());
        let candidates = self.candidates(name, object.id);
        if name.contains(&b'/') {
            self.explain_rejected(&candidates, Rule::Given, &mut tried, notes);
            notes.facts.append(&mut tried);
            return self.explain_given_path(name, object, notes);
        }
        if self.explain_late_folder(name, &|_| true, notes)
            || self.explain_late_preload(&|it| it.soname() == Some(name), notes)
        {
            return;
        }
        let requester = self.graph.requester(object.id, object.namespace);
        for place in requester.places(self.settings) {
            let rejected = self.explain_rejected(&candidates, place.rule, &mut tried, notes);
            tried.extend(self.explain_absent(name, place, &candidates, &rejected, notes));
        }
        if tried.len() > MOST_PLACES {
            let skipped = tried.len() - (MOST_PLACES - 1);
            tried.splice(MOST_PLACES - 3..tried.len() - 2, [text!["and ", skipped, " more"]]);
        }
        if tried == self.last_tried {
            notes.tell(text!["tried the same places"]);
        } else {
            notes.tell(text!["tried:"]);
            tried.iter().for_each(|line| notes.tell(text!["  ", line]));
            self.last_tried = tried;
        }
        if !self.explain_uninherited_path(name, &requester, notes) && notes.advice.is_empty() {
            self.explain_unsearched_folder(name, object, notes);
        }
        self.explain_other_versions(name, &requester, notes);
        self.mention_late_path(notes);
        // The libraries that a package bundles go missing together.
        let own_list = Place::runpath(object, self.settings).or(Place::rpath(object, self.settings));
        let mut own_folders = own_list.into_iter().flat_map(|place| place.folders(self.settings));
        let gone = own_folders.find(|folder| !folder.is_empty() && self.settings.files.status(folder).is_err());
        notes.blame(Blame::Missing, &gone.map_or(name.to_vec(), |folder| self.tidy(&folder)));
    }

    /// Adds a line for each file of one place that was passed over, and returns their paths.
    fn explain_rejected(
        &self,
        all: &[(Text, Rule)],
        rule: Rule,
        lines: &mut Vec<Text>,
        notes: &mut Notes,
    ) -> Vec<Text> {
        let mut rejected = Vec::new();
        for (path, _) in all.iter().filter(|candidate| candidate.1 == rule) {
            let why = match examine(&self.settings.files, path) {
                Verdict::Absent => continue,
                Verdict::Unreachable(errno) => text!["cannot be reached: ", errno],
                Verdict::Usable(_) => text!["was refused by an auditor, or has only just appeared"],
                Verdict::Unusable { why, advice, .. } => {
                    notes.advise(advice);
                    text!["is ", why]
                }
            };
            lines.push(text![
                (rule != Rule::Given).then(|| text![self.name_rule(rule), ": "]),
                self.tidy(path),
                " ",
                why
            ]);
            rejected.push(path.clone());
            notes.copies.push(self.tidy(path));
        }
        rejected
    }

    /// The line on the folders of one place that have no file of that name.
    fn explain_absent(
        &mut self,
        name: &[u8],
        place: Place,
        candidates: &[(Text, Rule)],
        rejected: &[Text],
        notes: &mut Notes,
    ) -> Option<Text> {
        let words = if place.rule != Rule::LdCache {
            let without = place.folders(self.settings).filter(|folder| !rejected.contains(&join_path(folder, name)));
            let folders: Vec<Text> = without.map(|folder| self.name_folder(folder)).collect();
            if folders.is_empty() {
                return None;
            }
            text!["not in ", enumerate(&folders, MOST_FOLDERS)]
        } else if !rejected.is_empty() {
            return None;
        } else if let Some((path, _)) = candidates.iter().find(|candidate| candidate.1 == Rule::LdCache) {
            notes.advise(text!["install the library again, or run ldconfig if it has moved"]);
            text!["lists ", path, ", which is gone"]
        } else if self.search.ld_cache().is_some() {
            text!["not listed"]
        } else {
            text![ld_cache::PATH, " is missing or unreadable"]
        };
        Some(text![self.name_rule(place.rule), ": ", words])
    }

    fn name_folder(&self, folder: Text) -> Text {
        match self.settings.files.status(&folder) {
            _ if folder.is_empty() => text!["the working folder"],
            Ok(_) => self.tidy(&folder),
            Err(_) => text![self.tidy(&folder), " (no such folder)"],
        }
    }

    /// Looks in the lists of the objects above the requester that do not apply to it.
    fn explain_uninherited_path(&mut self, name: &[u8], requester: &Requester, notes: &mut Notes) -> bool {
        let (needer, settings) = (requester.object, self.settings);
        let above = self.lineage(Some(needer.id)).map(|node| &*node.object).chain([requester.program]);
        let lists = above.filter_map(|owner| Place::runpath(owner, settings).or(Place::rpath(owner, settings)));
        for place in lists.filter(|place| requester.places(settings).all(|applied| applied.rule != place.rule)) {
            let Ok(Some(found)) = self.search.find_in(name, place, requester) else { continue };
            let why = match place.rule {
                Rule::Runpath(_) => text!["a RUNPATH is not inherited by indirect dependencies"],
                _ => text!["the RUNPATH of ", self.path(needer), " turns off inherited RPATHs"],
            };
            notes.tell(text![self.tidy(&found.path), " is in the ", self.name_rule(place.rule), ", but ", why]);
            notes.copies.push(self.tidy(&found.path));
            notes.blame(Blame::Uninherited, &self.name_rule(place.rule));
            notes.advise(self.advise_folder(split_path(&found.path).0, needer));
            return true;
        }
        false
    }

    /// The program's takes readlink, which a filter that the program has installed for itself may not allow.
    fn origin_of<'o>(&self, object: &'o Object) -> Option<&'o [u8]> {
        let may_ask = object.id != ObjectId::PROGRAM || self.occasion != Occasion::Dlopen || sandbox::is_unfiltered();
        if may_ask { object.origin(&self.settings.files) } else { object.origin_if_asked() }
    }

    /// Looks where people expect a loader to look.
    fn explain_unsearched_folder(&self, name: &[u8], needer: &Object, notes: &mut Notes) {
        let files = &self.settings.files;
        let mut near = Vec::new();
        for origin in [needer, self.graph.program()].into_iter().filter_map(|object| self.origin_of(object)) {
            near.extend([origin.to_vec(), join_path(origin, b"lib"), join_path(split_path(origin).0, b"lib")]);
        }
        near.extend(files.absolute(b""));
        let local = text::items(LOCAL_FOLDERS, b":");
        let has_it = |folder: &&[u8]| self.is_usable(&join_path(folder, name));
        if let Some(folder) = local.clone().find(has_it) {
            notes.tell(text![join_path(folder, name), " exists, but that folder is only reached through ld.so.cache"]);
            notes.copies.push(join_path(folder, name));
            notes.advise(text!["make sure that /etc/ld.so.conf lists ", folder, ", and run ldconfig"]);
        } else if let Some(folder) = near.iter().map(Vec::as_slice).find(has_it) {
            self.explain_copy_in(folder, name, needer, notes);
        } else if let Some((folder, variable)) = self.find_in_environment(name) {
            self.explain_copy_in(&folder, name, needer, notes);
            notes.tell(text!["  that is in the active environment (", variable, "), which the loader does not search"]);
        }
    }

    fn explain_copy_in(&self, folder: &[u8], name: &[u8], needer: &Object, notes: &mut Notes) {
        let path = self.tidy(&join_path(folder, name));
        notes.tell(text![path, " exists, but its folder is in no search path"]);
        notes.copies.push(path);
        notes.blame(Blame::Unsearched, &self.tidy(folder));
        notes.advise(self.advise_folder(folder, needer));
    }

    fn advise_folder(&self, folder: &[u8], needer: &Object) -> Text {
        let is_own = self.origin_of(needer).is_some_and(|own| join_path(own, b"") == join_path(folder, b""));
        let folder = self.tidy(folder);
        let entry = shell_word(if is_own { b"$ORIGIN" } else { &folder });
        let or_else = text![", or add ", folder, " to ", self.library_path_name()];
        text!["link ", self.path(needer), " with -Wl,-rpath,", entry, or_else]
    }
}
