//! Sending one call's files to the bundle or to the host, as the overlay says.

use alloc::vec::Vec;
use core::slice;

use libc::{AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, O_DIRECTORY, O_NOFOLLOW, O_PATH};
use rustix::fd::{AsRawFd, OwnedFd};

use super::descriptors::{self, Seen};
use super::{BundledFiles, failure, folders, programs};
use crate::arch::call_sites::SystemCall;
use crate::glibc::file_calls::{Change, Follows, Name, Use, change_by_flags};
use crate::runtime::abi::bytes;
use crate::runtime::redirect::overlay::host;
use crate::sys::Errno;
use crate::sys::file::{FileSystem, READ};
use crate::text;
use crate::text::{Text, split_path};

/// A call whose arguments are being replaced.
struct Route<'a> {
    files: &'a BundledFiles,
    call: SystemCall,
    /// What is left to do once the call has succeeded.
    sequels: Vec<Sequel>,
    /// What the new arguments refer to.
    strings: Vec<Text>,
    reopened: Option<OwnedFd>,
}

enum Sequel {
    /// Of the descriptor for this file.
    Mark(Text),
    Commit(Text, Change),
    /// This goes in the buffer at that position, in place of what the bundle's link has.
    LinkTarget(Text, usize),
}

/// The call's result. `None` if it can go ahead as it is.
///
/// # Safety
/// `operands` must describe the call.
pub unsafe fn make(files: &BundledFiles, call: &SystemCall, operands: &[(Name, Use)]) -> Option<isize> {
    let mut route = Route { files, call: *call, sequels: Vec::new(), strings: Vec::new(), reopened: None };
    // SAFETY: as the caller promises. Each replaced argument is of the same kind as the program's own.
    unsafe {
        if let Err(errno) = operands.iter().try_for_each(|&(name, usage)| route.add(name, usage)) {
            return Some(failure(errno));
        }
        let result =
            (route.call.arguments != call.arguments || !route.sequels.is_empty()).then(|| route.call.make())?;
        Some(if result < 0 { result } else { route.finish(result) })
    }
}

/// The descriptor from which a call starts, and its path.
///
/// # Safety
/// `name` must describe the call.
pub unsafe fn named(call: &SystemCall, name: Name) -> (i32, &[u8]) {
    let argument = |position: u8| call.arguments[usize::from(position)];
    // SAFETY: as the caller promises.
    let string = |position| unsafe { bytes(argument(position) as *const _) }.unwrap_or_default();
    match name {
        Name::Path(path) => (AT_FDCWD, string(path)),
        Name::At(folder) => (argument(folder) as i32, string(folder + 1)),
        Name::Descriptor(file) => (argument(file) as i32, b""),
        // SAFETY: as the caller promises.
        Name::Address(at) => (AT_FDCWD, unsafe { socket_path(argument(at), argument(at + 1) as u32) }),
    }
}

/// Empty unless the address names a file.
///
/// # Safety
/// `address` must be null, or have `size` bytes.
unsafe fn socket_path<'a>(address: u64, size: u32) -> &'a [u8] {
    let size = (size as usize).min(size_of::<libc::sockaddr_un>());
    // SAFETY: as the caller promises.
    let address = (address != 0).then(|| unsafe { slice::from_raw_parts(address as *const u8, size) });
    text::until_nul(address.and_then(|it| it.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())).unwrap_or_default())
}

