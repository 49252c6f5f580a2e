//! A symbol or a version that the loaded libraries lack.

use alloc::vec::Vec;

use super::notes::enumerate;
use super::{Explainer, Notes, versions};
use crate::bind::Request;
use crate::object::{Object, ObjectId, Role};
use crate::text;
use crate::text::Text;

impl Explainer<'_> {
    #[cold]
    pub(super) fn explain_symbol(&mut self, user: &Object, name: &[u8], version: Option<&[u8]>, notes: &mut Notes) {
        let (graph, exact) = (self.graph, Request::named(name, version));
        let is_visible = |id| graph.visible_to(user.id).any(|object| object.id == id);
        let defines = |copy: &Object| Request::named(name, version).within(copy).is_some();
        if self.tell_of_hidden_copy(&|copy, winner| defines(copy) && is_visible(winner), notes) {
            return;
        }
        let mut neighbours = graph.nodes().map(|node| &*node.object).filter(|it| it.namespace == user.namespace);
        if let Some(owner) = neighbours.find(|it| it.role == Role::Library && exact.within(it).is_some()) {
            notes.tell(text![owner.path(), " has it, but was opened without RTLD_GLOBAL"]);
            return notes.advise(text!["link ", user.path(), " to that library, or open that one with RTLD_GLOBAL"]);
        }
        if let Some(other) = graph.visible_to(user.id).find_map(|it| Request::named(name, None).within(it)) {
            let found = other.version().map(|version| versions::name(other.object, version));
            notes.tell(text![self.introduce(other.object), " has it", found.map(|it| text![", but in version ", it])]);
            return notes.advise(text!["rebuild ", user.path(), " against that library"]);
        }
        let library = version.and_then(|version| versions::library_for(user, version));
        match library.and_then(|name| graph.find_name(user.namespace, name)) {
            Some(expected) => notes.tell(text!["expected in ", self.introduce(&expected.object)]),
            None => notes.tell(text!["no loaded library has it"]),
        }
    }

    #[cold]
    pub(super) fn explain_version(&mut self, user: &Object, version: &[u8], provider: ObjectId, notes: &mut Notes) {
        let library = self.graph.object(provider);
        let symbols: Vec<Text> = versions::symbols_needing(user, version).into_iter().map(<[u8]>::to_vec).collect();
        // A report has a list of its own.
        if !symbols.is_empty() && self.occasion != super::Occasion::Report {
            notes.tell(text!["wanted for ", enumerate(&symbols, 4)]);
        }
        let defines = |copy: &Object| versions::defined(copy).any(|name| name == version);
        if self.tell_of_hidden_copy(&|copy, winner| winner == provider && defines(copy), notes) {
            return;
        }
        let present = versions::glibc_present(self.graph).filter(|_| versions::glibc_release(version).is_some());
        if let Some((needed, present)) = versions::glibc_needed(user).zip(present) {
            notes.tell(text![user.path(), " needs glibc ", needed, ", and this is glibc ", present]);
            return notes.advise(text!["use a build for glibc ", present, " or older, or run it on a newer system"]);
        }
        let family = versions::split(version).0;
        let newest = versions::newest(versions::defined(library).filter(|name| versions::split(name).0 == family));
        let offer = newest.map_or(text![" has no such version"], |newest| text![" goes up to ", newest]);
        notes.tell(text![self.introduce(library), offer]);
        notes.advise(text!["update ", library.path(), ", or rebuild ", user.path(), " against it"]);
    }
}
