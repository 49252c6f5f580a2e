//! Where learned profiles are kept. Whoever can write one decides where the loader stores pointers, so each folder
//! must be its owner's alone.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use super::format::{ParseError, Profile};
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, READ, status_at};
use crate::sys::trust::{ROOT, UNMAPPED_USER, is_private, may_hold_folder, system_owner};
use crate::text;
use crate::text::{Piece, Text, items, join_path};

pub const SYSTEM_FOLDER: &[u8] = b"/etc/myld/profiles";
/// The glibcs that root has added.
pub const SYSTEM_SETS: &[u8] = b"/var/lib/myld/libc";
const DEFAULT_DATA_HOME: &[u8] = b".local/share";
const BELOW_DATA_HOME: &[u8] = b"myld/profiles";
const LARGEST_FILE: u64 = 1 << 20;

/// Whose profiles a process may use.
#[derive(Clone, Copy, Default)]
pub struct Reader<'a> {
    pub user: u32,
    pub secure: bool,
    pub xdg_data_home: Option<&'a [u8]>,
    pub home: Option<&'a [u8]>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct ProfileFolder {
    pub path: Text,
    pub owner: u32,
}

pub struct LearnedProfile {
    pub folder: ProfileFolder,
    pub profile: &'static Profile,
}

/// Why a file that is there cannot be used.
pub enum Fault {
    Untrusted,
    Unreadable(Errno),
    Malformed(ParseError),
}

/// The name of the file for the libc with this build id.
pub fn file_name(build_id: &[u8]) -> Text {
    text![hexadecimal(build_id), ".profile"]
}

pub fn hexadecimal(bytes: &[u8]) -> Text {
    bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xf]).map(|digit| b"0123456789abcdef"[usize::from(digit)]).collect()
}

pub fn read_text(file: &File) -> Result<Text, Errno> {
    let mut contents = alloc::vec![0; file.status.stamp.size.min(LARGEST_FILE) as usize];
    let length = file.read_at(&mut contents, 0)?;
    contents.truncate(length);
    Ok(contents)
}

impl Reader<'_> {
    /// The first file of this name that `fits`, or else what is wrong with each that is there.
    pub fn find(
        &self,
        name: &[u8],
        fits: impl Fn(&'static Profile) -> bool,
    ) -> Result<LearnedProfile, Vec<(Text, Fault)>> {
        let (mut seen, mut faults) = (Vec::new(), Vec::new());
        let users = [Self::chosen_folder, Self::account_folder].into_iter().filter(|_| !self.secure);
        for folder in [self.system_folder()].into_iter().chain(users.filter_map(|folder| folder(self))) {
            match (!seen.contains(&folder)).then(|| folder.read(name)) {
                Some(Ok(Some(profile))) if fits(profile) => return Ok(LearnedProfile { folder, profile }),
                Some(Err(fault)) => faults.push((join_path(&folder.path, name), fault)),
                _ => {}
            }
            seen.push(folder);
        }
        Err(faults)
    }

    pub fn system_folder(&self) -> ProfileFolder {
        ProfileFolder { path: SYSTEM_FOLDER.to_vec(), owner: if self.secure { ROOT } else { system_owner() } }
    }

    /// The folder that XDG_DATA_HOME or HOME leads to.
    pub fn chosen_folder(&self) -> Option<ProfileFolder> {
        let is_absolute = |path: &&[u8]| path.starts_with(b"/");
        match self.xdg_data_home.filter(is_absolute) {
            Some(data_home) => Some(self.below(data_home)),
            None => Some(self.below(&join_path(self.home.filter(is_absolute)?, DEFAULT_DATA_HOME))),
        }
    }

    /// The default folder in the home that /etc/passwd gives, for a process whose environment was cleared or changed.
    pub fn account_folder(&self) -> Option<ProfileFolder> {
        let accounts = read_text(&FileSystem::OWN.open(b"/etc/passwd").ok()?).ok()?;
        Some(self.below(&join_path(home_of(self.user, &accounts)?, DEFAULT_DATA_HOME)))
    }

    fn below(&self, data_home: &[u8]) -> ProfileFolder {
        ProfileFolder { path: join_path(data_home, BELOW_DATA_HOME), owner: self.user }
    }
}

fn home_of(user: u32, accounts: &[u8]) -> Option<&[u8]> {
    let number = text![u64::from(user)];
    let field = |line, index| <[u8]>::split(line, |&byte| byte == b':').nth(index);
    let account = items(accounts, b"\n").find(|line| field(line, 2) == Some(&number))?;
    field(account, 5).filter(|home| home.starts_with(b"/"))
}

impl ProfileFolder {
    /// `None` if there is no such file.
    pub fn read(&self, name: &[u8]) -> Result<Option<&'static Profile>, Fault> {
        let Some(text) = self.read_file(name)? else { return Ok(None) };
        Ok(Some(Box::leak(Profile::parse(text.leak()).map_err(Fault::Malformed)?.into())))
    }

    /// The same for any file that only the folder's owner can have written.
    pub fn read_file(&self, name: &[u8]) -> Result<Option<Text>, Fault> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        // Another user's home, as under `sudo -E`, cannot be entered. That is not worth a word.
        let Ok(folder) = FileSystem::OWN.open_with(&self.path, flags).and_then(File::new) else { return Ok(None) };
        // The kernel grants NOATIME to the owner alone, and is not misled by a user namespace.
        let is_unsure = self.owner == UNMAPPED_USER && ![SYSTEM_FOLDER, SYSTEM_SETS].contains(&self.path.as_slice());
        let flags = READ | OFlags::NOFOLLOW | if is_unsure { OFlags::NOATIME } else { OFlags::empty() };
        let file = match fs::openat(&folder, name, flags, Mode::empty()).and_then(File::new) {
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::PERM | Errno::LOOP) => return Err(Fault::Untrusted),
            file => file.map_err(Fault::Unreadable)?,
        };
        let parent = status_at(&folder, b"..", AtFlags::empty()).map_err(Fault::Unreadable)?;
        let is_trusted = is_private(&folder.status, self.owner)
            && is_private(&file.status, self.owner)
            && file.status.kind == FileType::RegularFile
            && may_hold_folder(parent.owner, self.owner, ROOT);
        if !is_trusted {
            return Err(Fault::Untrusted);
        }
        read_text(&file).map(Some).map_err(Fault::Unreadable)
    }
}

impl Piece for Fault {
    fn append_to(&self, text: &mut Text) {
        match self {
            Fault::Untrusted => "another user could have written it".append_to(text),
            Fault::Unreadable(errno) => errno.append_to(text),
            Fault::Malformed(error) => format_args!("{error}").append_to(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_values_are_ignored() {
        let folder = |xdg: &str, home: &str| {
            let reader =
                Reader { xdg_data_home: Some(xdg.as_bytes()), home: Some(home.as_bytes()), ..Reader::default() };
            reader.chosen_folder().map(|folder| String::from_utf8(folder.path).unwrap())
        };
        assert_eq!(folder("/data", "/home").unwrap(), "/data/myld/profiles");
        assert_eq!(folder("data", "/home").unwrap(), "/home/.local/share/myld/profiles");
        assert_eq!(folder("", "home"), None);
    }

    #[test]
    fn a_home_is_found_by_user_number() {
        let accounts = b"short:x\n\nann:x:100:10::/home/ann:/bin/sh\nbob:x:10:100::/home/bob:\nnone:x:7:7:::\n";
        assert_eq!([10, 7, 1].map(|user| home_of(user, accounts)), [Some(&b"/home/bob"[..]), None, None]);
    }
}