impl Route<'_> {
    /// # Safety
    /// `name` and `usage` must describe the call.
    unsafe fn add(&mut self, name: Name, usage: Use) -> Result<(), Errno> {
        let (overlay, call) = (&self.files.overlay, self.call);
        // SAFETY: as the caller promises.
        let (start, given) = unsafe { named(&call, name) };
        let flags = call.arguments.get(name.next()).copied().unwrap_or(0);
        let flags = match usage {
            // SAFETY: the structure is null, or begins with these three words.
            Use::OpensByStructure => match unsafe { (flags as *const [u64; 3]).as_ref() } {
                // Whoever restricts how a path is resolved gets no other file.
                Some(&[flags, _, 0]) => flags as i32,
                _ => return Ok(()),
            },
            _ => flags as i32,
        };
        let (change, follows) = match usage {
            Use::Reads(follows) | Use::Tests(follows) => (None, follows),
            Use::ReadsLink => (None, Follows::Never),
            Use::Opens | Use::OpensByStructure if flags & O_NOFOLLOW != 0 => (change_by_flags(flags), Follows::Never),
            Use::Opens | Use::OpensByStructure => (change_by_flags(flags), Follows::Always),
            Use::Unlinks if flags & AT_REMOVEDIR != 0 => (Some(Change::Remove), Follows::Never),
            Use::Unlinks => (Some(Change::Unlink), Follows::Never),
            Use::Changes(change) => (Some(change), Follows::Never),
        };
        if given.is_empty() && (start == AT_FDCWD || change.is_none()) {
            return Ok(());
        }
        if matches!(name, Name::Address(_)) && !given.starts_with(b"/") {
            folders::leave_stand_in(overlay);
        }
        let Some(seen) = descriptors::locate(overlay, start, given, change.is_some())? else { return Ok(()) };
        let must_be_folder = given.ends_with(b"/") || given.ends_with(b"/.");
        let follows = match follows {
            Follows::ByFlags(flags) => call.arguments[usize::from(flags)] as i32 & AT_SYMLINK_NOFOLLOW == 0,
            follows => follows == Follows::Always,
        } || must_be_folder;
        let Seen { path, is_lent } = match overlay.resolve(&seen.path, follows) {
            Some(path) => {
                // The host's programs are to find the change by this name too.
                change.map(|_| overlay.prepare(split_path(&seen.path).0, Change::Edit));
                Seen { path, is_lent: seen.is_lent || !matches!(name, Name::Address(_)) }
            }
            None => seen,
        };
        let replacement = match change {
            None => self.read(name, usage, flags, follows, &path).or(is_lent.then_some(path)),
            Some(_) if !is_lent && !overlay.is_affected_by(&path) => None,
            Some(change) => {
                overlay.prepare(&path, change)?;
                self.sequels.push(Sequel::Commit(path.clone(), change));
                is_lent.then_some(path)
            }
        };
        replacement
            .map_or(Ok(()), |path| self.replace(name, text![path, (must_be_folder || path.is_empty()).then_some("/")]))
    }

    /// The file to read, unless that is the host's at `path`.
    fn read(&mut self, name: Name, usage: Use, flags: i32, follows: bool, path: &[u8]) -> Option<Text> {
        let BundledFiles { overlay, programs, character_sets } = self.files;
        let opens = matches!(usage, Use::Opens | Use::OpensByStructure);
        if opens && *character_sets == Some(path) {
            return Some(overlay.bundle.path(&overlay.bundle.place(path)));
        }
        // What follows no links, as `tar` and `find`, sees the host as it is.
        if let Some(source) = follows.then(|| overlay.aliases.source(path)).flatten() {
            return Some(source);
        }
        let Some(source) = overlay.source(path, follows) else {
            if opens && overlay.covers(path) {
                self.sequels.push(Sequel::Mark(path.to_vec()));
            }
            let helper = || programs.helper(path, None).map(|file| programs::contents(overlay.bundle, file, true));
            // What follows no links, as `tar` and `cp -r`, copies a bundle as it is.
            return follows.then(|| programs.own_file(path)).flatten().or_else(helper);
        };
        match usage {
            Use::Tests(_) if flags & libc::W_OK != 0 => return Some(host::nearest(path).to_vec()),
            Use::ReadsLink => {
                self.sequels.extend(overlay.link_text(path, &source).map(|it| Sequel::LinkTarget(it, name.next())))
            }
            // A descriptor for a path alone could not be marked. Only a link needs one.
            Use::Opens if flags & (O_NOFOLLOW | O_DIRECTORY) != O_NOFOLLOW => {
                self.call.arguments[name.next()] = (flags & !O_PATH) as u64;
            }
            _ => {}
        }
        let is_bundles = overlay.bundle.contains(&source);
        let source = if is_bundles { programs::contents(overlay.bundle, source, follows) } else { source };
        if opens {
            overlay.note_read(path, &source);
            self.sequels.push(Sequel::Mark(source.clone()));
        }
        Some(source)
    }

    fn replace(&mut self, name: Name, mut path: Text) -> Result<(), Errno> {
        self.call.arguments[name.next() - 1] = match name {
            Name::Address(_) => return Err(Errno::ROFS),
            Name::Descriptor(_) => self.reopened.insert(FileSystem::OWN.open_with(&path, READ)?).as_raw_fd() as u64,
            Name::Path(_) | Name::At(_) => {
                path.push(0);
                let address = path.as_ptr() as u64;
                self.strings.push(path);
                address
            }
        };
        Ok(())
    }

    /// Returns the result that the program is to get.
    ///
    /// # Safety
    /// The call must have succeeded with `result`.
    unsafe fn finish(&self, mut result: isize) -> isize {
        let overlay = &self.files.overlay;
        for sequel in &self.sequels {
            match *sequel {
                Sequel::Mark(ref file) => _ = descriptors::mark(result as i32, file, overlay.bundle.contains(file)),
                Sequel::Commit(ref path, change) => overlay.commit(path, change),
                Sequel::LinkTarget(ref target, position) => {
                    let (buffer, size) = (self.call.arguments[position], self.call.arguments[position + 1] as u32);
                    let length = target.len().min(size as usize);
                    // SAFETY: the program's buffer has that size.
                    unsafe { target.as_ptr().copy_to(buffer as *mut u8, length) };
                    result = length as isize;
                }
            }
        }
        result
    }
}
