//! Other versions of a missing library: libfoo.so.2 where libfoo.so.1 is wanted.

use alloc::vec::Vec;

use rustix::fs::OFlags;

use super::notes::enumerate;
use super::{Explainer, Notes, Verdict, examine};
use crate::search::{Requester, Rule};
use crate::sys::file::{READ, names_in};
use crate::text;
use crate::text::{Text, join_path};

impl Explainer<'_> {
    pub(super) fn tell_of_other_versions(&mut self, name: &[u8], requester: &Requester, notes: &mut Notes) {
        let Some(stem) = stem(name) else { return };
        let is_other_version = |other: &[u8]| other != name && other.strip_prefix(stem).is_some_and(is_suffix);
        let (mut others, mut stamps) = (self.paths_named(&is_other_version, requester), Vec::new());
        others.retain(|path| match examine(&self.settings.files, path) {
            Verdict::Usable(stamp) if !stamps.contains(&stamp) => {
                stamps.push(stamp);
                true
            }
            _ => false,
        });
        if !others.is_empty() {
            notes.tell(text!["other versions are here: ", enumerate(&others, 4)]);
            notes.advise(if name.ends_with(b".so") {
                text!["ask for it by its versioned name, or install the development package that has ", name]
            } else {
                text!["install ", name, " itself, or rebuild against the version here; they are not interchangeable"]
            });
        }
    }

    /// The paths with such a name in all the places that a search looks in.
    fn paths_named(&mut self, is_wanted: &dyn Fn(&[u8]) -> bool, requester: &Requester) -> Vec<Text> {
        let (settings, mut paths) = (self.settings, Vec::new());
        // Listing a folder can take milliseconds, and a program may probe for many names.
        let lists_folders = !self.is_dlopens_caller(&self.graph[requester.object.id]);
        for place in requester.places(settings) {
            if place.rule == Rule::LdCache {
                let Some(cache) = self.search.ld_cache() else { continue };
                paths.extend(cache.libraries().filter(|(name, _)| is_wanted(name)).map(|(_, path)| path.to_vec()));
            } else if lists_folders {
                for folder in place.folders(settings) {
                    let opened = settings.files.open_with(&join_path(&folder, b"."), READ | OFlags::DIRECTORY);
                    let names = opened.and_then(names_in).unwrap_or_default();
                    paths.extend(names.iter().filter(|name| is_wanted(name)).map(|name| join_path(&folder, name)));
                }
            }
        }
        paths
    }
}

/// A library's name up to its `.so`.
fn stem(name: &[u8]) -> Option<&[u8]> {
    (0..name.len()).find(|&at| is_suffix(&name[at..])).map(|at| &name[..at])
}

fn is_suffix(rest: &[u8]) -> bool {
    matches!(rest.strip_prefix(b".so"), Some([] | [b'.', b'0'..=b'9', ..]))
}
