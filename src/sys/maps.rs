//! Reading /proc/PID/maps.

use core::ops::Range;

use super::file::{FileSystem, READ};
use crate::text::Text;

/// A line of the file.
#[derive(Debug, PartialEq)]
pub struct MappedFile<'a> {
    pub addresses: Range<u64>,
    pub is_code: bool,
    pub offset: u64,
    escaped_path: &'a [u8],
}

impl MappedFile<'_> {
    /// `None` unless a file is behind it.
    pub fn parse(line: &[u8]) -> Option<MappedFile<'_>> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (addresses, permissions, offset, path) = (fields.next()?, fields.next()?, fields.next()?, fields.nth(2)?);
        let number = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let mut bounds = addresses.split(|&byte| byte == b'-').map(number);
        Some(MappedFile {
            addresses: bounds.next()??..bounds.next()??,
            is_code: permissions.contains(&b'x'),
            offset: number(offset)?,
            escaped_path: Some(path.trim_ascii_start()).filter(|path| path.starts_with(b"/"))?,
        })
    }

    /// The kernel escapes line breaks, and nothing else.
    pub fn path(&self) -> Text {
        let (mut path, mut rest) = (Text::with_capacity(self.escaped_path.len()), self.escaped_path);
        while let Some((&byte, after)) = rest.split_first() {
            let (byte, after) = rest.strip_prefix(b"\\012").map_or((byte, after), |after| (b'\n', after));
            path.push(byte);
            rest = after;
        }
        path
    }
}

/// The resolved path of the file that is mapped at an address. This needs no `readlink`, which glibc's loader calls
/// only for `$ORIGIN` and a seccomp filter may therefore forbid.
pub fn path_mapped_at(address: u64) -> Option<Text> {
    path_in_maps(b"/proc/self/maps", address)
}

/// The same for the process that has this `maps` file.
pub fn path_in_maps(maps: &[u8], address: u64) -> Option<Text> {
    let maps = FileSystem::OWN.open_with(maps, READ).ok()?;
    // The kernel writes only as many lines as are asked for, and a program's come first.
    let (mut unread, mut buffer) = (Text::new(), [0; 256]);
    loop {
        let length = rustix::io::read(&maps, &mut buffer).ok().filter(|&length| length > 0)?;
        unread.extend_from_slice(&buffer[..length]);
        let whole_lines = unread.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        let mut files = unread[..whole_lines].split(|&byte| byte == b'\n').filter_map(MappedFile::parse);
        if let Some(file) = files.find(|file| file.addresses.contains(&address)) {
            return Some(file.path());
        }
        unread.drain(..whole_lines);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::file::read_link;

    #[test]
    fn a_path_may_have_spaces_and_line_breaks_and_only_files_count() {
        let file = MappedFile::parse(b"1000-3000 r-xp 0000a000 fe:00 12      /a b\\012c\\/libx.so").unwrap();
        assert_eq!(file.path(), b"/a b\nc\\/libx.so");
        assert_eq!((file.addresses, file.is_code, file.offset), (0x1000..0x3000, true, 0xa000));
        assert_eq!(MappedFile::parse(b"1000-3000 rw-p 00000000 00:00 0       [heap]"), None);
        assert_eq!(MappedFile::parse(b"1000-3000 rw-p 00000000 00:00 0"), None);
    }

    #[test]
    fn the_programs_code_leads_to_its_file() {
        assert_eq!(path_mapped_at(path_mapped_at as *const () as u64), read_link(b"/proc/self/exe"));
        assert_eq!(path_mapped_at(0), None);
    }
}
