//! The parts of a plan, and what follows from them for the search and the binder.

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::arch::{self, cpu::Cpu};
use crate::bind::{Options, PltPolicy};
use crate::cache::{FolderVariables, Mode};
use crate::glibc::cpu_features::Features;
use crate::glibc::library::{self, Sources};
use crate::glibc::profile::Profile;
use crate::glibc::profile::learned::{Reader, read_text};
use crate::glibc::profiles::Profiles;
use crate::glibc::sets::Catalogue;
use crate::glibc::tunables::{TunableSources, Tunables};
use crate::release::{Behaviour, Release};
use crate::search::bundle::Bundle;
use crate::search::libc_set::LibcSet;
use crate::search::{Extensions, Hwcaps, SearchOptions, Settings, system_release};
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem};
use crate::sys::process::duplicate;
use crate::text;
use crate::text::{Piece, Text, split_path};
use crate::trace::Topics;

#[derive(Default)]
pub struct Plan {
    pub action: Action,
    pub system: System,
    /// In secure mode, the release whose rules for that apply.
    pub secure: Option<Release>,
    /// Its path, unless the kernel has mapped it.
    pub program: Option<Text>,
    /// Its `$ORIGIN`, where that is not the folder of its file.
    pub program_folder: Option<Text>,
    /// The bundle that the program belongs to.
    pub bundle: Option<&'static Bundle<'static>>,
    pub own_exe: bool,
    pub carried: Option<Carried>,
    pub search: SearchOptions,
    pub binding: BindingOptions,
    pub libc: LibcOptions,
    pub cache: CacheChoice,
    pub folders: FolderVariables,
    pub diagnostics: Diagnostics,
    pub seal: bool,
    pub huge_code: bool,
}

#[derive(Default, Debug, PartialEq, Eq)]
pub enum Action {
    #[default]
    Run,
    /// Stop once the launch is in the user's cache.
    Warm,
    /// Write a prebuilt closure, and run nothing.
    Prebuild {
        folder: Text,
        is_relocatable: bool,
    },
    /// `--list`: a missing library is an error.
    List,
    /// LD_TRACE_LOADED_OBJECTS, as ldd sets it: a missing library is a line of the list.
    Trace,
    Verify,
    Help,
    ListTunables,
    ListDiagnostics,
}

/// `--carry`: the loader was executed in a program's place, and is to be in that of each of its children.
pub struct Carried {
    /// Of the program's file.
    pub descriptor: i32,
    /// What was to be executed: the program or a script.
    pub path: Text,
}

/// What the kernel and ld.so.cache say about the process.
#[derive(Default)]
pub struct System {
    pub user: u32,
    pub is_privileged: bool,
    pub extensions: Extensions,
    /// AT_PLATFORM.
    pub platform: Option<Text>,
    pub has_vdso: bool,
    pub allows_images: bool,
    /// With an unlimited stack the kernel maps upwards from far lower, where ThreadSanitizer accepts nothing.
    pub maps_low: bool,
}

#[derive(Default)]
pub struct BindingOptions {
    pub bind_now: bool,
    pub bind_not: bool,
    pub dynamic_weak: bool,
    pub(super) wants_direct_plt: bool,
}

/// Which libc may run, and how it is set up.
#[derive(Default)]
pub struct LibcOptions {
    pub tunables: TunableSources,
    /// Where to read a profile from that is tried before the others.
    pub profile_path: Option<Text>,
    pub(super) profile: Option<&'static Profile>,
    /// `--libc` or MYLD_LIBC.
    pub release: Option<Text>,
    /// The added glibc of that release, unless it is the system's.
    pub(super) set: Option<&'static LibcSet>,
    /// GCONV_PATH is set, so libc reads no compiled table of character sets.
    pub has_gconv_path: bool,
    /// A launch that myld refuses is not handed to another loader.
    pub strict: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CacheChoice {
    #[default]
    Unset,
    Off,
    Chosen(Mode),
}

/// Who is told of the launch, and how much.
#[derive(Default)]
pub struct Diagnostics {
    /// The lists of LD_AUDIT, then those of `--audit`.
    pub auditors: Vec<Text>,
    /// LD_PROFILE: the library whose calls are counted.
    pub counted_library: Option<Text>,
    pub counts_folder: Option<Text>,
    pub debug: Topics,
    pub debug_output: Option<Text>,
    pub trace_file: Option<Text>,
    /// dlerror's text has an explanation after glibc's words.
    pub explain: bool,
    pub warn: bool,
    pub verbose: bool,
    pub show_auxv: bool,
    /// Lines for standard error, about variables that are ignored.
    pub warnings: Text,
}

/// Where the libraries lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    BelowLoader,
    /// Within reach of a direct jump.
    NearProgram,
    /// An image keeps its addresses, so it cannot follow a program that the kernel places anew each time.
    NearEachOther,
}

impl Action {
    pub fn only_records(&self) -> bool {
        matches!(self, Action::Warm | Action::Prebuild { .. })
    }

    /// Whether the program is relocated, rather than only read.
    pub fn links(&self) -> bool {
        *self == Action::Run || self.only_records()
    }
}

impl Plan {
    pub fn is_secure(&self) -> bool {
        self.secure.is_some()
    }

    pub(super) fn system_release(&self, files: &FileSystem) -> Release {
        self.system.extensions.release.unwrap_or_else(|| system_release(files))
    }

