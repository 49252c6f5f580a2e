//! The oldest glibc that will do for a file.

use myld::explain::versions;
use myld::glibc::library;
use myld::graph::Graph;
use myld::object::{NamespaceId, Object};
use myld::search::Rule;
use myld::text::split_path;
use serde::Serialize;

use crate::output::Name;

#[derive(Default, Serialize)]
pub struct Glibc {
    /// The oldest release that will do for the file itself.
    needed: Option<Name>,
    /// The same with these copies of its libraries, and the one that asks for most.
    needed_with_libraries: Option<Name>,
    pub needed_by: Option<Name>,
    present: Option<Name>,
    /// Its folder, if that is not the system's glibc but one of `myldctl libc add`.
    added: Option<Name>,
}

impl Glibc {
    /// The first of `objects` is the file, and the others are its libraries.
    pub fn of(graph: &Graph, objects: &[&Object]) -> Glibc {
        let file = objects[0];
        // glibc's own libraries come with whichever release is installed.
        let is_glibcs = |object: &Object| {
            versions::library_for(object, b"GLIBC_PRIVATE").is_some()
                || (versions::defined(object).any(|version| version.starts_with(b"GLIBC_"))
                    && !object.soname().is_some_and(|name| name.starts_with(b"libgcc_s.")))
        };
        let (libc, present) = (graph.find_name(NamespaceId::BASE, library::SONAME), versions::glibc_present(graph));
        // An update of an older release may have a mark of a later one.
        let has = |version: &[u8]| libc.is_some_and(|libc| versions::defined(&libc.object).any(|it| it == version));
        let release = |version| match (versions::glibc_release(version)?, present) {
            (first, Some(present)) if versions::compare(first, present).is_gt() && has(version) => Some(present),
            (first, _) => Some(first),
        };
        let needed = |object| versions::newest(versions::demanded(object).filter_map(|(_, version)| release(version)));
        let others = objects.iter().filter(|object| object.id == file.id || !is_glibcs(object));
        let needs = others.filter_map(|object| Some((needed(object)?, object)));
        let most = needs.reduce(|most, next| if versions::compare(next.0, most.0).is_gt() { next } else { most });
        Glibc {
            needed: needed(file).map(Name::of),
            needed_with_libraries: most.map(|(release, _)| Name::of(release)),
            needed_by: most.map(|(_, object)| Name::of(object.path())),
            present: present.map(Name::of),
            added: libc.filter(|it| it.rule == Rule::AddedLibc).map(|it| Name::of(split_path(it.object.path()).0)),
        }
    }

    /// Of the files themselves: the system's libraries come with the system's glibc.
    pub fn summary_of_all<'a>(all: impl Iterator<Item = &'a Glibc> + Clone) -> Option<String> {
        let most = versions::newest(all.clone().filter_map(|it| Some(it.needed.as_ref()?.0.as_slice())))?;
        let present = all.into_iter().find(|it| it.present.is_some()).map_or("none".into(), Glibc::found);
        Some(format!("needs glibc {} or later; found {present}", Name::of(most)))
    }

    pub fn summary(&self) -> Option<String> {
        let (most, by) = self.needed_with_libraries.as_ref().zip(self.needed_by.as_ref())?;
        let needed = match &self.needed {
            Some(own) if own == most => format!("needs glibc {own} or later"),
            Some(own) => format!("needs glibc {own} or later, and its library {by} needs {most}"),
            None => format!("its library {by} needs glibc {most} or later"),
        };
        Some(format!("{needed}; found {}", self.found()))
    }

    fn found(&self) -> String {
        let added = self.added.as_ref().map_or(String::new(), |folder| format!(", added in {folder}"));
        self.present.as_ref().map_or("none".into(), |release| format!("{release}{added}"))
    }
}
