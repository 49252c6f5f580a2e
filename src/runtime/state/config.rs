//! What the environment asks of the loader. The command line can add to it.

use alloc::vec::Vec;

use crate::graph::Preloads;
use crate::search::bundle::Bundle;
use crate::sys::process::print_error;
use crate::sys::stack::InitialStack;
use crate::trace::Topics;
use crate::{cache, text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Run,
    /// `--list`: a missing library is an error.
    List,
    /// LD_TRACE_LOADED_OBJECTS, as ldd sets it: a missing library is a line of the list.
    Trace,
    Verify,
    Help,
    ListTunables,
    ListDiagnostics,
}

pub type Setting = Option<&'static [u8]>;

/// The strings lie on the initial stack, where programs may overwrite them once they run.
#[derive(Default)]
pub struct Config {
    pub mode: Mode,
    pub secure: bool,
    pub library_path: Setting,
    /// `--library-path` has replaced the variable.
    pub library_path_is_option: bool,
    pub preload: Preloads<'static>,
    /// LD_AUDIT, then `--audit`.
    pub audit: Vec<&'static [u8]>,
    pub profile: Setting,
    pub profile_output: Setting,
    pub bind_now: bool,
    pub bind_not: bool,
    pub dynamic_weak: bool,
    pub warn: bool,
    pub verbose: bool,
    pub show_auxv: bool,
    pub debug: Topics,
    pub debug_output: Setting,
    pub origin_path: Setting,
    pub inhibit_cache: bool,
    pub inhibit_rpath: Setting,
    pub hwcaps_prepend: Setting,
    pub hwcaps_mask: Setting,
    /// GLIBC_TUNABLES and its aliases, each as `NAME=value`.
    pub tunables: Vec<&'static [u8]>,

    pub strict: bool,
    /// dlerror's text has an explanation after glibc's words.
    pub explain: bool,
    pub own_exe: bool,
    /// The bundle whose launcher this is.
    pub bundle: Option<&'static Bundle<'static>>,
    pub seal: bool,
    pub libc_profile: Setting,
    pub trace_file: Setting,
    pub plt: Setting,
    /// `--warm`: stop once the launch is in the cache.
    pub warm: bool,
    /// `--prebuild`: the folder to write a prebuilt closure to, in place of running the program.
    pub prebuild: Setting,
    pub relocatable: bool,
    pub prebuilt_folder: Setting,
    pub huge_code: bool,
    pub cache: Setting,
    pub cache_folder: Setting,
    pub xdg_cache_home: Setting,
    pub xdg_data_home: Setting,
    pub home: Setting,
}

/// What a program that has gained privileges must not see, or hand to its children.
const UNSAFE_VARIABLES: &str = "GCONV_PATH GETCONF_DIR GLIBC_TUNABLES HOSTALIASES LD_AUDIT LD_BIND_NOT LD_DEBUG \
    LD_DEBUG_OUTPUT LD_DYNAMIC_WEAK LD_HWCAP_MASK LD_LIBRARY_PATH LD_ORIGIN_PATH LD_PREFER_MAP_32BIT_EXEC LD_PRELOAD \
    LD_PROFILE LD_PROFILE_OUTPUT LD_SHOW_AUXV LD_VERBOSE LD_WARN LOCALDOMAIN LOCPATH MALLOC_ARENA_MAX MALLOC_ARENA_TEST \
    MALLOC_CHECK_ MALLOC_MMAP_MAX_ MALLOC_MMAP_THRESHOLD_ MALLOC_PERTURB_ MALLOC_TOP_PAD_ MALLOC_TRACE \
    MALLOC_TRIM_THRESHOLD_ NIS_PATH NLSPATH OUTPUT_CHARSET RESOLV_HOST_CONF RES_OPTIONS TMPDIR TZDIR";

pub fn split(variable: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = variable.splitn(2, |&byte| byte == b'=');
    (parts.next().unwrap_or_default(), parts.next())
}

fn is_unsafe(variable: &[u8]) -> bool {
    let name = split(variable).0;
    name.starts_with(b"MYLD_") || UNSAFE_VARIABLES.split(' ').any(|unsafe_name| unsafe_name.as_bytes() == name)
}

/// Whether a variable of this name steers the loader or libc.
pub fn concerns_libc(name: &[u8]) -> bool {
    let has_prefix = [&b"LD_"[..], b"LC_", b"MALLOC_"].iter().any(|prefix| name.starts_with(prefix));
    has_prefix || is_unsafe(name) || matches!(name, b"LANG" | b"PATH" | b"POSIXLY_CORRECT" | b"TZ")
}

