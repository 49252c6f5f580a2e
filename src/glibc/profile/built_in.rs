//! The files in profiles/, which build.rs has parsed, and the parts of any profile that stay text.

use alloc::borrow::Cow;

use super::format::Provenance::{BuiltIn, Loaded};
use super::format::processor::CpuLayout;
use super::format::*;
use crate::release::Release;

/// Debian 12's is the first.
pub static BUILT_IN: &[Profile] = &include!(concat!(env!("OUT_DIR"), "/profiles.rs"));
/// For each of them, where its lines begin in [`LINES`].
const LINE_STARTS: &[&[u16]] = &include!(concat!(env!("OUT_DIR"), "/line_starts.rs"));

/// It lies apart from the constants that every launch reads, since a page fault maps its neighbours too.
static LINES: &str = {
    const TEXT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/profile_lines"));
    #[unsafe(link_section = ".seldom_read")]
    static BYTES: [u8; TEXT.len()] = *TEXT.first_chunk().unwrap();
    let Ok(text) = str::from_utf8(&BYTES) else { panic!("a profile is not UTF-8") };
    text
};

impl Profile {
    /// The text, in pieces that are whole lines.
    fn pieces(&self) -> impl Iterator<Item = &'static str> {
        let (starts, whole): (&[u16], _) = match self.source {
            BuiltIn(index) => (LINE_STARTS[index], None),
            Loaded(text) => (&[], Some(text)),
        };
        starts.iter().filter_map(|&start| LINES[start.into()..].split_inclusive('\n').next()).chain(whole)
    }

    pub fn text(&self) -> Cow<'static, str> {
        if let Loaded(text) = self.source { text.into() } else { self.pieces().collect() }
    }

    /// Empty if no line has the key.
    pub fn value_of(&self, key: &str) -> &'static str {
        self.pieces().find_map(|piece| value_in(piece, key)).unwrap_or_default()
    }

    pub fn name(&self) -> &'static str {
        self.value_of("name")
    }

    pub fn release(&self) -> Release {
        Release::parse(&self.version.0).unwrap_or(Release::NEWEST)
    }

    /// In the order of their ids.
    pub fn described_tunables(&self) -> impl Iterator<Item = Tunable> {
        self.pieces().flat_map(tunables_in)
    }
}
