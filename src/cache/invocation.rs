//! What tells the commands of one program apart, and so names their lists of data files.
//!
//! A list is named by a hash of the arguments up to the script or module. Training decides how many those are, and
//! whether the working directory counts too. A launch tries each possibility.

use alloc::vec::Vec;

use rustix::fs::FileType;

use super::folder::Folder;
use super::prebuilt::anchor::Anchor;
use super::prebuilt::read_ahead::UsedFiles;
use crate::sys::file::FileSystem;
use crate::sys::hash_bytes;
use crate::text::Text;
use crate::{append, text};

/// Ends the name of a list that only its owner can read.
const PRIVATE: &str = "-private";

pub struct Invocation {
    /// Of the first argument, of the first two, and so on. The last is of all, and of there being no more.
    digests: Vec<u64>,
    directory: Text,
}

/// How much of an invocation a list goes with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selection {
    /// The position of the script or module. Without one, all arguments count.
    pub script: Option<usize>,
    pub has_directory: bool,
}

impl Invocation {
    /// A script is looked for among this many arguments.
    pub const LEADING: usize = 16;

    /// `arguments` are without the program's name, and `directory` is the working directory.
    pub fn new(arguments: &[&[u8]], directory: &[u8], anchor: Option<Anchor>) -> Invocation {
        let movable = |path: &[u8]| anchor.map_or_else(|| path.to_vec(), |anchor| anchor.generalize(path, b""));
        let (mut digests, mut words) = (Vec::new(), Text::new());
        for (position, &word) in arguments.iter().enumerate() {
            let is_leading = position < Invocation::LEADING;
            let file = is_leading.then(|| Invocation::file_named(word, directory)).flatten();
            let word = movable(file.as_deref().unwrap_or(word));
            append![&mut words; word.len(), ":", word];
            if is_leading {
                digests.push(hash_bytes(&words));
            }
        }
        digests.push(hash_bytes(&text![words, "."]));
        Invocation { digests, directory: movable(directory) }
    }

    /// The real path of the regular file that an argument names. It is the same script however it is spelled.
    pub fn file_named(word: &[u8], directory: &[u8]) -> Option<Text> {
        let path = match word.first()? {
            b'-' => return None,
            b'/' => word.to_vec(),
            _ => text::join_path(directory, word),
        };
        let is_file = FileSystem::OWN.status(&path).ok()?.kind == FileType::RegularFile;
        FileSystem::OWN.real_path(is_file.then_some(&path)?)
    }

    /// The names of the list that everyone can read, and of the whole list if that has more.
    pub fn list_names(&self, closure: &[u8], selection: Selection) -> [Text; 2] {
        let digest = self.digests[selection.script.unwrap_or(self.digests.len() - 1)];
        let hash = hash_bytes(&text![digest, ":", selection.has_directory.then_some(&self.directory)]);
        let public = text![UsedFiles::name_beside(closure), format_args!("-{hash:016x}")];
        let private = text![public, PRIVATE];
        [public, private]
    }

    /// The list that fits most closely.
    pub fn find_list(&self, folder: &Folder, closure: &[u8]) -> Option<UsedFiles> {
        for position in (0..self.digests.len()).rev() {
            for has_directory in [true, false] {
                let names = self.list_names(closure, Selection { script: Some(position), has_directory });
                if let Some(list) = Invocation::read_list(folder, &names) {
                    return Some(list);
                }
            }
        }
        None
    }

    /// As much of it as the user may see.
    pub fn read_list(folder: &Folder, [public, private]: &[Text; 2]) -> Option<UsedFiles> {
        let public = folder.open_file(public).ok()?;
        UsedFiles::read(&folder.open_file(private).unwrap_or(public)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(line: &str, directory: &str, script: Option<usize>, has_directory: bool) -> Text {
        let arguments: Vec<_> = line.split_whitespace().map(str::as_bytes).collect();
        let anchor = Anchor::new(directory.as_bytes()).filter(|it| it.path().starts_with(b"/movable"));
        let [public, _] = Invocation::new(&arguments, directory.as_bytes(), anchor)
            .list_names(b"0.", Selection { script, has_directory });
        public
    }

    #[test]
    fn a_name_goes_with_the_script_and_not_with_its_spelling_or_its_arguments() {
        let top = env!("CARGO_MANIFEST_DIR");
        let script = name("-u src/lib.rs one", top, Some(1), false);
        assert_eq!(name("-u ./lib.rs two three", &format!("{top}/src"), Some(1), false), script);
        assert_ne!(name("-u src/text.rs one", top, Some(1), false), script);
        assert_ne!(name("-u src/lib.rs one", &format!("{top}/fuzz"), Some(1), false), script);
    }

    #[test]
    fn without_a_script_every_argument_counts() {
        assert_ne!(name("-u", "/", None, false), name("-u other", "/", Some(0), false));
        assert_ne!(name("ab c", "/", None, false), name("a bc", "/", None, false));
        let long = |last| name(&format!("{}{last}", "-x ".repeat(40)), "/", None, false);
        assert_ne!(long("one"), long("two"));
    }

    #[test]
    fn the_directory_counts_on_request_and_moves_with_a_relocatable_closure() {
        assert_eq!(name("-m app", "/a", Some(1), false), name("-m app", "/b", Some(1), false));
        assert_ne!(name("-m app", "/a", Some(1), true), name("-m app", "/b", Some(1), true));
        assert_eq!(name("-m app", "/movable/a", Some(1), true), name("-m app", "/movable/b", Some(1), true));
    }
}
