//! The system calls by which libc reaches a file, and what each does to it. Arguments are named by their positions.
//!
//! Those that administer the machine are left out, and so always mean the host's files: mounts, roots, swap, quotas
//! and accounting.

use libc::*;

use self::Follows::*;
use self::Name::*;
use self::Use::*;

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
use x86_64::without_folder;
#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "aarch64")]
use aarch64::without_folder;

/// These have the same numbers on every processor.
const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const GETXATTRAT: c_long = 464;
const LISTXATTRAT: c_long = 465;
const REMOVEXATTRAT: c_long = 466;
const FILE_GETATTR: c_long = 468;
const FILE_SETATTR: c_long = 469;

#[derive(Clone, Copy)]
pub enum FileCall {
    One(Name, Use),
    Two([(Name, Use); 2]),
    /// The vectors of arguments and variables follow the path.
    Execute(Name),
    ChangeFolder(Name),
    WorkingFolder,
    List,
}

/// How a call names a file.
#[derive(Clone, Copy)]
pub enum Name {
    Path(u8),
    /// A folder's descriptor, and then a path.
    At(u8),
    Descriptor(u8),
    /// A socket's address, and then its size.
    Address(u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Reads(Follows),
    /// A buffer and its size follow the path.
    ReadsLink,
    /// Asks for the permissions that follow the path.
    Tests(Follows),
    /// As the flags that follow the path say.
    Opens,
    /// The same, but the flags begin a structure.
    OpensByStructure,
    /// Removes a folder if the flags that follow the path say so, and otherwise a file.
    Unlinks,
    Changes(Change),
}

/// What a call does to a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Changes the contents or the attributes, or makes the file if there is none.
    Edit,
    /// Makes a name that must not exist.
    Create,
    /// Removes a file.
    Unlink,
    /// Removes an empty folder.
    Remove,
    /// Renames it or another file to it, with all that lies below.
    Move,
}

/// Whether a call follows a link at the path's end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follows {
    Always,
    Never,
    /// Unless this argument has AT_SYMLINK_NOFOLLOW.
    ByFlags(u8),
}

const EDITS: Use = Changes(Change::Edit);
const CREATES: Use = Changes(Change::Create);
const MOVES: Use = Changes(Change::Move);

impl FileCall {
    #[allow(non_upper_case_globals, reason = "the numbers have the kernel's names")]
    pub fn of(number: c_long) -> Option<FileCall> {
        use FileCall::*;
        Some(match number {
            SYS_openat => One(At(0), Opens),
            SYS_openat2 => One(At(0), OpensByStructure),
            // Reading.
            SYS_newfstatat => One(At(0), Reads(ByFlags(3))),
            SYS_statx | GETXATTRAT | LISTXATTRAT => One(At(0), Reads(ByFlags(2))),
            FILE_GETATTR => One(At(0), Reads(ByFlags(4))),
            SYS_statfs | SYS_getxattr | SYS_listxattr => One(Path(0), Reads(Always)),
            SYS_lgetxattr | SYS_llistxattr => One(Path(0), Reads(Never)),
            SYS_name_to_handle_at => One(At(0), Reads(Never)),
            SYS_inotify_add_watch => One(Path(1), Reads(Always)),
            SYS_fanotify_mark => One(At(3), Reads(Always)),
            SYS_readlinkat => One(At(0), ReadsLink),
            SYS_faccessat => One(At(0), Tests(Always)),
            SYS_faccessat2 => One(At(0), Tests(ByFlags(3))),
            SYS_execve => Execute(Path(0)),
            SYS_execveat => Execute(At(0)),
            // Folders.
            SYS_chdir => ChangeFolder(Path(0)),
            SYS_fchdir => ChangeFolder(Descriptor(0)),
            SYS_getcwd => WorkingFolder,
            SYS_getdents64 => List,
            // Contents and attributes.
            SYS_truncate | SYS_setxattr | SYS_lsetxattr | SYS_removexattr | SYS_lremovexattr => One(Path(0), EDITS),
            SYS_fchmodat | FCHMODAT2 | SYS_fchownat | SYS_utimensat => One(At(0), EDITS),
            SETXATTRAT | REMOVEXATTRAT | FILE_SETATTR => One(At(0), EDITS),
            SYS_fchmod | SYS_fchown | SYS_fsetxattr | SYS_fremovexattr => One(Descriptor(0), EDITS),
            // Names.
            SYS_mkdirat | SYS_mknodat => One(At(0), CREATES),
            SYS_symlinkat => One(At(1), CREATES),
            SYS_bind => One(Address(1), CREATES),
            SYS_linkat => Two([(At(0), EDITS), (At(2), CREATES)]),
            SYS_renameat | SYS_renameat2 => Two([(At(0), MOVES), (At(2), MOVES)]),
            SYS_unlinkat => One(At(0), Unlinks),
            _ => return without_folder(number),
        })
    }
}

impl Name {
    /// The position of the argument that follows the path.
    pub fn next(self) -> usize {
        match self {
            Path(position) | Descriptor(position) => usize::from(position) + 1,
            At(position) | Address(position) => usize::from(position) + 2,
        }
    }
}

/// What `open` with these flags does, unless it only reads.
pub fn change_by_flags(flags: i32) -> Option<Change> {
    let writes = flags & O_PATH == 0 && (flags & O_ACCMODE != O_RDONLY || flags & (O_CREAT | O_TRUNC) != 0);
    writes.then_some(if flags & O_CREAT != 0 && flags & O_EXCL != 0 { Change::Create } else { Change::Edit })
}
