//! Finds the profile that describes a libc, from libc's own bytes and without running any of them.

use core::fmt;

use super::built_in::BUILT_IN;
use super::format::{Profile, Version};

/// What libc publishes for debuggers. Both offsets lie near the end of their structs, so an insertion moves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub version: Version,
    pub thread_size: usize,
    pub stack_used: usize,
    pub tls_modid: usize,
}

impl Fingerprint {
    /// `None` before glibc 2.34, whose libc.so.6 lacks these symbols.
    pub fn of_libc<'a>(symbol_bytes: &dyn Fn(&[u8]) -> Option<&'a [u8]>) -> Option<Self> {
        // A member is described by its width, count and offset; a struct by its size alone.
        let last_word = |name: &[u8]| Some(u32::from_le_bytes(*symbol_bytes(name)?.last_chunk()?) as usize);
        Some(Self {
            version: Version::new(symbol_bytes(b"__nptl_version")?),
            thread_size: last_word(b"_thread_db_sizeof_pthread")?,
            stack_used: last_word(b"_thread_db_rtld_global__dl_stack_used")?,
            tls_modid: last_word(b"_thread_db_link_map_l_tls_modid")?,
        })
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { version, thread_size, stack_used, tls_modid } = self;
        write!(f, "glibc {version} (thread size {thread_size}, stack_used {stack_used}, tls_modid {tls_modid})")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unsupported {
    TooOld,
    Unknown(Fingerprint),
    /// The profile has libc's fingerprint, but libc's code for `function` does not use the profile's `offset`.
    ProbeFailed {
        fingerprint: Fingerprint,
        profile: &'static str,
        function: &'static str,
        offset: usize,
    },
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TooOld => f.write_str("this libc is older than glibc 2.34"),
            Self::Unknown(fingerprint) => write!(f, "no profile describes {fingerprint}"),
            Self::ProbeFailed { fingerprint, profile, function, offset } => {
                write!(
                    f,
                    "{fingerprint} resembles the profile {profile}, but its {function} does not use offset {offset}"
                )
            }
        }
    }
}

impl core::error::Error for Unsupported {}

impl Profile {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint {
            version: self.version,
            thread_size: self.thread.size,
            stack_used: self.global.stack_used,
            tls_modid: self.link_map.tls_modid,
        }
    }

    /// Checks that functions of libc hold our offsets as displacements. This sees into `_rtld_global_ro`, of which
    /// the fingerprint says nothing.
    pub(super) fn probe<'a>(&self, symbol_bytes: &dyn Fn(&[u8]) -> Option<&'a [u8]>) -> Result<(), Unsupported> {
        let Self { global, read_only, link_map, .. } = self;
        let expect = |function: &'static str, offsets: &[usize]| {
            let code = symbol_bytes(function.as_bytes()).unwrap_or_default();
            let is_used = |offset: usize| code.windows(4).any(|bytes| bytes == (offset as u32).to_le_bytes());
            offsets.iter().find(|&&offset| !is_used(offset)).map_or(Ok(()), |&offset| {
                Err(Unsupported::ProbeFailed {
                    fingerprint: self.fingerprint(),
                    profile: self.name(),
                    function,
                    offset,
                })
            })
        };
        expect("__pthread_get_minstack", &[read_only.tls_static_size, read_only.tls_static_align])?;
        expect("dlclose", &[read_only.dlfcn_hook])?;
        expect("dlerror", &[read_only.dlfcn_hook])?;
        expect("clock_gettime", &[read_only.vdso_clock_gettime])?;
        expect("getauxval", &[read_only.hwcap2])?;
        expect(
            "dl_iterate_phdr",
            &[read_only.tls_get_addr_soft, global.load_write_lock, global.load_adds, link_map.phnum],
        )?;
        expect("__cxa_thread_atexit_impl", &[global.load_lock, link_map.tls_dtor_count])
    }
}

/// The first profile, `extra` before the built-in ones, that has libc's fingerprint and passes the probes.
///
/// `symbol_bytes` gives the contents of a symbol that libc defines.
pub fn identify<'a>(
    symbol_bytes: &dyn Fn(&[u8]) -> Option<&'a [u8]>,
    extra: Option<&'static Profile>,
) -> Result<&'static Profile, Unsupported> {
    let fingerprint = Fingerprint::of_libc(symbol_bytes).ok_or(Unsupported::TooOld)?;
    let mut first_failure = None;
    for profile in extra.into_iter().chain(BUILT_IN).filter(|profile| profile.fingerprint() == fingerprint) {
        match profile.probe(symbol_bytes) {
            Ok(()) => return Ok(profile),
            Err(failure) => first_failure = first_failure.or(Some(failure)),
        }
    }
    Err(first_failure.unwrap_or(Unsupported::Unknown(fingerprint)))
}
