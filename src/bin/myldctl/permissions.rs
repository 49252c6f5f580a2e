//! What every user may do with a file.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const READ: u8 = 0o4;
pub const ENTER: u8 = 0o1;

/// By the group's and the others' bits, and by each entry of an access control list, which may shut one user out.
pub fn everyone_may(permission: u8, path: &Path) -> io::Result<bool> {
    const XATTR_SIZE_MAX: usize = 1 << 16;
    const ACL_USER_OBJ: u8 = 1;
    let mode = path.metadata()?.mode();
    let mut list = vec![0; XATTR_SIZE_MAX];
    let length = match rustix::fs::getxattr(path.as_os_str().as_bytes(), "system.posix_acl_access", &mut list[..]) {
        Err(rustix::io::Errno::NODATA | rustix::io::Errno::NOTSUP) => 0,
        length => length.map_err(crate::process::os_error)?,
    };
    // A version of four bytes, and then for each entry a tag and permissions of two bytes each, and an id of four.
    let entries = list.get(4..length).unwrap_or_default().as_chunks::<8>().0;
    let listed = entries.iter().filter(|[tag, ..]| *tag != ACL_USER_OBJ).map(|&[_, _, granted, ..]| granted);
    Ok([(mode >> 3) as u8, mode as u8].into_iter().chain(listed).all(|granted| granted & permission != 0))
}
