//! Remembering which launches have happened once. Most programs of a build or a test suite never run again, and
//! recording those would only cost time and room. The same table notes which copies a launch has compared.

use rustix::process::{Resource, getrlimit};

use super::folder::{FIRST_LAUNCHES, Folder};
use super::{Key, Unusable};
use crate::sys::file::{File, Stamp};
use crate::sys::{Errno, hash_bytes};

/// The file is a hash table of this many buckets. Each has its latest hashes, the newest first.
const BUCKETS: u64 = 512;
type Bucket = [u64; 4];

/// Notes the launch, and returns whether it was noted already. A race or a full bucket only delays a recording.
pub fn has_run_before(folder: &Folder, key: &Key, program: &Stamp, origin: &[u8]) -> Result<bool, Unusable> {
    // Inodes are used again at once, so the program's times count too. So does its `$ORIGIN`: an AppImage is
    // mounted at a new place for each launch, and its recording would never hold.
    note(folder, hash_bytes(&[key.settings(), bytemuck::bytes_of(program), origin].concat()))
}

/// The bucket for a hash, with its offset.
fn read_bucket(file: &File, hash: u64) -> Result<(Bucket, u64), Errno> {
    let (mut bucket, offset) = (Bucket::default(), hash % BUCKETS * size_of::<Bucket>() as u64);
    file.read_at(bytemuck::bytes_of_mut(&mut bucket), offset).map(|_| (bucket, offset))
}

/// It makes no system call that glibc's loader does not.
pub(super) fn is_noted(folder: &Folder, hash: u64) -> Result<bool, Unusable> {
    Ok(read_bucket(&folder.open_file(FIRST_LAUNCHES)?, hash)?.0.contains(&hash))
}

/// Returns whether it was noted already.
pub(super) fn note(folder: &Folder, hash: u64) -> Result<bool, Unusable> {
    let file = folder.open_first_launches()?;
    let (mut bucket, offset) = read_bucket(&file, hash)?;
    if bucket.contains(&hash) {
        return Ok(true);
    }
    // Writing beyond the limit would raise SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < BUCKETS * size_of::<Bucket>() as u64) {
        return Err(Errno::FBIG.into());
    }
    bucket.rotate_right(1);
    bucket[0] = hash;
    rustix::io::pwrite(&file, bytemuck::bytes_of(&bucket), offset)?;
    Ok(false)
}