    /// For `LOADER PROGRAM`. A loader that stands in for an older glibc's takes `$ORIGIN` from a link, as that does.
    pub fn name_program(&mut self, files: &FileSystem, loader: &[u8], path: &[u8]) {
        self.program = Some(path.to_vec());
        if [arch::LOADER_SONAME, b"ld.so"].contains(&split_path(loader).1)
            && self.bundle.is_none()
            && path.contains(&b'/')
            && files.link_status(path).is_ok_and(|status| status.kind == rustix::fs::FileType::Symlink)
            && !self.system_release(files).has(Behaviour::ResolvesNamedProgram)
        {
            self.program_folder = files.absolute(path).map(|path| split_path(&path).0.to_vec());
        }
    }

    /// The file of a program that the loader is to map, given its path.
    pub fn open_program(&self, path: &[u8]) -> Result<File, Errno> {
        match &self.carried {
            Some(carried) => File::new(duplicate(carried.descriptor)?),
            None => FileSystem::OWN.open(path),
        }
    }

    /// Reads the profile that MYLD_PROFILE or the bundle names. An error is a message for the user.
    pub fn read_profile(&mut self, files: &FileSystem) -> Result<(), Text> {
        let Some(path) = &self.libc.profile_path else { return Ok(()) };
        let refuse = |why: &dyn Piece| text!["MYLD_PROFILE: ", path, ": ", why];
        let contents = files.open(path).and_then(|file| read_text(&file)).map_err(|errno| refuse(&errno))?;
        let profile = Profile::parse(contents.leak()).map_err(|fault| refuse(&format_args!("{fault}")))?;
        self.libc.profile = Some(Box::leak(profile.into()));
        Ok(())
    }

    /// Finds the added glibc that the user has named. An error is a message for the user.
    pub fn find_libc(&mut self, files: &FileSystem) -> Result<(), Text> {
        let Some(name) = self.libc.release.as_ref().filter(|_| self.bundle.is_none()) else { return Ok(()) };
        let release = Release::named(name).ok_or_else(|| text!["--libc and MYLD_LIBC take a release such as 2.41"])?;
        let catalogue = Catalogue::read(&self.profile_sources().learned);
        self.libc.set = catalogue.find(release);
        if self.libc.set.is_some() || release == self.system_release(files) {
            return Ok(());
        }
        Err(catalogue.explain_absence(release))
    }

    /// Whether a program that needs a newer glibc may have an added one chosen for it.
    pub fn may_choose_libc(&self) -> bool {
        self.libc.release.is_none() && self.bundle.is_none() && !self.is_secure()
    }

    pub fn profile_sources(&self) -> Sources<'_> {
        let (xdg_data_home, home) = (self.folders.xdg_data.as_deref(), self.folders.home.as_deref());
        let learned = Reader { user: self.system.user, secure: self.is_secure(), xdg_data_home, home };
        Sources { extra: self.libc.profile, learned, sets_tunables: !self.libc.tunables.is_empty() }
    }

    pub fn profiles(&self) -> Profiles<'_> {
        Profiles::new(self.profile_sources(), &self.libc.tunables)
    }

    pub fn hwcaps(&self, cpu: &Cpu) -> Hwcaps<'_> {
        let (profile, TunableSources { system, variables }) = (library::default_profile(), &self.libc.tunables);
        let tunables = Tunables::new(profile, system, variables);
        let features = Features::new(cpu, profile, &tunables);
        Hwcaps {
            level: features.hwcaps_level(),
            isa_levels: features.isa_levels(),
            platform: features.platform().or(self.system.platform.as_deref()),
            legacy: features.hwcap() & tunables.number("glibc.cpu.hwcap_mask").unwrap_or(u64::MAX),
            prepend: self.search.hwcaps_prepend.as_deref().unwrap_or_default(),
            mask: self.search.hwcaps_mask.as_deref(),
        }
    }

    pub fn search_settings<'a>(&'a self, files: FileSystem, hwcaps: Hwcaps<'a>) -> Settings<'a> {
        let mut settings = Settings::new(files, hwcaps, &self.search);
        self.libc.set.inspect(|&set| _ = settings.libc_set.get_or_init(|| set));
        (settings.bundle, settings.secure) = (self.bundle, self.is_secure());
        self.system.extensions.release.inspect(|&release| _ = settings.system_release.get_or_init(|| release));
        settings
    }

    #[inline]
    pub(super) fn has_direct_plt(&self) -> bool {
        arch::plt::IS_DECODED && self.binding.wants_direct_plt && self.action.links() && !self.binding.bind_not
    }

    /// `lazy` is false if the caller of dlopen asks for that.
    pub fn bind_options(&self, lazy: bool) -> Options {
        let plt = PltPolicy::new(lazy && !self.binding.bind_now, self.has_direct_plt());
        Options { plt, prefers_strong: self.binding.dynamic_weak, ..Options::default() }
    }

    #[inline]
    pub fn placement(&self) -> Placement {
        match self.cache {
            _ if !self.has_direct_plt() => Placement::BelowLoader,
            CacheChoice::Chosen(Mode::Image) if self.program.is_none() => Placement::NearEachOther,
            _ => Placement::NearProgram,
        }
    }

    /// Whether libc's own loader may have a file that myld refuses. It would run the program, with the host's libraries.
    pub fn may_hand_over(&self) -> bool {
        self.action == Action::Run && !self.libc.strict
    }
}
