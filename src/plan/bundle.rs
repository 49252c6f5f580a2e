//! A bundle's `bin/NAME` is a marked copy of myld. It takes no options, and starts the program that lies beside it.

use alloc::boxed::Box;
use core::iter::successors;
use core::mem::offset_of;

use super::model::{Action, Plan};
use crate::elf::layout::Header;
use crate::glibc::profile::learned::read_text;
use crate::search::bundle::Bundle;
use crate::sys::file::FileSystem;
use crate::text;
use crate::text::{Text, items, join_path, split_path};

/// `header` is the start of a file.
pub fn is_launcher(header: &[u8]) -> bool {
    crate::span::read(header, offset_of!(Header, e_flags)) == Some(Bundle::LAUNCHER_FLAGS)
}

/// The real path of the file, if it is a launcher.
#[cold]
pub fn launcher_at(files: &FileSystem, path: &[u8]) -> Option<Text> {
    let mut header = [0; size_of::<Header>()];
    files.open(path).ok()?.read_at(&mut header, 0).ok().filter(|_| is_launcher(&header))?;
    files.real_path(path)
}

/// Where the launcher is, if this is a bundle's program.
pub fn launcher_beside(program: &[u8]) -> Option<Text> {
    let (folder, name) = split_path(program);
    Some(join_path(folder, name.strip_prefix(b".")?.strip_suffix(b".elf")?))
}

/// A manifest without what an editor may have added. A value that itself ends in white space has a slash after that.
fn tidy(manifest: &[u8]) -> Text {
    let mut tidy = Text::with_capacity(manifest.len() + 1);
    for line in items(manifest.strip_prefix("\u{feff}".as_bytes()).unwrap_or(manifest), b"\n").map(<[u8]>::trim_ascii) {
        let Some(gap) = line.iter().position(u8::is_ascii_whitespace) else { continue };
        let value = line[gap..].trim_ascii_start();
        let guarded = value.strip_suffix(b"/").filter(|value| value.last().is_some_and(u8::is_ascii_whitespace));
        [&line[..gap], b" ", guarded.unwrap_or(value), b"\n"].iter().for_each(|part| tidy.extend_from_slice(part));
    }
    tidy
}

impl Plan {
    /// Whether the launcher's own path stands for the program, as in AT_EXECFN.
    pub fn keeps_executable_name(&self) -> bool {
        self.bundle.is_some()
    }

    /// Makes this the plan of the launcher at this real path. An error is a message for the user.
    #[cold]
    pub fn enter_bundle(&mut self, files: &FileSystem, launcher: &[u8]) -> Result<(), Text> {
        if self.is_secure() {
            // A hard link to the launcher would choose the program.
            return Err(text!["a bundle's program cannot run with raised privileges"]);
        }
        let mut folders = successors(Some(launcher), |path| Some(&path[..path.iter().rposition(|&it| it == b'/')?]));
        self.program = Some(Bundle::program_of(launcher));
        let adopted = folders.by_ref().skip(1).find_map(|root| self.adopt(files, root));
        adopted.ok_or_else(|| {
            text!["no folder above it has ", Bundle::MANIFEST, "; copy the whole bundle, or link to this file"]
        })
    }

    /// What is recorded for a launcher, or into a bundle's own folder, is the launch of that bundle's program.
    #[cold]
    pub fn enter_bundle_to_record(&mut self, files: &FileSystem) -> Result<(), Text> {
        if let Action::Prebuild { folder, is_relocatable } = &self.action {
            let (folder, is_relocatable) = (folder.clone(), *is_relocatable);
            let (root, name) = split_path(&folder);
            if !is_relocatable || name != Bundle::FOLDER || self.adopt(files, root).is_none() {
                return Ok(());
            }
        }
        let launcher = self.program.as_ref().and_then(|path| launcher_at(files, path));
        launcher.map_or(Ok(()), |launcher| self.enter_bundle(files, &launcher))
    }

    fn adopt(&mut self, files: &FileSystem, root: &[u8]) -> Option<()> {
        let manifest = read_text(&files.open(&text![root, "/", Bundle::MANIFEST]).ok()?).ok()?;
        let bundle = Bundle { root: root.to_vec().leak(), manifest: tidy(&manifest).leak() };
        self.libc.profile_path = Some(bundle.path(Bundle::PROFILE));
        // Another loader would take the host's libraries.
        self.libc.strict = true;
        self.bundle = Some(Box::leak(bundle.into()));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_editor_adds_is_dropped() {
        let edited = "\u{feff}search lib \r\n\r\n  host\tlib a*\t\ndata /opt/a /\r\nhost\nhost  b";
        assert_eq!(tidy(edited.as_bytes()), b"search lib\nhost lib a*\ndata /opt/a \nhost b\n");
    }
}
