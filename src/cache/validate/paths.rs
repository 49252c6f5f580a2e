//! The paths that decided a search without being loaded, and how a later launch checks that they would again.

use alloc::vec::Vec;

use rustix::fs::FileType;

use super::stamps::{Proof, StampCheck};
use crate::cache::Unusable;
use crate::cache::codec::{Decoder, Encoder, join_strings, strings};
use crate::cache::fingerprint::Fingerprint;
use crate::cache::prebuilt::anchor::Move;
use crate::elf::Span;
use crate::elf::layout::Header;
use crate::search::{Attempt, FolderListing, FolderScheme, Outcome};
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, Stamp};
use crate::text::{join_path, split_path};

const FILES: FileSystem = FileSystem::OWN;
/// For this many names, reading their folder takes fewer system calls than looking each up.
const WORTH_LISTING: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathCheck<'a> {
    /// A file that was read, or rejected for its contents.
    Same {
        path: &'a [u8],
        stamp: Stamp,
    },
    /// A dangling symlink, a file without permission, or a path through a folder that is not there.
    Unopened {
        path: &'a [u8],
        errno: i32,
    },
    IsFolder {
        path: &'a [u8],
        expected: bool,
    },
    /// None of these NUL-terminated names is in the folder. While its stamp stays, none can have appeared.
    Lacks {
        folder: &'a [u8],
        stamp: Stamp,
        names: &'a [u8],
    },
    /// In a prebuilt closure, for `Same`: the path leads to the same file as a member's does.
    Alias {
        path: &'a [u8],
        other: &'a [u8],
    },
    /// In a prebuilt closure, the same for any other file. Elsewhere it adds to a `Same` whose stamp is no proof.
    Holds {
        path: &'a [u8],
        size: u64,
        contents: Fingerprint<'a>,
    },
    /// The default folders and `$LIB` are these.
    Scheme(FolderScheme),
}

impl<'a> PathCheck<'a> {
    pub fn check(&self) -> Result<(), Unusable> {
        let changed = |path: &[u8]| Unusable::Changed(path.to_vec());
        let is_same = |path, stamp| FILES.status(path).is_ok_and(|status| status.stamp == stamp);
        let (path, holds) = match *self {
            PathCheck::Same { path, stamp } => (path, is_same(path, stamp)),
            PathCheck::Unopened { path, errno } => {
                (path, FILES.open(path).is_err_and(|now| now.raw_os_error() == errno))
            }
            PathCheck::IsFolder { path, expected } => (path, is_folder(path) == Ok(expected)),
            PathCheck::Scheme(scheme) => (scheme.folders(), FolderScheme::of(&FILES) == scheme),
            PathCheck::Alias { path, other } => (path, FILES.status(other).is_ok_and(|it| is_same(path, it.stamp))),
            PathCheck::Holds { path, size, contents } => {
                (path, FILES.open(path).is_ok_and(|file| file.status.stamp.size == size && contents.matches(&file)))
            }
            PathCheck::Lacks { folder, stamp, .. } if stamp != Stamp::default() && is_same(folder, stamp) => {
                return Ok(());
            }
            PathCheck::Lacks { folder, names, .. } => {
                let is_absent = absence_test(folder, strings(names).count());
                let appeared = strings(names).find(|name| !is_absent(name));
                return appeared.map_or(Ok(()), |name| Err(changed(&join_path(folder, name))));
            }
        };
        if holds { Ok(()) } else { Err(changed(path)) }
    }

    pub fn encode(&self, out: &mut Encoder) {
        let (kind, path, number) = match *self {
            PathCheck::Same { path, .. } => (0, path, 0),
            PathCheck::Unopened { path, errno } => (1, path, errno),
            PathCheck::IsFolder { path, expected } => (2, path, expected.into()),
            PathCheck::Lacks { folder, .. } => (3, folder, 0),
            PathCheck::Alias { path, .. } => (4, path, 0),
            PathCheck::Holds { path, .. } => (5, path, 0),
            PathCheck::Scheme(scheme) => (6, &b""[..], scheme as i32),
        };
        out.value::<[i32; 2]>(&[kind, number]);
        out.list(path);
        if let PathCheck::Same { stamp, .. } | PathCheck::Lacks { stamp, .. } = self {
            out.value(stamp);
        }
        if let PathCheck::Lacks { names: text, .. } | PathCheck::Alias { other: text, .. } = self {
            out.list(text);
        }
        if let PathCheck::Holds { size, contents, .. } = self {
            out.value(size);
            contents.encode(out);
        }
    }

