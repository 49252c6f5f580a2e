//! The kernel's links to an executable, such as /proc/self/exe, lead to the loader if that has started the program.
//! libc's functions are given the program instead.

use core::ffi::{CStr, c_long};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, O_ACCMODE, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_TRUNC};

use crate::arch::detours::CALLS_WITHOUT_FOLDER;
use crate::runtime::abi::bytes;
use crate::sys::executable::program_of;
use crate::sys::file::read_link;
use crate::sys::process::process_id;
use crate::sys::shared::AppendList;
use crate::text;
use crate::text::{Text, lasting, split_path};

pub struct ExeLinks {
    /// Resolved, as is `loader`.
    pub program: &'static CStr,
    pub loader: &'static CStr,
    /// The programs of other processes. libc may be using such a path at any time.
    others: AppendList<&'static CStr>,
}

/// A function that takes a path.
#[derive(Clone, Copy)]
pub struct PathCall {
    /// The position of the path among the arguments.
    path: usize,
    /// A folder's descriptor comes just before it.
    has_folder: bool,
    action: LinkUse,
}

#[derive(Clone, Copy)]
enum LinkUse {
    Follows,
    /// Unless the flags that come `distance` after the path say otherwise.
    FollowsByFlags {
        distance: usize,
    },
    /// The flags of `open` come after the path.
    Opens,
    /// The mode of `fopen` comes after the path.
    OpensStream,
    Truncates,
    /// A buffer and its size follow the path, and then, if `fortified`, the size that the compiler knows.
    Reads {
        fortified: bool,
    },
}

const READS: LinkUse = LinkUse::Reads { fortified: false };
const READS_FORTIFIED: LinkUse = LinkUse::Reads { fortified: true };

const fn follows_by_flags(distance: usize) -> LinkUse {
    LinkUse::FollowsByFlags { distance }
}

const fn plain(path: usize, action: LinkUse) -> PathCall {
    PathCall { path, has_folder: false, action }
}

const fn in_folder(path: usize, action: LinkUse) -> PathCall {
    PathCall { path, has_folder: true, action }
}

pub const FUNCTIONS: [(PathCall, &str); 15] = [
    (plain(0, LinkUse::Opens), "open open64 __open __open64 __open_2 __open64_2"),
    (in_folder(1, LinkUse::Opens), "openat openat64 __openat_2 __openat64_2"),
    (plain(0, LinkUse::OpensStream), "fopen fopen64"),
    (plain(0, LinkUse::Truncates), "creat creat64 truncate truncate64"),
    (plain(0, LinkUse::Follows), "freopen freopen64 realpath __realpath_chk canonicalize_file_name"),
    (plain(0, LinkUse::Follows), "stat stat64 statfs statfs64 statvfs statvfs64 access eaccess euidaccess"),
    (plain(0, LinkUse::Follows), "getxattr listxattr"),
    (plain(1, LinkUse::Follows), "__xstat __xstat64"),
    (in_folder(1, follows_by_flags(2)), "fstatat fstatat64 faccessat"),
    (in_folder(2, follows_by_flags(2)), "__fxstatat __fxstatat64"),
    (in_folder(1, follows_by_flags(1)), "statx"),
    (plain(0, READS), "readlink"),
    (in_folder(1, READS), "readlinkat"),
    (plain(0, READS_FORTIFIED), "__readlink_chk"),
    (in_folder(1, READS_FORTIFIED), "__readlinkat_chk"),
];

impl PathCall {
    /// What libc's `syscall` does for this number.
    pub fn of_system_call(number: c_long) -> Option<PathCall> {
        match number {
            libc::SYS_openat => Some(in_folder(2, LinkUse::Opens)),
            libc::SYS_newfstatat => Some(in_folder(2, follows_by_flags(2))),
            libc::SYS_statx => Some(in_folder(2, follows_by_flags(1))),
            libc::SYS_readlinkat => Some(in_folder(2, READS)),
            _ => {
                let mut calls = CALLS_WITHOUT_FOLDER?.into_iter().zip([LinkUse::Opens, LinkUse::Follows, READS]);
                calls.find_map(|(known, action)| (known == number).then_some(plain(1, action)))
            }
        }
    }

    fn folder(self, arguments: &[u64; 6]) -> i32 {
        if self.has_folder { arguments[self.path - 1] as i32 } else { AT_FDCWD }
    }

