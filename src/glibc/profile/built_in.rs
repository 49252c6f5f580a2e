//! The files in profiles/, which build.rs has parsed, and the parts of any profile that stay text.

use super::format::Provenance::{BuiltIn, Loaded};
use super::format::processor::CpuLayout;
use super::format::*;
use crate::release::Release;

/// As `include_str!`, but apart from the constants that every launch reads: a page fault maps its neighbours too.
macro_rules! seldom_read {
    ($path:literal) => {{
        #[unsafe(link_section = ".seldom_read")]
        static BYTES: [u8; include_bytes!($path).len()] = *include_bytes!($path);
        let Ok(text) = str::from_utf8(&BYTES) else { panic!("a profile is not UTF-8") };
        text
    }};
}

/// Debian 12's is the first.
pub static BUILT_IN: &[Profile] = &include!(concat!(env!("OUT_DIR"), "/profiles.rs"));
const TEXTS: &[&str] = &include!(concat!(env!("OUT_DIR"), "/profile_texts.rs"));

impl Profile {
    pub fn text(&self) -> &'static str {
        match self.source {
            BuiltIn(index) => TEXTS[index],
            Loaded(text) => text,
        }
    }

    pub fn name(&self) -> &'static str {
        value_in(self.text(), "name")
    }

    pub fn release(&self) -> Release {
        Release::parse(&self.version.0).unwrap_or(Release::NEWEST)
    }

    /// In the order of their ids.
    pub fn described_tunables(&self) -> impl Iterator<Item = Tunable> {
        tunables_in(self.text())
    }
}
