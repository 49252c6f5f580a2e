//! AArch64 has only the `*at` forms of the calls that have one.

use super::FileCall;

pub fn without_folder(_number: libc::c_long) -> Option<FileCall> {
    None
}
