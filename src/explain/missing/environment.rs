//! A missing library that lies in the active conda or virtual environment.

use alloc::vec::Vec;

use rustix::fs::OFlags;

use crate::explain::{Explainer, Occasion};
use crate::sys::file::{FileSystem, READ, names_in};
use crate::sys::sandbox;
use crate::text;
use crate::text::{Text, items, join_path};

/// The innermost comes first: a virtual environment may be made of conda's Python.
const VARIABLES: [&str; 2] = ["VIRTUAL_ENV", "CONDA_PREFIX"];
/// Where packages put libraries. A component that ends in `*` stands for all that begin as it does.
const FOLDERS: &[u8] = b"lib lib64 lib/python*/site-packages/*/lib lib/python*/site-packages/* \
    lib/python*/site-packages/nvidia/*/lib";

impl Explainer<'_> {
    /// The folder that has the library, and the variable that names its environment.
    pub(super) fn find_in_environment(&self, name: &[u8]) -> Option<(Text, &'static str)> {
        let variables = launch_environment();
        VARIABLES.into_iter().find_map(|variable| {
            let start = text![variable, "="];
            let prefix =
                items(&variables, b"\0").find_map(|it| it.strip_prefix(&start[..])).filter(|it| !it.is_empty())?;
            let may_list = self.occasion == Occasion::Report || sandbox::is_unfiltered();
            let mut patterns = items(FOLDERS, b" ").filter(|it| may_list || !it.contains(&b'*'));
            Some((patterns.find_map(|pattern| self.find_below(prefix, pattern, name))?, variable))
        })
    }

    fn find_below(&self, folder: &[u8], pattern: &[u8], name: &[u8]) -> Option<Text> {
        let files = &self.settings.files;
        let Some(first) = items(pattern, b"/").next() else {
            return self.is_usable(&join_path(folder, name)).then(|| folder.to_vec());
        };
        let descend = |entry: &[u8]| {
            self.find_below(&join_path(folder, entry), pattern.get(first.len() + 1..).unwrap_or_default(), name)
        };
        let Some(start) = first.strip_suffix(b"*") else { return descend(first) };
        let entries = files.open_with(folder, READ | OFlags::DIRECTORY).and_then(names_in).ok()?;
        entries.iter().filter(|entry| entry.starts_with(start) && !entry.starts_with(b".")).find_map(|it| descend(it))
    }
}

/// Asking the kernel now saves every launch from keeping these variables.
fn launch_environment() -> Text {
    let (mut all, mut chunk) = (Text::new(), Vec::with_capacity(4096));
    let Ok(file) = FileSystem::OWN.open_with(b"/proc/self/environ", READ) else { return all };
    while rustix::io::read(&file, rustix::buffer::spare_capacity(&mut chunk)).is_ok_and(|count| count > 0) {
        all.append(&mut chunk);
    }
    all
}
