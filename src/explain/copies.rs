//! The copies of a library that a search did not get to, because it took an earlier one.

use alloc::vec::Vec;

use super::notes::shell_word;
use super::{Explainer, Notes, Verdict, examine};
use crate::elf::dynamic::{DT_NEEDED, DT_RPATH, DT_RUNPATH};
use crate::graph::{Node, map_object};
use crate::memory::{Placer, Purpose};
use crate::object::{Identity, Object, ObjectId, Role};
use crate::search::{Candidate, Rule};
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

    /// Tells how the search came to a broken file, and of a sound one that it would have found next.
    pub(super) fn tell_of_good_copy(&mut self, broken: &[u8], needer: ObjectId, notes: &mut Notes) {
        let files = &self.settings.files;
        let candidates = self.candidates(split_path(broken).1, needer);
        let Some(position) = candidates.iter().position(|(path, _)| path == broken) else { return };
        notes.tell(text!["found through ", self.name_rule(candidates[position].1)]);
        let own = files.status(broken).map(|status| status.stamp).unwrap_or_default();
        let is_sound = |path| matches!(examine(files, path), Verdict::Usable(other) if !other.is_same_file(&own));
        if let Some((path, rule)) = candidates[position..].iter().find(|(path, _)| is_sound(path)) {
            notes.tell(text!["it hides ", path, " (from ", self.name_rule(*rule), ")"]);
            notes.advise(text!["remove ", broken, ", so that the later copy is used"]);
        }
    }

    /// Tells of the first hidden copy that `would_do` in place of the loaded one. Returns whether there is one.
    pub(super) fn tell_of_hidden_copy(
        &mut self,
        would_do: &dyn Fn(&Object, ObjectId) -> bool,
        notes: &mut Notes,
    ) -> bool {
        if self.hidden.is_none() {
            self.hidden = Some(self.find_hidden());
        }
        let mut all = self.hidden.iter().flatten();
        let Some(hidden) = all.find(|hidden| would_do(&hidden.copy, hidden.winner)) else { return false };
        let (winner, good) = (&self.graph[hidden.winner], hidden.copy.path());
        let first_needer = winner.loader.filter(|&id| id != hidden.needer).and_then(|id| self.graph.get(id));
        let earlier = first_needer.map(|node| text![", having been loaded earlier for ", node.object.path()]);
        notes.tell(text![self.introduce(&winner.object), " lacks it"]);
        notes.tell(text![good, " (from ", self.name_rule(hidden.rule), ") has it, but the first hides it", earlier]);
        notes.advise(match winner.rule {
            Rule::LibraryPath => {
                let [bad, good] = [winner.object.path(), good].map(|path| split_path(path).0);
                text!["take ", bad, " out of LD_LIBRARY_PATH, or put ", good, " before it"]
            }
            _ => text!["remove or update ", winner.object.path(), ", or set LD_PRELOAD=", shell_word(good)],
        });
        true
    }

    #[cold]
    fn find_hidden(&mut self) -> Vec<Hidden> {
        let (graph, mut hidden) = (self.graph, Vec::new());
        for needer in graph.nodes().map(|node| &*node.object) {
            let has_own_path = [DT_RPATH, DT_RUNPATH].iter().any(|&tag| needer.dynamic().position(tag).is_some());
            for (_, name) in needer.strings(&[DT_NEEDED]).unwrap_or_default() {
                // Without a list of its own, a later needer would only repeat the first one's search.
                let is_new_search = |winner: &&Node| has_own_path || winner.loader.is_none_or(|id| id == needer.id);
                if let Some(winner) = graph.find_name(needer.namespace, name).filter(is_new_search) {
                    self.add_hidden(name, needer.id, &winner.object, &mut hidden);
                }
            }
        }
        hidden
    }

    fn add_hidden(&mut self, name: &[u8], needer: ObjectId, winner: &Object, hidden: &mut Vec<Hidden>) {
        let files = &self.settings.files;
        for (path, rule) in self.candidates(name, needer) {
            let Ok(candidate) = Candidate::open(files, &path) else { continue };
            let is_it = |known: &Object| known.source.stamp == Some(candidate.file.status.stamp);
            if winner.role != Role::Library || is_it(winner) || hidden.iter().any(|known| is_it(&known.copy)) {
                continue;
            }
            let identity = Identity { id: self.graph.next_id(), namespace: winner.namespace, role: Role::Library };
            let copy = map_object(candidate, identity, files, Purpose::Inspect, &mut Placer::default());
            hidden.extend(copy.map(|copy| Hidden { copy, rule, winner: winner.id, needer }));
        }
    }
}
