//! The calls that x86-64 keeps from before there were `*at` forms.

use super::FileCall::*;
use super::*;

#[allow(non_upper_case_globals, reason = "the numbers have the kernel's names")]
pub fn without_folder(number: c_long) -> Option<FileCall> {
    Some(match number {
        SYS_open => One(Path(0), Opens),
        SYS_stat => One(Path(0), Reads(Always)),
        SYS_lstat => One(Path(0), Reads(Never)),
        SYS_readlink => One(Path(0), ReadsLink),
        SYS_access => One(Path(0), Tests(Always)),
        SYS_creat | SYS_chmod | SYS_chown | SYS_lchown | SYS_utime | SYS_utimes => One(Path(0), EDITS),
        SYS_futimesat => One(At(0), EDITS),
        SYS_mkdir | SYS_mknod => One(Path(0), CREATES),
        SYS_symlink => One(Path(1), CREATES),
        SYS_link => Two([(Path(0), EDITS), (Path(1), CREATES)]),
        SYS_rename => Two([(Path(0), MOVES), (Path(1), MOVES)]),
        SYS_unlink => One(Path(0), Changes(Change::Unlink)),
        SYS_rmdir => One(Path(0), Changes(Change::Remove)),
        _ => return None,
    })
}
