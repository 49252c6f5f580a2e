//! The text that a profile was parsed from.

/// As `include_str!`, but apart from the constants that every launch reads: a page fault maps its neighbours too.
macro_rules! seldom_read {
    ($path:literal) => {{
        #[unsafe(link_section = ".seldom_read")]
        static BYTES: [u8; include_bytes!($path).len()] = *include_bytes!($path);
        let Ok(text) = str::from_utf8(&BYTES) else { panic!("a profile is not UTF-8") };
        text
    }};
}

/// The files in profiles/. Debian 12's is the first.
pub(super) const BUILT_IN_TEXTS: &[&str] = &include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

/// A built-in profile holds no pointer, or every launch would have to relocate the pages of them all.
#[derive(Clone, Copy)]
pub(super) enum Source {
    BuiltIn(usize),
    Loaded(&'static str),
}

impl Source {
    pub const fn text(self) -> &'static str {
        match self {
            Source::BuiltIn(index) => BUILT_IN_TEXTS[index],
            Source::Loaded(text) => text,
        }
    }
}
