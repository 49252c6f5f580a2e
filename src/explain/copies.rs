//! The copies of a library that a search did not get to, because it took an earlier one.

use alloc::vec::Vec;

use super::exports::needed;
use super::notes::shell_word;
use super::paths::import_name;
use super::{Blame, Explainer, Notes, Verdict, examine};
use crate::graph::{Node, inspect_file};
use crate::object::{Identity, Object, ObjectId, Role};
use crate::search::Rule;
use crate::text;
use crate::text::{Text, split_path};

pub struct Hidden {
    /// Mapped read-only, and in no graph.
    copy: Object,
    rule: Rule,
    /// The copy that was loaded.
    winner: ObjectId,
    /// The object whose search would have got to it.
    needer: ObjectId,
    /// That search would have taken it, had the winner not been loaded already.
    comes_first: bool,
}

impl Explainer<'_> {
    /// Every path that a search for `name` would try if it never found a file, in order.
    #[cold]
    pub fn candidates(&mut self, name: &[u8], needer: ObjectId) -> Vec<(Text, Rule)> {
        let mut paths = Vec::new();
        let requester = self.graph.requester(needer, self.graph.object(needer).namespace);
        let _ = self.search.find(name, &requester, &mut |path, rule| {
            paths.push((path, rule));
            None
        });
        paths
    }

    /// Maps a library read-only, to look at its tables.
    pub(super) fn inspect(&self, path: &[u8]) -> Option<Object> {
        inspect_file(&self.settings.files, path, Identity::base(self.graph.next_id(), Role::Library)).ok()
    }

    /// Tells how the search came to a broken file, and of a sound one that it would have found next.
    pub(super) fn explain_good_copy(&mut self, broken: &[u8], needer: ObjectId, notes: &mut Notes) {
        let files = &self.settings.files;
        let candidates = self.candidates(split_path(broken).1, needer);
        let Some(position) = candidates.iter().position(|(path, _)| path == broken) else { return };
        notes.tell(text!["found through ", self.name_brief_rule(candidates[position].1)]);
        let own = files.status(broken).map(|status| status.stamp).unwrap_or_default();
        let is_sound = |path| matches!(examine(files, path), Verdict::Usable(other) if !other.is_same_file(&own));
        if let Some((path, rule)) = candidates[position..].iter().find(|(path, _)| is_sound(path)) {
            notes.tell(text!["it hides ", self.tidy(path), " (from ", self.name_rule(*rule), ")"]);
            if !self.is_systems(broken, candidates[position].1) {
                notes.advise(text!["remove ", self.tidy(broken), ", so that the later copy is used"]);
            }
        }
    }

    /// Whether other programs may rely on the file.
    pub(super) fn is_systems(&self, path: &[u8], rule: Rule) -> bool {
        let is_under = |folder: &str| self.tidy(path).starts_with(folder.as_bytes());
        matches!(rule, Rule::LdCache | Rule::SystemFolder) || is_under("/usr/") || is_under("/lib")
    }

    /// Tells of the first hidden copy that `would_do` in place of the loaded one. Returns whether there is one.
    pub(super) fn explain_hidden_copy(
        &mut self,
        user: &Object,
        would_do: &dyn Fn(&Object, ObjectId) -> bool,
        notes: &mut Notes,
    ) -> bool {
        self.find_hidden(user);
        let good = || self.hidden.iter().filter(|hidden| would_do(&hidden.copy, hidden.winner));
        let Some(hidden) = good().find(|hidden| hidden.needer == user.id).or_else(|| good().next()) else {
            return false;
        };
        let (winner, good) = (&self.graph[hidden.winner], self.path(&hidden.copy));
        notes.blame(Blame::Release, &self.path(&winner.object));
        notes.tell(text![self.introduce(&winner.object), " lacks it"]);
        notes.tell(text![good, " (from ", self.name_brief_rule(hidden.rule), ") has it, but the first hides it"]);
        let (bad, preload) =
            (self.path(&winner.object), text!["start the program with LD_PRELOAD=", shell_word(&good)]);
        let [earlier, later] = [winner.object.id, user.id].map(|id| self.lineage(Some(id)).last().unwrap_or(winner));
        if hidden.comes_first {
            notes.tell(text![
                "  it was loaded earlier",
                self.loaded_for(winner, earlier),
                ", and a name is loaded once"
            ]);
        }
        notes.advise(if hidden.comes_first && !earlier.loaded_at_launch && earlier.object.id != later.object.id {
            let (first, second) = (import_name(later.object.path()), import_name(earlier.object.path()));
            text!["change the order: load or import ", first, " before ", second, "; or ", preload]
        } else if winner.rule == Rule::LibraryPath {
            let [bad, good] = [&bad, &good].map(|path| split_path(path).0);
            text!["take ", bad, " out of ", self.name_rule(winner.rule), ", or put ", good, " before it"]
        } else if self.is_systems(&bad, winner.rule) {
            preload
        } else {
            text![preload, ", or update ", bad]
        });
        true
    }

    fn loaded_for(&self, library: &Node, root: &Node) -> Text {
        match library.loader {
            None => text![", by dlopen"],
            Some(_) => text![", for ", self.path(&root.object)],
        }
    }

    /// Repeats the searches of `user` and of all that it can bind to.
    #[cold]
    fn find_hidden(&mut self, user: &Object) {
        let graph = self.graph;
        for needer in [graph.object(user.id)].into_iter().chain(self.others_in_scope(user)) {
            if !self.searched.insert(needer.id) {
                continue;
            }
            let requester = graph.requester(needer.id, needer.namespace);
            let has_own_path = requester.places(self.settings).any(|place| place.rule.owner().is_some());
            for name in needed(needer) {
                // Without a list of its own, a needer would only repeat the search of one like it.
                let is_new_search = |winner: &&Node| {
                    has_own_path || needer.id == user.id || winner.loader.is_none_or(|id| id == needer.id)
                };
                if let Some(winner) = graph.find_name(needer.namespace, name).filter(is_new_search) {
                    self.add_hidden(name, needer.id, &winner.object);
                }
            }
        }
    }

    fn add_hidden(&mut self, name: &[u8], needer: ObjectId, winner: &Object) {
        let mut comes_first = true;
        for (path, rule) in self.candidates(name, needer).into_iter().filter(|_| winner.role == Role::Library) {
            let Ok(status) = self.settings.files.status(&path) else { continue };
            let is_it = |known: &Object| known.source.stamp == Some(status.stamp);
            if is_it(winner) || self.hidden.iter().any(|known| is_it(&known.copy)) {
                comes_first = false;
            } else if let Some(copy) = self.inspect(&path) {
                self.hidden.push(Hidden { copy, rule, winner: winner.id, needer, comes_first });
                comes_first = false;
            }
        }
    }
}