    pub fn relocate(&mut self, moved: Move) {
        match self {
            PathCheck::Alias { path, other } => [path, other].into_iter().for_each(|path| moved.apply(path)),
            PathCheck::Same { path, .. }
            | PathCheck::Unopened { path, .. }
            | PathCheck::IsFolder { path, .. }
            | PathCheck::Lacks { folder: path, .. }
            | PathCheck::Holds { path, .. } => moved.apply(path),
            PathCheck::Scheme(_) => {}
        }
    }

    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        let (&[kind, number], path) = (input.value::<[i32; 2]>()?, input.list()?);
        Some(match kind {
            0 => PathCheck::Same { path, stamp: *input.value()? },
            1 => PathCheck::Unopened { path, errno: number },
            2 => PathCheck::IsFolder { path, expected: number != 0 },
            3 => PathCheck::Lacks { folder: path, stamp: *input.value()?, names: input.list()? },
            4 => PathCheck::Alias { path, other: input.list()? },
            5 => PathCheck::Holds { path, size: *input.value()?, contents: Fingerprint::decode(input)? },
            6 => PathCheck::Scheme(FolderScheme::ALL.into_iter().find(|&scheme| scheme as i32 == number)?),
            _ => return None,
        })
    }
}

/// Tells, for each of `count` names, whether the folder has no such entry, not even a dangling symlink.
fn absence_test(folder: &[u8], count: usize) -> impl Fn(&[u8]) -> bool {
    let listing = (count >= WORTH_LISTING).then(|| FolderListing::read(&FILES, folder)).flatten();
    move |name| {
        listing.as_ref().is_some_and(|it| it.lacks(name))
            || FILES.link_status(&join_path(folder, name)).err() == Some(Errno::NOENT)
    }
}

fn is_folder(path: &[u8]) -> Result<bool, Errno> {
    match FILES.status(path) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG) => Ok(false),
        status => status.map(|status| status.kind == FileType::Directory),
    }
}

/// Hands on the check that the file's first `size` bytes stay as they are.
pub fn with_contents(path: &[u8], stamp: Stamp, size: u64, add: impl FnOnce(PathCheck)) -> Result<(), Unusable> {
    let start = Span { start: 0, size: size.min(stamp.size) };
    let parts = |file: &File| Some(Vec::from_iter((file.status.kind == FileType::RegularFile).then_some(start)));
    let (parts, hash) = Fingerprint::take(path, stamp, parts)?;
    add(PathCheck::Holds { path, size: stamp.size, contents: Fingerprint { parts: &parts, hash } });
    Ok(())
}

/// Encodes the checks of these attempts and returns their number. Without `stamps`, no folder's stamp is relied on.
pub fn gather<'a>(
    attempts: impl Iterator<Item = &'a Attempt>,
    mut stamps: Option<&mut StampCheck>,
    out: &mut Encoder,
) -> Result<usize, Unusable> {
    let (mut count, mut missing) = (0, Vec::new());
    let mut add = |check: PathCheck| {
        count += 1;
        check.encode(out);
    };
    for attempt in attempts {
        let path = attempt.path.as_slice();
        match attempt.outcome {
            Outcome::Final(stamp) | Outcome::Foreign(stamp, _) | Outcome::Table(stamp) => {
                add(PathCheck::Same { path, stamp });
                if stamps.as_mut().map(|stamps| stamps.proof(path, &stamp)).transpose()? == Some(Proof::Contents) {
                    // Of a library that was passed over, only the header was read.
                    let size = if matches!(attempt.outcome, Outcome::Table(_)) {
                        stamp.size
                    } else {
                        size_of::<Header>() as u64
                    };
                    with_contents(path, stamp, size, &mut add)?;
                }
            }
            Outcome::Unopened(Errno::NOENT) | Outcome::NoFolder => missing.push((split_path(path), attempt)),
            Outcome::Unopened(errno) => add(PathCheck::Unopened { path, errno: errno.raw_os_error() }),
            Outcome::NotSetuid => return Err(Unusable::Untrusted),
        }
    }
    missing.sort_unstable_by_key(|&(place, _)| place);
    missing.dedup_by_key(|&mut (place, _)| place);
    for group in missing.chunk_by(|one, next| one.0.0 == next.0.0) {
        let folder = group[0].0.0;
        // The stamp comes first, so that it is outdated by any entry that appears after we looked.
        let stamp = match FILES.status(folder) {
            Err(errno @ Errno::NOENT) => {
                add(PathCheck::Unopened { path: folder, errno: errno.raw_os_error() });
                continue;
            }
            status => status.ok().map(|it| it.stamp),
        };
        let stamp =
            stamp.filter(|it| group.len() > 1 && stamps.as_mut().is_some_and(|by| by.proves_entries(folder, it)));
        let is_absent = absence_test(folder, group.len());
        let (absent, present): (Vec<_>, Vec<_>) = group.iter().partition(|((_, name), _)| is_absent(name));
        let names = &join_strings(absent.iter().map(|&&((_, name), _)| name));
        add(PathCheck::Lacks { folder, stamp: stamp.unwrap_or_default(), names });
        for &(_, Attempt { path, outcome, .. }) in present {
            add(match outcome {
                Outcome::NoFolder => PathCheck::IsFolder { path, expected: false },
                _ => PathCheck::Unopened { path, errno: Errno::NOENT.raw_os_error() },
            });
        }
    }
    Ok(count)
}
