//! Finds the profile that describes a libc, from libc's own bytes and without running any of them.

use core::fmt;

use super::built_in::BUILT_IN;
use super::format::{BuildId, LibcVersion, Numbering, Profile};
use crate::arch::uses_offset;

/// What libc publishes for debuggers. Both offsets lie near the end of their structs, so an insertion moves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LibcFingerprint {
    pub version: LibcVersion,
    pub thread_size: usize,
    pub stack_used: usize,
    pub tls_modid: usize,
}

impl LibcFingerprint {
    /// `None` before glibc 2.34, whose libc.so.6 lacks these symbols.
    pub fn of_libc<'a>(symbol_bytes: &dyn Fn(&[u8]) -> Option<&'a [u8]>) -> Option<Self> {
        // A member is described by its width, count and offset; a struct by its size alone.
        let last_word = |name: &[u8]| Some(u32::from_le_bytes(*symbol_bytes(name)?.last_chunk()?) as usize);
        Some(Self {
            version: LibcVersion::new(symbol_bytes(b"__nptl_version")?),
            thread_size: last_word(b"_thread_db_sizeof_pthread")?,
            stack_used: last_word(b"_thread_db_rtld_global__dl_stack_used")?,
            tls_modid: last_word(b"_thread_db_link_map_l_tls_modid")?,
        })
    }
}

impl fmt::Display for LibcFingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { version, thread_size, stack_used, tls_modid } = self;
        write!(f, "glibc {version} (thread size {thread_size}, stack_used {stack_used}, tls_modid {tls_modid})")
    }
}

/// What a libc shows of itself.
pub struct Evidence<'a> {
    /// The contents of a symbol that it defines.
    pub symbol_bytes: &'a dyn Fn(&[u8]) -> Option<&'a [u8]>,
    pub build_id: Option<BuildId>,
    /// Reads its own loader's file, if that is there.
    pub numbering: &'a dyn Fn() -> Option<Numbering>,
    /// Whether the user sets a tunable. The numbering is then checked even for a build that a profile was made from.
    pub sets_tunables: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unsupported {
    TooOld,
    Unknown(LibcFingerprint),
    /// The profile has libc's fingerprint, and yet does not fit.
    Resembles {
        fingerprint: LibcFingerprint,
        profile: &'static str,
        mismatch: Mismatch,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    OtherBuild,
    /// libc's code for `function` does not use the profile's `offset`.
    Offset {
        function: &'static str,
        offset: usize,
    },
    /// libc obeys the table of dlfcn functions only while `_dl_init_all_dirs` is null.
    ConditionalHook,
    Tunables,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TooOld => f.write_str("this libc is older than glibc 2.34"),
            Self::Unknown(fingerprint) => write!(f, "no profile describes {fingerprint}"),
            Self::Resembles { fingerprint, profile, mismatch } => {
                write!(f, "{fingerprint} resembles the profile {profile}, but {mismatch}")
            }
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OtherBuild => f.write_str("has another build id"),
            Self::Offset { function, offset } => write!(f, "its {function} does not use offset {offset}"),
            Self::ConditionalHook => f.write_str("its dlclose depends on _dl_init_all_dirs"),
            Self::Tunables => f.write_str("its tunables are numbered differently"),
        }
    }
}

impl core::error::Error for Unsupported {}

impl Profile {
    pub fn fingerprint(&self) -> LibcFingerprint {
        LibcFingerprint {
            version: self.version,
            thread_size: self.thread.size,
            stack_used: self.global.stack_used,
            tls_modid: self.link_map.tls_modid,
        }
    }

    /// Whether this was learned from that very libc, which leaves nothing to check.
    pub fn is_learned_from(&self, libc: &Evidence) -> bool {
        self.is_tied
            && self.build_id == libc.build_id
            && LibcFingerprint::of_libc(libc.symbol_bytes) == Some(self.fingerprint())
    }

    /// For a libc that has the profile's fingerprint.
    fn check(&self, libc: &Evidence) -> Result<(), Mismatch> {
        let is_own_build = self.build_id.is_some() && self.build_id == libc.build_id;
        if self.is_tied {
            return is_own_build.then_some(()).ok_or(Mismatch::OtherBuild);
        }
        self.probe(libc.symbol_bytes)?;
        match (!is_own_build || libc.sets_tunables).then(libc.numbering).flatten() {
            Some(numbering) if !self.begins_with(numbering) => Err(Mismatch::Tunables),
            _ => Ok(()),
        }
    }

    /// Further tunables after libc's own do no harm.
    fn begins_with(&self, numbering: Numbering) -> bool {
        numbering == self.tunables.numbering
            || numbering == Numbering::of(self.described_tunables().take(numbering.count).map(|it| it.name.as_bytes()))
    }

    /// Checks that functions of libc use our offsets. This sees into `_rtld_global_ro`, of which
    /// the fingerprint says nothing.
    fn probe<'a>(&self, symbol_bytes: &dyn Fn(&[u8]) -> Option<&'a [u8]>) -> Result<(), Mismatch> {
        let Self { global, read_only, link_map, .. } = self;
        let code_of = |function: &str| symbol_bytes(function.as_bytes()).unwrap_or_default();
        let expect = |function: &'static str, offsets: &[usize]| {
            let code = code_of(function);
            let unused = offsets.iter().find(|&&offset| !uses_offset(code, offset));
            unused.map_or(Ok(()), |&offset| Err(Mismatch::Offset { function, offset }))
        };
        // Only the first builds of 2.34 and 2.35 do so.
        let is_conditional = |offset| !self.version.is_at_least(36) && uses_offset(code_of("dlclose"), offset);
        if read_only.init_all_dirs.is_some_and(is_conditional) {
            return Err(Mismatch::ConditionalHook);
        }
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

/// The first profile that fits, `extra` before the built-in ones.
pub fn identify(libc: &Evidence, extra: Option<&'static Profile>) -> Result<&'static Profile, Unsupported> {
    let fingerprint = LibcFingerprint::of_libc(libc.symbol_bytes).ok_or(Unsupported::TooOld)?;
    let mut closest = None;
    for profile in extra.into_iter().chain(BUILT_IN).filter(|profile| profile.fingerprint() == fingerprint) {
        match profile.check(libc) {
            Ok(()) => return Ok(profile),
            // That check comes last, so the profile has passed all the others.
            Err(Mismatch::Tunables) => closest = Some((profile, Mismatch::Tunables)),
            Err(mismatch) => closest = closest.or(Some((profile, mismatch))),
        }
    }
    Err(closest.map_or(Unsupported::Unknown(fingerprint), |(profile, mismatch)| Unsupported::Resembles {
        fingerprint,
        profile: profile.name(),
        mismatch,
    }))
}
