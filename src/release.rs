//! How the loaders of glibc's releases differ. myld behaves like the one that belongs to the libc in use.

use core::ops::Range;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use crate::text;
use crate::text::{Piece, Text, items};

static IN_FORCE: AtomicU8 = AtomicU8::new(0);

/// The N of glibc 2.N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u8);

/// What the loaders of some releases do, and others do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    /// Subfolders such as `tls` and `haswell` are searched.
    LegacyHwcaps,
    /// `readlinkat` takes the place of `readlink`.
    CallsReadlinkat,
    /// `fstat` takes the place of `newfstatat`.
    CallsFstat,
    /// `dlclose` runs the destructors in one order, whichever object of a cycle it is called on.
    ClosesCycleFromProgram,
    /// In secure mode only LD_PRELOAD and LD_AUDIT count, and the harmless settings are removed with the others.
    StrictSecureMode,
    /// `ENOTDIR` does not end the search of a list of folders.
    SearchesPastNonFolder,
    /// `dlopen` refuses a library that needs executable stacks, unless they are so already.
    RefusesLateExecutableStack,
    /// Auditors hear `LA_ACT_DELETE` before objects close, and `LA_ACT_CONSISTENT` after they are relocated.
    ActivityEnclosesChanges,
    /// A reference with a version gets that version, even if its library also defines the name without one.
    PrefersExactVersion,
    /// A member's constructor that opens its root again has the root's constructors run first.
    InitializesReopenedRoot,
    /// `_dl_find_object` reports SFrame data.
    FindsSframe,
    /// The symbolic links of a program that the command line names are resolved for `$ORIGIN`.
    ResolvesNamedProgram,
    /// LD_PROFILE is ignored without LD_PROFILE_OUTPUT.
    ProfileNeedsFolder,
    /// LD_DEBUG knows `tls` and `security`.
    DebugsTlsAndSecurity,
    /// `glibc.malloc.hugetlb` starts as 1, on the processors that gain by it.
    MallocUsesHugePages,
    /// LD_DEBUG takes `-WORD` to leave a topic out.
    DebugExcludesTopics,
    /// ld.so.cache can set tunables, and lock them.
    SystemTunables,
    /// The bytes at AT_RANDOM are replaced once the guards have been taken from them.
    RenewsRandomBytes,
    /// The choice of string functions asks about SVE2, not about memory tags or the kernel, and knows other models.
    TunesForSve2,
}

impl Behaviour {
    #[inline(always)]
    const fn releases(self) -> Range<u8> {
        const ON: u8 = u8::MAX;
        match self {
            Self::LegacyHwcaps => 0..37,
            Self::ClosesCycleFromProgram => 35..39,
            Self::CallsReadlinkat => 37..ON,
            Self::CallsFstat | Self::StrictSecureMode => 39..ON,
            Self::SearchesPastNonFolder
            | Self::RefusesLateExecutableStack
            | Self::ActivityEnclosesChanges
            | Self::InitializesReopenedRoot
            | Self::PrefersExactVersion => 41..ON,
            Self::FindsSframe | Self::ResolvesNamedProgram => 42..ON,
            Self::ProfileNeedsFolder | Self::DebugsTlsAndSecurity | Self::MallocUsesHugePages => 43..ON,
            Self::DebugExcludesTopics | Self::SystemTunables | Self::RenewsRandomBytes | Self::TunesForSve2 => 44..ON,
        }
    }
}

impl Release {
    /// Stands in where there is no libc to ask. It has every protection.
    pub const NEWEST: Release = Release(44);

    /// This process's: that of its libc, and before that the one that ld.so.cache names, or else the oldest.
    #[inline(always)]
    pub fn in_force() -> Release {
        Release(IN_FORCE.load(Relaxed))
    }

    pub fn put_in_force(self) {
        IN_FORCE.store(self.0, Relaxed);
    }

    /// From the start of a text such as `2.36`, `2.41.9000` or `2.36.\n`.
    pub fn parse(text: &[u8]) -> Option<Release> {
        let minor = items(text.strip_prefix(b"2.")?, b".\n\0").next()?;
        str::from_utf8(minor).ok()?.parse().ok().map(Release)
    }

    /// From a text such as `2.41`, with nothing after it.
    pub fn named(name: &[u8]) -> Option<Release> {
        Release::parse(name).filter(|release| text![release] == name)
    }

    /// From the banner that libc and ldconfig have, somewhere in `bytes`.
    pub fn in_banner(bytes: &[u8]) -> Option<Release> {
        const WORDS: &[u8] = b" release version ";
        let start = bytes.windows(WORDS.len()).rposition(|window| window[1] == WORDS[1] && window == WORDS)?;
        Release::parse(&bytes[start + WORDS.len()..])
    }

    #[inline(always)]
    pub fn has(self, behaviour: Behaviour) -> bool {
        behaviour.releases().contains(&self.0)
    }
}

impl Piece for Release {
    fn append_to(&self, text: &mut Text) {
        text.extend(text!["2.", u64::from(self.0)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_banner_names_its_release_and_not_the_packages() {
        let banners = [
            ("ldconfig (Debian GLIBC 2.36-9+deb12u14) stable release version 2.36", Some(Release(36))),
            ("\0GNU C Library (GNU libc) development release version 2.41.9000.\nCopyright", Some(Release(41))),
            ("ldconfig (Vendor 2.40) stable release version 3.1", None),
            ("stable release version 2.", None),
        ];
        banners.into_iter().for_each(|(banner, release)| assert_eq!(Release::in_banner(banner.as_bytes()), release));
    }
}