/// This tunable decides which of the others count, so it cannot wait for libc's table of them.
fn asks_for_secure_mode(variable: &[u8]) -> bool {
    let tunables = variable.strip_prefix(b"GLIBC_TUNABLES=").unwrap_or_default();
    text::items(tunables, b":").filter_map(|it| it.strip_prefix(b"glibc.rtld.enable_secure=")).last() == Some(b"1")
}

impl Config {
    /// In secure mode this also takes the unsafe variables out of the environment.
    pub fn read(stack: &mut InitialStack) -> Config {
        let secure = stack.auxiliary(libc::AT_SECURE).is_some_and(|flag| flag != 0)
            || stack.variables(b"G").any(asks_for_secure_mode);
        let mut config = Config { secure, ..Config::default() };
        for variable in stack.variables(b"GHLMX") {
            // These two stay in force, with limits on the files that they can name.
            let restricted = variable.starts_with(b"LD_PRELOAD=") || variable.starts_with(b"LD_AUDIT=");
            if !secure || restricted || !is_unsafe(variable) {
                config.note(variable);
            }
        }
        if secure {
            stack.retain_variables(|variable| !is_unsafe(variable));
        }
        config
    }

    /// What MYLD_CACHE asks for.
    pub fn cache_mode(&self) -> Option<cache::Mode> {
        self.cache.filter(|_| self.prebuild.is_none()).map_or(Some(cache::Mode::Closure), cache::Mode::named)
    }

    /// Whether the user has asked for the cache, which is consent to the system calls that make it faster.
    pub fn chooses_cache(&self) -> bool {
        self.warm || self.cache.and_then(cache::Mode::named).is_some()
    }

    #[inline]
    pub fn wants_direct_plt(&self) -> bool {
        crate::arch::plt::IS_DECODED && self.plt == Some(b"direct") && self.mode == Mode::Run && !self.bind_not
    }

    fn note(&mut self, variable: &'static [u8]) {
        let (name, Some(value)) = split(variable) else { return };
        let (on, setting) = (!value.is_empty(), Some(value).filter(|value| !value.is_empty()));
        match name {
            b"LD_LIBRARY_PATH" => self.library_path = setting,
            b"LD_PRELOAD" => self.preload.variable = setting,
            b"LD_AUDIT" => self.audit.extend(setting),
            b"LD_PROFILE" => self.profile = setting,
            b"LD_PROFILE_OUTPUT" => self.profile_output = setting,
            b"LD_BIND_NOW" => self.bind_now = on,
            b"LD_BIND_NOT" => self.bind_not = on,
            b"LD_DYNAMIC_WEAK" => self.dynamic_weak = true,
            b"LD_WARN" => self.warn = on,
            b"LD_VERBOSE" => self.verbose = on,
            b"LD_SHOW_AUXV" => self.show_auxv = true,
            b"LD_DEBUG" => self.debug |= Topics::parse(value, warn_of_topic),
            b"LD_DEBUG_OUTPUT" => self.debug_output = setting,
            b"LD_ORIGIN_PATH" => self.origin_path = setting,
            b"LD_TRACE_LOADED_OBJECTS" => self.mode = Mode::Trace,
            b"GLIBC_TUNABLES" | b"LD_HWCAP_MASK" | b"LD_PREFER_MAP_32BIT_EXEC" => self.tunables.push(variable),
            _ if name.starts_with(b"MALLOC_") => self.tunables.push(variable),
            b"MYLD_STRICT" => self.strict = value == b"1",
            b"MYLD_EXPLAIN" => self.explain = value == b"1",
            b"MYLD_SEAL" => self.seal = value == b"1",
            b"MYLD_PROFILE" => self.libc_profile = setting,
            b"MYLD_TRACE" => self.trace_file = setting,
            b"MYLD_PLT" => self.plt = setting,
            b"MYLD_PREBUILT" => self.prebuilt_folder = setting,
            b"MYLD_HUGE_CODE" => self.huge_code = value == b"1",
            b"MYLD_CACHE" => self.cache = setting,
            b"MYLD_CACHE_DIR" => self.cache_folder = setting,
            b"XDG_CACHE_HOME" => self.xdg_cache_home = setting,
            b"XDG_DATA_HOME" => self.xdg_data_home = setting,
            b"HOME" => self.home = setting,
            _ => {}
        }
    }
}

fn warn_of_topic(word: &[u8]) {
    print_error(&text!["warning: debug option `", word, "' unknown; try LD_DEBUG=help\n"]);
}
