//! The subfolders that the processor selects.

use alloc::vec::Vec;

use crate::arch;
use crate::text::{Text, items, join_path};

/// What the processor can run, as far as it selects libraries.
#[derive(Clone, Copy, Default)]
pub struct Hwcaps<'a> {
    /// From 1 up.
    pub level: u8,
    /// The instruction set levels that an object may need, as bits.
    pub isa_levels: u32,
    /// `$PLATFORM`.
    pub platform: Option<&'a [u8]>,
    /// glibc's `_dl_hwcap`, less the bits that LD_HWCAP_MASK clears.
    pub legacy: u64,
    /// `--glibc-hwcaps-prepend`.
    pub prepend: &'a [u8],
    /// `--glibc-hwcaps-mask`.
    pub mask: Option<&'a [u8]>,
}

impl<'a> Hwcaps<'a> {
    /// The names under glibc-hwcaps that are searched, best first.
    pub fn names(&self) -> impl Iterator<Item = &'a [u8]> {
        let supported = arch::HWCAPS_FOLDERS.into_iter().take(usize::from(self.level).saturating_sub(1)).rev();
        let allowed = |name: &&[u8]| self.mask.is_none_or(|mask| items(mask, b":").any(|item| item == *name));
        items(self.prepend, b":").chain(supported.filter(allowed))
    }

    /// The names whose combinations glibc searched before 2.37, in the order in which they nest.
    pub fn legacy_names(&self) -> impl Iterator<Item = &'a [u8]> {
        let capabilities = arch::LEGACY_HWCAP_FOLDERS.into_iter().filter(|(bit, _)| self.legacy & bit != 0);
        [&b"tls"[..]].into_iter().chain(self.platform).chain(capabilities.map(|(_, name)| name))
    }

    /// The subfolders to try in each folder of a search path, best first, and last the empty one.
    pub fn subfolders(&self) -> Vec<Text> {
        let legacy: Vec<&[u8]> = self.legacy_names().collect();
        let combination = |bits: usize| {
            let chosen = legacy.iter().enumerate().filter(|(at, _)| bits >> (legacy.len() - 1 - at) & 1 != 0);
            chosen.fold(Text::new(), |path, (_, name)| join_path(&path, name))
        };
        let mut subfolders: Vec<Text> = self.names().map(|name| join_path(b"glibc-hwcaps", name)).collect();
        subfolders.extend((0..1 << legacy.len()).rev().map(combination));
        subfolders.dedup();
        subfolders
    }
}

#[cfg(test)]
mod tests {
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn subfolders_go_from_the_most_specific_to_none() {
        use super::Hwcaps;

        let hwcaps =
            Hwcaps { level: 3, legacy: 2, prepend: b"own", mask: Some(b"x86-64-v2:x86-64-v4"), ..Hwcaps::default() };
        assert_eq!(hwcaps.subfolders().join(&b' '), b"glibc-hwcaps/own glibc-hwcaps/x86-64-v2 tls/x86_64 tls x86_64 ");
    }
}
