//! Unpacking the files of a Debian package that a set may need.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::compression::decompressed;
use crate::output::Name;
use crate::paths::confined;

const MOST_ENTRIES: usize = 100_000;
/// Of a package's data, once it is decompressed.
const MOST_BYTES: u64 = 1 << 30;

/// Writes the regular files that are `wanted` below `root`. It makes no link, so no path can lead out.
pub fn unpack(package: &Path, root: &Path, wanted: impl Fn(&Path) -> bool) -> Result<()> {
    let mut members = ar::Archive::new(BufReader::new(File::open(package)?));
    // The data follows the version and the control files, and perhaps a few members of other tools.
    for _ in 0..16 {
        let Some(member) = members.next_entry() else { break };
        let member = member.context("it is not a .deb file")?;
        if let Some(suffix) = member.header().identifier().strip_prefix(b"data.tar").map(<[u8]>::to_vec) {
            let Some(data) = decompressed(member, &suffix)? else {
                bail!("its data is compressed as {}; unpack it with dpkg-deb -x, and add that folder", Name::of(suffix))
            };
            let mut data = data.take(MOST_BYTES);
            let unpacked = unpack_tar(&mut data, root, wanted);
            // The checksum comes after the last file.
            let unpacked = unpacked.and_then(|()| Ok(io::copy(&mut data, &mut io::sink()).map(drop)?));
            ensure!(data.limit() > 0, "it unpacks to more than {} MiB", MOST_BYTES >> 20);
            return unpacked;
        }
    }
    bail!("it is not a .deb file")
}

fn unpack_tar(data: impl Read, root: &Path, wanted: impl Fn(&Path) -> bool) -> Result<()> {
    for (index, entry) in tar::Archive::new(data).entries()?.enumerate() {
        ensure!(index < MOST_ENTRIES, "it has more than {MOST_ENTRIES} entries");
        let mut entry = entry?;
        let name = Name::of(entry.path_bytes());
        let path = confined(&entry.path()?).with_context(|| format!("the path {name} leads out of its folder"))?;
        if entry.header().entry_type().is_file() && wanted(&path) {
            let path = root.join(path);
            ensure!(!path.exists(), "another package has {name} too; add one glibc at a time");
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            let written = io::copy(&mut entry, &mut File::create_new(path)?).with_context(|| name.to_string())?;
            ensure!(written == entry.size(), "{name} is cut short");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::temporary::Temporary;

    /// An archive with one file, whose name no library would agree to write.
    fn archive(name: &str) -> Vec<u8> {
        let (mut header, mut archive) = (tar::Header::new_old(), tar::Builder::new(Vec::new()));
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(2);
        header.set_cksum();
        archive.append(&header, &b"ab"[..]).unwrap();
        archive.into_inner().unwrap()
    }

    #[test]
    fn only_whole_files_inside_the_folder_are_unpacked() {
        let top = Temporary::folder(&std::env::temp_dir(), 0o700).unwrap();
        let unpack = |data: &[u8]| unpack_tar(data, &top.path().join("root"), |_| true).map_err(|it| it.to_string());
        for name in ["../out", "a/../../out", &top.path().join("out").to_string_lossy()] {
            assert!(unpack(&archive(name)).unwrap_err().contains("leads out"), "{name}");
        }
        assert!(!top.path().join("out").exists());
        assert!(unpack(&archive("short")[..513]).unwrap_err().contains("cut short"));
        unpack(&archive("./lib/in")).unwrap();
        assert_eq!(fs::read(top.path().join("root/lib/in")).unwrap(), b"ab");
    }
}
