//! Running a command under both loaders, in every way and until the cache serves it.

use std::ffi::OsString;
use std::fmt::Debug;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use bstr::ByteSlice;

use crate::cache::{let_files_age, pretend_burst, state_of};
use crate::lab::allow_absent;
use crate::{CacheMode, Lab, Outcome, host, report_skip};

/// myld promises that the third launch at the latest comes from the cache.
const LAUNCHES_TO_A_HIT: usize = 3;

/// Binds each `SOURCE TARGET` pair before `--`, then runs the rest.
const MOUNT_SCRIPT: &str =
    r#"while [ "$1" != -- ]; do mount --bind "$1" "$2" || exit; shift 2; done; shift; exec "$@""#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    /// The command as it stands, with the loader as the PT_INTERP of the lab's programs.
    Interpreter,
    /// `LOADER PROGRAM ARGUMENT...`
    Explicit,
}

/// A command to run and compare. Its line may begin with `VARIABLE=value` words.
#[must_use = "nothing runs until an expectation is stated"]
pub struct Launch<'a> {
    lab: &'a Lab,
    line: Vec<u8>,
    ways: &'static [Way],
    /// Command line words, in pairs of source and target.
    mounts: String,
    wrapper: String,
    /// The best mode in which the cache can serve this launch.
    cache_limit: CacheMode,
    compared: bool,
}

impl Lab {
    /// A program, launched with the loader as its PT_INTERP and then as `LOADER PROGRAM`.
    pub fn run(&self, line: impl AsRef<[u8]>) -> Launch<'_> {
        Launch { ways: &[Way::Interpreter, Way::Explicit], ..self.command(line) }
    }

    /// A command taken as it stands. It meets the loader as `{loader}` or as the PT_INTERP of the lab's programs.
    pub fn command(&self, line: impl AsRef<[u8]>) -> Launch<'_> {
        Launch {
            lab: self,
            line: line.as_ref().to_vec(),
            ways: &[Way::Interpreter],
            mounts: String::new(),
            wrapper: String::new(),
            cache_limit: CacheMode::Image,
            compared: true,
        }
    }
}