    /// The path of a file that the call would write to if it exists.
    ///
    /// # Safety
    /// `arguments` must be those of such a call.
    pub unsafe fn written_file(self, arguments: &[u64; 6]) -> Option<Text> {
        // SAFETY: this is used for the path and the mode, each of which is a string or null.
        let string = |position: usize| unsafe { bytes(arguments[position] as *const _) };
        let writes = match self.action {
            LinkUse::Opens => {
                let flags = arguments[self.path + 1] as i32;
                flags & (O_ACCMODE | O_TRUNC) != 0 && flags & (O_EXCL | O_PATH | O_DIRECTORY) == 0
            }
            LinkUse::OpensStream => {
                let mode = string(self.path + 1)?.split(|&byte| byte == b',').next()?;
                mode.iter().any(|letter| b"wa+".contains(letter)) && !mode.contains(&b'x')
            }
            action => matches!(action, LinkUse::Truncates),
        };
        writes.then(|| Some(through_descriptor(self.folder(arguments), string(self.path)?)))?
    }

    /// What the call returns when it fails.
    pub fn failure(self) -> u64 {
        if matches!(self.action, LinkUse::OpensStream) { 0 } else { u64::MAX }
    }
}

/// A path that does what `path` does in the folder with this descriptor.
pub fn through_descriptor(folder: i32, path: &[u8]) -> Text {
    match path {
        _ if folder == AT_FDCWD || path.starts_with(b"/") => path.to_vec(),
        b"" => text!["/proc/self/fd/", folder as u64],
        _ => text!["/proc/self/fd/", folder as u64, "/", path],
    }
}

impl ExeLinks {
    pub fn new(program: &'static CStr, loader: &'static CStr) -> ExeLinks {
        ExeLinks { program, loader, others: AppendList::empty() }
    }

    /// The program that `path` should lead to, if it is such a link.
    pub fn target(&self, folder: i32, path: &[u8]) -> Option<&'static CStr> {
        if split_path(path).1 != b"exe" {
            return None;
        }
        let task = path.strip_prefix(b"/proc/").and_then(|rest| rest.strip_suffix(b"/exe"));
        if task.is_some_and(|task| task == b"self" || task == b"thread-self" || task == text![u64::from(process_id())])
        {
            return Some(self.program);
        }
        let program = self.program_behind(&through_descriptor(folder, path))?;
        let known = self.others.iter().find(|known| known.to_bytes() == program);
        Some(known.unwrap_or_else(|| self.others.push(lasting(&program))))
    }

    /// The program of the process that has this link, if the loader has started it.
    pub fn program_behind(&self, link: &[u8]) -> Option<Text> {
        read_link(link).filter(|target| target == self.loader.to_bytes())?;
        program_of(link.strip_suffix(b"exe")?)
    }

    /// The call's result, or `None` if libc's function is to run, with the arguments as they are then.
    ///
    /// # Safety
    /// `arguments` must be those of a function that `call` describes.
    pub unsafe fn answer(&self, call: PathCall, arguments: &mut [u64; 6]) -> Option<u64> {
        // SAFETY: the argument is a path, or null.
        let program = self.target(call.folder(arguments), unsafe { bytes(arguments[call.path] as *const _) }?)?;
        match call.action {
            LinkUse::FollowsByFlags { distance }
                if arguments[call.path + distance] as i32 & AT_SYMLINK_NOFOLLOW != 0 => {}
            LinkUse::Opens if arguments[call.path + 1] as i32 & O_NOFOLLOW != 0 => {}
            // SAFETY: these are the arguments that follow the path of a readlink.
            LinkUse::Reads { fortified } => return unsafe { fill(&arguments[call.path + 1..], fortified, program) },
            _ => arguments[call.path] = program.as_ptr() as u64,
        }
        None
    }
}

/// A size that is wrong is left for libc to complain of.
unsafe fn fill(arguments: &[u64], fortified: bool, target: &CStr) -> Option<u64> {
    let &[buffer, size, known_size, ..] = arguments else { return None };
    if buffer == 0 || size as i32 <= 0 || (fortified && size > known_size) {
        return None;
    }
    let length = target.count_bytes().min(size as u32 as usize);
    // SAFETY: the caller's buffer has `size` bytes.
    unsafe { target.as_ptr().copy_to(buffer as *mut _, length) };
    Some(length as u64)
}
