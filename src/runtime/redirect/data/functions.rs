//! libc's functions that reach a file, and what each does to it. Arguments are named by their positions.

use libc::{O_ACCMODE, O_CREAT, O_EXCL, O_PATH, O_RDONLY, O_TRUNC};

use self::Use::*;
use crate::runtime::redirect::overlay::Change;

#[derive(Clone, Copy)]
pub enum Function {
    /// Works on these files.
    Files(&'static [Operand], Returns),
    /// Returns a path without links: in the buffer that follows, if it takes one.
    RealPath {
        takes_buffer: bool,
    },
    ChangeFolder {
        by_descriptor: bool,
    },
    ListDescriptor,
    NextEntry,
    Rewind,
    CloseListing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Returns {
    /// Or -1.
    Number,
    /// Or -1.
    Descriptor,
    /// Zero, or what would otherwise be in errno.
    ErrorNumber,
    /// Its first argument. This and the next two are null after a failure.
    Template,
    Stream,
    Listing,
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub name: Name,
    pub usage: Use,
}

/// How a call names a file.
#[derive(Clone, Copy)]
pub enum Name {
    Path(usize),
    /// A folder's descriptor, and then a path.
    At(usize),
    Descriptor(usize),
    /// The first argument, or the file of this stream if that is null.
    PathOrStream(usize),
    /// A socket's address, and then its size.
    Address(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Reads,
    /// Reads, and is known to follow a link at the path's end.
    Follows,
    /// Looks in PATH for a name without a slash.
    Searches,
    /// Asks for the permissions in this argument.
    Tests(usize),
    /// As the flags of `open` in this argument say.
    OpensByFlags(usize),
    /// As the mode of `fopen` in this argument says.
    OpensByMode(usize),
    /// Makes a file, and writes its name into the path.
    FillsTemplate,
    Changes(Change),
}

/// What `open` with these flags does, unless it only reads.
pub fn change_by_flags(flags: i32) -> Option<Change> {
    let writes = flags & O_PATH == 0 && (flags & O_ACCMODE != O_RDONLY || flags & (O_CREAT | O_TRUNC) != 0);
    writes.then_some(if flags & O_CREAT != 0 && flags & O_EXCL != 0 { Change::Create } else { Change::Edit })
}

/// The same for `fopen`. A character set may follow the letters.
pub fn change_by_mode(mode: &[u8]) -> Option<Change> {
    let has = |letter| mode.iter().take_while(|&&byte| byte != b',').any(|&byte| byte == letter);
    let creates = has(b'w') || has(b'a');
    (creates || has(b'+')).then_some(if creates && has(b'x') { Change::Create } else { Change::Edit })
}

const EDITS: Use = Changes(Change::Edit);
const CREATES: Use = Changes(Change::Create);
const REMOVES: Use = Changes(Change::Remove);
const MOVES: Use = Changes(Change::Move);

macro_rules! files {
    ($returns:ident: $($name:ident($position:literal) $usage:expr),+) => {
        Function::Files(&[$(Operand { name: Name::$name($position), usage: $usage }),+], Returns::$returns)
    };
}

pub const FUNCTIONS: [(Function, &str); 44] = [
    (files!(Descriptor: Path(0) OpensByFlags(1)), "open open64 __open __open64 __open_2 __open64_2"),
    (files!(Descriptor: At(0) OpensByFlags(2)), "openat openat64 __openat_2 __openat64_2"),
    (files!(Stream: Path(0) OpensByMode(1)), "fopen fopen64 setmntent"),
    (files!(Stream: PathOrStream(2) OpensByMode(1)), "freopen freopen64"),
    (files!(ErrorNumber: Path(2) OpensByFlags(3)), "posix_spawn_file_actions_addopen"),
    // Reading.
    (files!(Number: Path(0) Follows), "stat stat64 scandir scandir64 statfs statfs64 statvfs statvfs64 pathconf"),
    (files!(Number: Path(0) Reads), "lstat lstat64 readlink __readlink_chk"),
    (files!(Number: Path(0) Reads), "getxattr lgetxattr listxattr llistxattr execv execve"),
    (files!(Number: Path(1) Reads), "__xstat __xstat64 __lxstat __lxstat64"),
    (files!(Number: At(0) Reads), "fstatat fstatat64 statx readlinkat __readlinkat_chk"),
    (files!(Number: At(1) Reads), "__fxstatat __fxstatat64"),
    (files!(Number: Path(0) Searches), "execvp execvpe"),
    (files!(ErrorNumber: Path(1) Reads), "posix_spawn"),
    (files!(ErrorNumber: Path(1) Searches), "posix_spawnp"),
    (files!(Number: Path(0) Tests(1)), "access eaccess euidaccess"),
    (files!(Number: At(0) Tests(2)), "faccessat"),
    (Function::RealPath { takes_buffer: true }, "realpath __realpath_chk"),
    (Function::RealPath { takes_buffer: false }, "canonicalize_file_name"),
    // Folders.
    (Function::ChangeFolder { by_descriptor: false }, "chdir"),
    (Function::ChangeFolder { by_descriptor: true }, "fchdir"),
    (files!(Listing: Path(0) Follows), "opendir"),
    (Function::ListDescriptor, "fdopendir"),
    (Function::NextEntry, "readdir readdir64"),
    (Function::Rewind, "rewinddir"),
    (Function::CloseListing, "closedir"),
    // Contents and attributes.
    (files!(Number: Path(0) EDITS), "creat creat64 truncate truncate64 chmod lchmod chown lchown utime utimes lutimes"),
    (files!(Number: Path(0) EDITS), "setxattr lsetxattr removexattr lremovexattr"),
    (files!(Number: At(0) EDITS), "fchmodat fchownat utimensat futimesat"),
    (files!(Number: Descriptor(0) EDITS), "fchmod fchown futimens futimes fsetxattr fremovexattr"),
    // Names.
    (files!(Number: Path(0) CREATES), "mkdir mkfifo mknod"),
    (files!(Number: Path(1) CREATES), "symlink __xmknod"),
    (files!(Number: At(0) CREATES), "mkdirat mkfifoat mknodat"),
    (files!(Number: At(1) CREATES), "symlinkat __xmknodat"),
    (files!(Number: Address(1) CREATES), "bind"),
    (files!(Number: Path(0) FillsTemplate), "mkstemp mkstemp64 mkostemp mkostemp64"),
    (files!(Number: Path(0) FillsTemplate), "mkstemps mkstemps64 mkostemps mkostemps64"),
    (files!(Template: Path(0) FillsTemplate), "mkdtemp"),
    (files!(Number: Path(0) EDITS, Path(1) CREATES), "link"),
    (files!(Number: At(0) EDITS, At(2) CREATES), "linkat"),
    (files!(Number: Path(0) MOVES, Path(1) MOVES), "rename"),
    (files!(Number: At(0) MOVES, At(2) MOVES), "renameat renameat2"),
    (files!(Number: Path(0) EDITS), "unlink"),
    (files!(Number: Path(0) REMOVES), "rmdir remove"),
    (files!(Number: At(0) REMOVES), "unlinkat"),
];
