//! Remembering which launches have happened once. Most programs of a build or a test suite never run again, and
//! recording those would only cost time and room.

use rustix::process::{Resource, getrlimit};

use super::folder::Folder;
use super::{Key, Unusable};
use crate::sys::file::Stamp;
use crate::sys::{Errno, hash_bytes};

/// The file is a hash table of this many buckets. Each has the tags of its latest launches, the newest first.
const BUCKETS: u64 = 1024;
type Bucket = [u32; 4];

/// Notes the launch, and returns whether it was noted already. A race or a full bucket only delays a recording.
pub fn has_run_before(folder: &Folder, key: &Key, program: &Stamp) -> Result<bool, Unusable> {
    // Inodes are used again at once, so the program's times count too.
    let hash = hash_bytes(&[key.settings(), bytemuck::bytes_of(program)].concat());
    let (offset, tag) = (hash % BUCKETS * size_of::<Bucket>() as u64, (hash >> 32) as u32 | 1);
    let (file, mut bucket) = (folder.open_first_launches()?, Bucket::default());
    file.read_at(bytemuck::bytes_of_mut(&mut bucket), offset)?;
    if bucket.contains(&tag) {
        return Ok(true);
    }
    // Writing beyond the limit would raise SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < BUCKETS * size_of::<Bucket>() as u64) {
        return Err(Errno::FBIG.into());
    }
    bucket.rotate_right(1);
    bucket[0] = tag;
    rustix::io::pwrite(&file, bytemuck::bytes_of(&bucket), offset)?;
    Ok(false)
}
