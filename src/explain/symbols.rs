//! A symbol or a version that the loaded libraries lack.

use alloc::vec::Vec;

use super::exports::{self, short_name};
use super::notes::enumerate;
use super::{Blame, Explainer, Notes, Occasion, cxx, versions};
use crate::bind::Request;
use crate::object::{Object, ObjectId, Role};
use crate::search::Rule;
use crate::search::libc_set::LibcSet;
use crate::text;
use crate::text::Text;

impl Explainer<'_> {
    #[cold]
    pub(super) fn explain_symbol(&mut self, user: &Object, name: &[u8], version: Option<&[u8]>, notes: &mut Notes) {
        // A report has a list of its own.
        if let Some(spelling) = (self.occasion != Occasion::Report).then(|| cxx::Spelling::of(name)).flatten() {
            notes.facts.insert(0, text!["in C++: ", spelling.whole.as_str()]);
        }
        let (graph, exact) = (self.graph, Request::named(name, version));
        let is_visible = |id| graph.visible_to(user.id).any(|object| object.id == id);
        let defines = |copy: &Object| Request::named(name, version).within(copy).is_some();
        let libraries = || graph.visible_to(user.id).filter(|it| it.role == Role::Library && it.id != user.id);
        if self.explain_late_preload(&defines, notes)
            || libraries().any(|library| self.explain_late_folder(short_name(library), &defines, notes))
            || self.explain_hidden_copy(user, &|copy, winner| defines(copy) && is_visible(winner), notes)
        {
            return;
        }
        let mut neighbours = graph.nodes().map(|node| &*node.object).filter(|it| it.namespace == user.namespace);
        if let Some(owner) = neighbours.find(|it| it.role == Role::Library && exact.within(it).is_some()) {
            notes.tell(text![self.path(owner), " has it, but was opened without RTLD_GLOBAL"]);
            notes.blame(Blame::NotLinked, &self.path(owner));
            return notes.advise(text![
                "link ",
                self.path(user),
                " to that library, or open that one with RTLD_GLOBAL"
            ]);
        }
        if let Some(other) = graph.visible_to(user.id).find_map(|it| Request::named(name, None).within(it)) {
            let found = other.version().map(|version| versions::name(other.object, version));
            notes.tell(text![self.introduce(other.object), " has it", found.map(|it| text![", but in version ", it])]);
            notes.blame(Blame::Release, &self.path(other.object));
            return notes.advise(text!["rebuild ", self.path(user), " against that library"]);
        }
        if self.explain_near_miss(user, name, notes) {
            return;
        }
        let library = version.and_then(|version| versions::library_for(user, version));
        match library.and_then(|name| graph.find_name(user.namespace, name)) {
            Some(expected) => {
                notes.tell(text!["expected in ", self.introduce(&expected.object)]);
                notes.blame(Blame::Release, &self.path(&expected.object));
                notes.advise(exports::matching_release(user, &expected.object));
            }
            None => self.explain_owner(user, name, notes),
        }
    }

    #[cold]
    pub(super) fn explain_version(&mut self, user: &Object, version: &[u8], provider: ObjectId, notes: &mut Notes) {
        let library = self.graph.object(provider);
        let symbols = versions::symbols_needing(user, version);
        if !symbols.is_empty() && self.occasion != Occasion::Report {
            // Only those that are shown are worth demangling.
            let spell = |(index, name): (usize, &&[u8])| if index < 3 { cxx::source_name(name) } else { Text::new() };
            notes.tell(text!["wanted for ", enumerate(&symbols.iter().enumerate().map(spell).collect::<Vec<_>>(), 3)]);
        }
        let defines = |copy: &Object| versions::defined(copy).any(|name| name == version);
        if self.explain_late_preload(&defines, notes)
            || self.explain_late_folder(short_name(library), &defines, notes)
            || self.explain_hidden_copy(user, &|copy, winner| winner == provider && defines(copy), notes)
        {
            return;
        }
        let present = versions::glibc_release(version).and_then(|_| versions::glibc_present(self.graph));
        if let Some((needed, present)) = versions::glibc_needed(user).zip(present) {
            notes.tell(text![self.path(user), " needs glibc ", needed, ", and this is glibc ", present]);
            notes.blame(Blame::Release, b"glibc");
            let mark = versions::abi_mark(version);
            if let Some(mark) = &mark {
                notes.tell(text![version, " marks a change to the loader, which is in ", mark.found_in]);
            }
            let rebuild = mark.and_then(|mark| mark.avoided_by).map(|option| text!["build it with ", option, ", or "]);
            let cure = self.advise_adding(user, &text!["glibc ", needed, " or later"]);
            let cure = cure.unwrap_or_else(|| text!["run it on a newer system"]);
            return notes.advise(text![rebuild, "use a build for glibc ", present, " or older, or ", cure]);
        }
        let family = versions::split(version).0;
        let newest = versions::newest(versions::defined(library).filter(|name| versions::split(name).0 == family));
        let offer = newest.map_or(text![" has no such version"], |newest| text![" goes up to ", newest]);
        notes.tell(text![self.introduce(library), offer]);
        notes.blame(Blame::Release, &self.path(library));
        let (ours, theirs) = (short_name(user), short_name(library));
        let rule = self.graph[provider].rule;
        notes.advise(if self.is_systems(library.path(), rule) || rule == Rule::AddedLibc {
            let newer = text!["put a newer ", theirs, " in a folder of its own, named in ", self.library_path_name()];
            let added =
                LibcSet::may_supply(theirs).then(|| self.advise_adding(user, &text!["a glibc with a newer ", theirs]));
            let newer = added.flatten().unwrap_or(newer);
            text!["use a build of ", ours, " for this system, or rebuild it here, or ", newer]
        } else {
            text!["update ", self.path(library), ", or rebuild ", ours, " against it"]
        });
    }

    /// The commands that give `user` these newer libraries. A bundle has no use for them.
    fn advise_adding(&self, user: &Object, libraries: &[u8]) -> Option<Text> {
        let is_plugin = self.occasion == Occasion::Dlopen
            || self.graph.program().interpreter().is_none()
            || !self.graph.members(ObjectId::PROGRAM).contains(&user.id);
        let add = "`myldctl libc add libc6_*.deb libstdc++6_*.deb libgcc-s1_*.deb` or `myldctl libc add ROOT`";
        let choose = is_plugin.then_some(", and start the program with `myld --libc RELEASE`");
        self.settings.uses_system_files().then(|| text!["add ", libraries, " with ", add, choose])
    }
}
