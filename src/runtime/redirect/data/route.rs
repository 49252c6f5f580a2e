//! Sending one call's files to the bundle or to the host, as the overlay says.

use alloc::vec::Vec;
use core::slice;

use rustix::fd::{AsRawFd, OwnedFd};

use super::descriptors::{self, Seen};
use super::functions::{Name, Operand, Returns, Use, change_by_flags, change_by_mode};
use super::{DataFiles, listings};
use crate::arch::detours::Next;
use crate::runtime::abi::bytes;
use crate::runtime::redirect::detour;
use crate::runtime::redirect::overlay::{Change, Overlay};
use crate::sys::Errno;
use crate::sys::file::{FileSystem, READ};
use crate::text;
use crate::text::{Text, plain_path, split_path};

/// A call whose arguments are being replaced.
struct Route<'a> {
    data: &'a DataFiles,
    registers: [u64; 6],
    /// The files that concern the overlay.
    files: Vec<FileOperand>,
    /// What the new arguments refer to.
    strings: Vec<Text>,
    reopened: Option<OwnedFd>,
}

enum FileOperand {
    Read {
        path: Text,
        is_bundles: bool,
    },
    Changed(Text, Change),
    /// The address of the end of the program's template.
    Template(u64),
}

/// # Safety
/// `operands` and `returns` must describe `function`, and `registers` must be a call of it.
pub unsafe fn call(
    data: &DataFiles,
    function: u64,
    registers: [u64; 6],
    operands: &[Operand],
    returns: Returns,
) -> Next {
    let mut route = Route { data, registers, files: Vec::new(), strings: Vec::new(), reopened: None };
    // SAFETY: as the caller promises. Each replaced argument is of the same kind as the program's own.
    unsafe {
        match operands.iter().try_for_each(|&operand| route.add(operand)) {
            Ok(()) if route.files.is_empty() => Next::jump_to(function),
            Ok(()) => {
                let result = detour::call(function, route.registers);
                if has_succeeded(result, returns) {
                    route.files.iter().for_each(|file| route.finish(file, result, returns));
                }
                Next::return_with(if returns == Returns::Template && result != 0 { registers[0] } else { result })
            }
            Err(errno) => {
                data.libc.set_errno(errno);
                Next::return_with(failure(errno, returns))
            }
        }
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

fn has_succeeded(result: u64, returns: Returns) -> bool {
    match returns {
        Returns::Number | Returns::Descriptor => result as i32 >= 0,
        Returns::ErrorNumber => result as i32 == 0,
        Returns::Template | Returns::Stream | Returns::Listing => result != 0,
    }
}

fn failure(errno: Errno, returns: Returns) -> u64 {
    match returns {
        Returns::Number | Returns::Descriptor => u64::MAX,
        Returns::ErrorNumber => errno.raw_os_error() as u64,
        Returns::Template | Returns::Stream | Returns::Listing => 0,
    }
}

impl Route<'_> {
    /// # Safety
    /// `operand` must describe the call.
    unsafe fn add(&mut self, Operand { name, usage }: Operand) -> Result<(), Errno> {
        let (overlay, registers) = (&self.data.overlay, self.registers);
        // SAFETY: as the caller promises.
        let string = |position: usize| unsafe { bytes(registers[position] as *const _) }.unwrap_or_default();
        let (start, given) = match name {
            Name::Path(path) => (libc::AT_FDCWD, string(path)),
            Name::At(folder) => (registers[folder] as i32, string(folder + 1)),
            Name::Descriptor(file) => (registers[file] as i32, &b""[..]),
            Name::PathOrStream(_) if registers[0] != 0 => (libc::AT_FDCWD, string(0)),
            // SAFETY: as the caller promises.
            Name::PathOrStream(stream) => (unsafe { self.data.libc.descriptor_of_file(registers[stream]) }, &b""[..]),
            // SAFETY: as the caller promises.
            Name::Address(at) => (libc::AT_FDCWD, unsafe { socket_path(registers[at], registers[at + 1] as u32) }),
        };
        let change = match usage {
            Use::Searches if !given.contains(&b'/') => return Ok(()),
            Use::Reads | Use::Follows | Use::Searches | Use::Tests(_) => None,
            Use::OpensByFlags(flags) => change_by_flags(registers[flags] as i32),
            Use::OpensByMode(mode) => change_by_mode(string(mode)),
            Use::FillsTemplate => Some(Change::Create),
            Use::Changes(change) => Some(change),
        };
        if given.is_empty() && (start == libc::AT_FDCWD || change.is_none()) {
            return Ok(());
        }
        let Some(Seen { path, is_lent }) = descriptors::locate(overlay, start, given, change.is_some())? else {
            return Ok(());
        };
        let follows_last = match usage {
            Use::Follows => true,
            _ if given.ends_with(b"/") || given.ends_with(b"/.") => true,
            Use::OpensByFlags(flags) => registers[flags] as i32 & libc::O_NOFOLLOW == 0,
            _ => false,
        };
        let (path, is_lent) = match overlay.resolve(&path, follows_last) {
            Some(resolved) => {
                // The host's programs are to find the change by this name too.
                change.map(|_| overlay.prepare(split_path(&path).0, Change::Edit));
                (resolved, is_lent || !matches!(name, Name::Address(_)))
            }
            None => (path, is_lent),
        };
        let Some(change) = change else { return self.add_read(name, usage, path, is_lent) };
        let is_bad_template = usage == Use::FillsTemplate && !given.ends_with(split_path(&path).1);
        if is_bad_template || (!is_lent && !overlay.is_affected_by(&path)) {
            return Ok(());
        }
        overlay.prepare(&path, change)?;
        if is_lent || usage == Use::FillsTemplate {
            self.replace(name, &path)?;
        }
        let end = given.as_ptr_range().end as u64;
        self.files.push(if usage == Use::FillsTemplate {
            FileOperand::Template(end)
        } else {
            FileOperand::Changed(path, change)
        });
        Ok(())
    }

    fn add_read(&mut self, name: Name, usage: Use, path: Text, is_lent: bool) -> Result<(), Errno> {
        let overlay = &self.data.overlay;
        if !is_lent && !overlay.covers(&path) {
            return Ok(());
        }
        let source = overlay.source(&path);
        let is_bundles = source.as_ref().is_some_and(|source| overlay.is_in_bundle(source));
        match (usage, source) {
            (Use::Tests(mode), Some(_)) if self.registers[mode] as i32 & libc::W_OK != 0 => {
                self.replace(name, Overlay::nearest_on_host(&path))?;
            }
            (_, Some(source)) => self.replace(name, &source)?,
            (_, None) if is_lent => self.replace(name, &path)?,
            (_, None) => {}
        }
        if let Use::OpensByFlags(position) = usage {
            // A descriptor for a path alone could not be marked. Only a link needs one.
            let flags = self.registers[position] as i32;
            if is_bundles && flags & (libc::O_NOFOLLOW | libc::O_DIRECTORY) != libc::O_NOFOLLOW {
                self.registers[position] = (flags & !libc::O_PATH) as u64;
            }
        }
        self.files.push(FileOperand::Read { path, is_bundles });
        Ok(())
    }

    fn replace(&mut self, name: Name, path: &[u8]) -> Result<(), Errno> {
        let position = match name {
            Name::Path(position) => position,
            Name::At(folder) => folder + 1,
            Name::PathOrStream(_) => 0,
            Name::Address(_) => return Err(Errno::ROFS),
            Name::Descriptor(position) => {
                let file = self.reopened.insert(FileSystem::OWN.open_with(path, READ)?);
                self.registers[position] = file.as_raw_fd() as u64;
                return Ok(());
            }
        };
        let mut string = text![path, path.is_empty().then_some("/"), "\0"];
        self.registers[position] = string.as_mut_ptr() as u64;
        self.strings.push(string);
        Ok(())
    }

    /// # Safety
    /// The call must have succeeded with `result`.
    unsafe fn finish(&self, file: &FileOperand, result: u64, returns: Returns) {
        let DataFiles { overlay, libc, .. } = self.data;
        // SAFETY: `returns` says what the result is. A template is writable, and ends in a name as long as ours.
        unsafe {
            match (file, returns) {
                (&FileOperand::Read { is_bundles, .. }, Returns::Descriptor) => {
                    _ = descriptors::mark(result as i32, is_bundles)
                }
                (FileOperand::Read { is_bundles: true, .. }, Returns::Stream) => {
                    descriptors::mark(libc.descriptor_of_file(result), true);
                }
                (&FileOperand::Read { ref path, is_bundles }, Returns::Listing) => {
                    descriptors::mark(libc.descriptor_of_folder(result), is_bundles);
                    listings::open(overlay, libc, result, path, is_bundles);
                }
                (FileOperand::Read { .. }, _) => {}
                (FileOperand::Changed(path, change), _) => overlay.commit(path, *change),
                (&FileOperand::Template(end), _) => {
                    let made = plain_path(text::until_nul(&self.strings[0]));
                    let name = split_path(&made).1;
                    (end as *mut u8).sub(name.len()).copy_from_nonoverlapping(name.as_ptr(), name.len());
                    overlay.commit(&made, Change::Create);
                }
            }
        }
    }
}