impl Launch<'_> {
    /// Runs in a private mount namespace, with the loader over the system's ld.so.
    pub fn in_system_place(self) -> Self {
        self.mount("{loader}", host::SYSTEM_LOADER)
    }

    /// Runs in a private mount namespace, with `source` bound over `target`.
    pub fn mount(self, source: &str, target: &str) -> Self {
        Self { mounts: format!("{} {source} {target}", self.mounts), ..self }
    }

    /// Has a tool such as strace or setpriv start the launch. The launch's variables are not the tool's.
    pub fn through(self, wrapper: &str) -> Self {
        Self { wrapper: wrapper.to_owned(), ..self }
    }

    /// For launches that rightly bypass the cache: no hit is demanded.
    pub fn uncached(self) -> Self {
        Self { cache_limit: CacheMode::Off, ..self }
    }

    /// For launches that rightly get a closure where an image was asked for.
    pub fn without_image(self) -> Self {
        Self { cache_limit: CacheMode::Closure, ..self }
    }

    /// For what myld does differently on purpose: glibc's loader is not run.
    pub fn myld_only(self) -> Self {
        Self { compared: false, ..self }
    }

    /// For what glibc's loader does only from release 2.`release` on: an older one is not run.
    pub fn compared_since(self, release: u32) -> Self {
        if host::glibc_release() >= release { self } else { self.myld_only() }
    }

    /// Expects success and this output, with a space for each line break.
    #[track_caller]
    pub fn prints(self, expected: &str) {
        self.agrees(|outcome| {
            assert_eq!((outcome.said().as_str(), outcome.status), (expected, 0));
            outcome.stdout.clone()
        });
    }

    /// Expects the loader to give up with this status and a message that begins with `words`.
    #[track_caller]
    pub fn fails(self, status: i32, words: &str) {
        self.uncached().check(|outcome| outcome.exits(status).complains(words));
    }

    /// Applies assertions to every launch, glibc's included, and expects glibc's status.
    #[track_caller]
    pub fn check(self, assertions: impl Fn(&Outcome) -> &Outcome) {
        self.agrees(|outcome| assertions(outcome).status);
    }

    /// Expects glibc's status and the same `view` of each outcome. Returns every view, glibc's first.
    #[track_caller]
    pub fn agrees<T: PartialEq + Debug>(self, view: impl Fn(&Outcome) -> T) -> Vec<T> {
        if !self.compared && !host::testing_myld() {
            report_skip("myld as the loader under test");
            return Vec::new();
        }
        let mut views = Vec::new();
        for &way in self.ways {
            let reference = self.compared.then(|| self.launch_reference(way)).map(|it| (view(&it), it.status));
            let mut ours = Vec::new();
            self.launch_until_cached(way, |outcome| {
                let seen = (view(outcome), outcome.status);
                if let Some(reference) = &reference {
                    assert_eq!(&seen, reference, "the loader under test (left) differs from glibc's (right)");
                }
                ours.push(seen.0);
            });
            views.extend(reference.map(|(view, _)| view).into_iter().chain(ours));
        }
        views
    }

    /// Every outcome under the loader under test, for what differs between launches.
    #[track_caller]
    pub fn outcomes(self) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for &way in self.ways {
            self.launch_until_cached(way, |outcome| outcomes.push(outcome.clone()));
        }
        outcomes
    }

    /// One launch under the loader under test, with no settings for the cache, whatever the mode of this run.
    #[track_caller]
    pub fn once(self) -> Outcome {
        let_files_age(&self.lab.dir());
        self.launch(Way::Interpreter, &self.lab.loader, &[])
    }

    fn launch_reference(&self, way: Way) -> Outcome {
        println!("-- glibc's loader, {way:?}");
        self.launch(way, Path::new(host::SYSTEM_LOADER), &[])
    }

    #[track_caller]
    fn launch_until_cached(&self, way: Way, mut inspect: impl FnMut(&Outcome)) {
        let (mode, loader) = (CacheMode::current(), &self.lab.loader);
        println!("-- the loader under test, {way:?}");
        if mode == CacheMode::Off {
            return inspect(&self.launch(way, loader, &["MYLD_CACHE=off".to_owned()]));
        }
        if mode == CacheMode::Default {
            return self.launch_by_default(way, inspect);
        }
        if mode == CacheMode::Prebuilt {
            return self.launch_prebuilt(way, inspect);
        }
        let (trace, expected) = (self.lab.private("trace"), mode.min(self.cache_limit));
        let settings = [
            format!("MYLD_CACHE={}", mode.name()),
            format!("MYLD_CACHE_DIR={}", self.lab.private("cache").display()),
            format!("MYLD_TRACE={}", trace.display()),
        ];
        self.lab.use_interpreter(loader);
        let_files_age(&self.lab.private("interp"));
        for _ in 0..LAUNCHES_TO_A_HIT {
            let_files_age(&self.lab.dir());
            allow_absent(fs::remove_file(&trace));
            if mode == CacheMode::Closure {
                pretend_burst(&self.lab.private("cache"));
            }
            inspect(&self.launch(way, loader, &settings));
            if expected != CacheMode::Off && expected.served(&fs::read_to_string(&trace).unwrap_or_default()) {
                return;
            }
        }
        assert!(expected == CacheMode::Off, "no launch was a hit in mode {expected:?}: see {}", trace.display());
    }

    /// Launches as users do, with a runtime folder of the test's own, for as long as that changes the cache.
    #[track_caller]
    fn launch_by_default(&self, way: Way, mut inspect: impl FnMut(&Outcome)) {
        let (loader, folder) = (&self.lab.loader, self.lab.private("runtime"));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).unwrap();
        let settings = [format!("XDG_RUNTIME_DIR={}", folder.display())];
        for _ in 0..LAUNCHES_TO_A_HIT {
            let before = state_of(&folder);
            inspect(&self.launch(way, loader, &settings));
            if state_of(&folder) == before {
                return;
            }
            let_files_age(&self.lab.dir());
        }
    }

    /// Demands a hit where the line itself starts a program under the loader, and not a tool or a shell that does.
    #[track_caller]
    fn launch_prebuilt(&self, way: Way, mut inspect: impl FnMut(&Outcome)) {
        let (loader, folder, trace) = (&self.lab.loader, self.lab.private("prebuilt"), self.lab.private("trace"));
        let settings = [format!("MYLD_PREBUILT={}", folder.display()), format!("MYLD_TRACE={}", trace.display())];
        let mut command = self.command_words(way, loader);
        let first = command.iter().take_while(|word| word.as_encoded_bytes().contains(&b'=')).count();
        let interpreter = self.lab.interpreter().into_os_string().into_encoded_bytes();
        let is_labs = |program| fs::read(self.lab.dir().join(program)).is_ok_and(|it| it.contains_str(&interpreter));
        if is_labs(&command[first]) {
            command.insert(first, loader.into());
        }
        if command[first] != *loader || self.cache_limit == CacheMode::Off {
            return inspect(&self.launch(way, loader, &settings));
        }
        command.splice(first + 1..first + 1, ["--prebuild".into(), folder.clone().into()]);
        fs::create_dir_all(&folder).unwrap();
        // A wrapper may change the user, who then cannot build, or the folder and variables, which then count.
        for wrapper in ["", &self.wrapper] {
            self.execute(wrapper, &[], command.clone(), loader);
            allow_absent(fs::remove_file(&trace));
            inspect(&self.launch(way, loader, &settings));
            if CacheMode::Prebuilt.served(&fs::read_to_string(&trace).unwrap_or_default()) {
                return;
            }
        }
        panic!("no launch was a hit from a prebuilt closure: see {}", trace.display());
    }

    fn command_words(&self, way: Way, loader: &Path) -> Vec<OsString> {
        let mut command = self.lab.words(&self.line, loader);
        if way == Way::Explicit {
            let variables = command.iter().take_while(|word| word.as_encoded_bytes().contains(&b'=')).count();
            command.insert(variables, loader.into());
        }
        command
    }

    #[track_caller]
    fn launch(&self, way: Way, loader: &Path, settings: &[String]) -> Outcome {
        self.execute(&self.wrapper, settings, self.command_words(way, loader), loader)
    }

    /// `env` sets the variables, so that they reach no process before the one under test.
    #[track_caller]
    fn execute(&self, wrapper: &str, settings: &[String], command: Vec<OsString>, loader: &Path) -> Outcome {
        let split = |line: &[u8]| self.lab.words(line, loader);
        let mut words: Vec<OsString> = Vec::new();
        if !self.mounts.is_empty() {
            words.extend(host::unshare_mounts().iter().chain(&["sh", "-c", MOUNT_SCRIPT, "sh"]).map(Into::into));
            words.extend(split(format!("{} --", self.mounts).as_bytes()));
        }
        words.extend(split(format!("{wrapper} env").as_bytes()));
        words.extend(settings.iter().map(Into::into));
        words.extend(command);
        self.lab.use_interpreter(loader);
        self.lab.execute(&words, loader)
    }
}
