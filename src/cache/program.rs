//! The file of the program that a recording is for.

use super::{Closure, Unusable};
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, Stamp, read_link};
use crate::sys::maps::path_mapped_at;
use crate::sys::view::FileView;
use crate::text::{Text, split_path};

const OWN_EXECUTABLE: &[u8] = b"/proc/self/exe";

pub struct ProgramFile<'a> {
    pub path: &'a [u8],
    pub stamp: Stamp,
    /// If a replay is to map it. If the kernel does, even a launch from an image has to fix it up.
    pub file: Option<File>,
    /// An address in its code, once that is mapped.
    pub address: Option<u64>,
}

impl<'a> ProgramFile<'a> {
    pub fn new(path: &'a [u8], file: File) -> Self {
        ProgramFile { path, stamp: file.status.stamp, file: Some(file), address: None }
    }

    /// The one that the kernel has mapped in this process.
    pub fn own(address: Option<u64>) -> Result<Self, Errno> {
        // qemu-user and valgrind answer with their own file unless the link is opened.
        let stamp = FileSystem::OWN.status_by_opening(OWN_EXECUTABLE)?.stamp;
        Ok(ProgramFile { path: OWN_EXECUTABLE, stamp, file: None, address })
    }

    /// As the kernel knows the program, however it was started.
    pub fn real_path(&self) -> Option<Text> {
        let view = self.file.as_ref().and_then(|file| FileView::prefix(file, 1, false).ok());
        let address = view.as_ref().map(|view| view.bytes().as_ptr() as u64).or(self.address)?;
        path_mapped_at(address)
            .or_else(|| FileSystem::OWN.absolute(Some(self.path).filter(|&it| it != OWN_EXECUTABLE)?))
    }

    /// Whether it is the closure's program. The `$ORIGIN` of one that a replay maps is checked then.
    pub(super) fn check(&self, closure: &Closure) -> Result<(), Unusable> {
        let recorded = closure.program();
        let resolve = |path| if path == OWN_EXECUTABLE { read_link(path) } else { FileSystem::OWN.real_path(path) };
        let has_stayed = || resolve(self.path).is_some_and(|path| split_path(&path).0 == recorded.origin);
        let is_same = match &self.file {
            Some(file) => closure.is_file_of(recorded, file),
            None => {
                closure.is_path_of(recorded, self.path, &self.stamp) && (recorded.origin.is_empty() || has_stayed())
            }
        };
        if is_same { Ok(()) } else { Err(recorded.changed()) }
    }
}
