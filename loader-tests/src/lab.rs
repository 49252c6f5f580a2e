//! A test's own folder, and the files and tools that it uses there.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, io};

use bstr::ByteSlice;

use crate::build::fixtures;
use crate::{Outcome, host, process};

/// The scratch space of one test.
///
/// Programs built here name a symbolic link as their PT_INTERP. The harness points that link at the loader in use,
/// so the very same file runs under either loader.
pub struct Lab {
    root: PathBuf,
    /// Compiled fixtures, which outlive the test.
    pub(crate) builds: PathBuf,
    pub(crate) topic: String,
    pub(crate) compiler: &'static str,
    pub(crate) loader: PathBuf,
    /// Keeps a second run of the suite out of the folder, whose path is compiled into the programs.
    _lock: File,
}

impl Lab {
    /// An empty folder named after the running test.
    #[expect(clippy::new_without_default, reason = "it creates folders and takes a lock")]
    pub fn new() -> Self {
        Self::at(target_folder().join("labs").join(host::test_name().replace("::", "/")))
    }

    /// A lab that other users can enter, wherever the checkout is. It has its own copy of the loader.
    pub fn public() -> Self {
        let checkout = xxhash_rust::xxh3::xxh3_64(host::checkout().as_os_str().as_encoded_bytes());
        let name = format!("myld-{checkout:x}-{}", host::test_name().replace("::", "-"));
        let mut lab = Self::at(env::temp_dir().join(name));
        lab.loader = lab.private("loader");
        lab.install(host::loader(), &lab.loader);
        lab.tool("chmod a+rx .. . ../interp");
        lab
    }

    fn at(root: PathBuf) -> Self {
        let name = host::test_name();
        let builds = target_folder().join("fixtures").join(name.replace("::", "/"));
        fs::create_dir_all(&builds).unwrap();
        let lock = File::create(builds.join("lock")).unwrap();
        lock.lock().unwrap();
        allow_absent(fs::remove_dir_all(&root));
        fs::create_dir_all(root.parent().unwrap()).unwrap();
        for folder in [root.clone(), root.join("work"), root.join("interp")] {
            fs::create_dir(folder).unwrap();
        }
        // The innermost module that has fixtures of its own.
        let topic = name.rsplit("::").skip(1).find(|module| fixtures(module).is_dir()).unwrap_or("common").to_owned();
        let lab = Self { root, builds, topic, compiler: "gcc", loader: host::loader().to_owned(), _lock: lock };
        lab.use_interpreter(Path::new(host::SYSTEM_LOADER));
        println!("in {}", lab.dir().display());
        lab
    }

    pub fn with_compiler(mut self, compiler: &'static str) -> Self {
        self.compiler = compiler;
        self
    }

    /// `{dir}`: where fixtures are built and commands run.
    pub fn dir(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.dir().join(name)).unwrap()
    }

    /// Creates or replaces a file, with mode 755, and the folders above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let draft = self.private("draft");
        fs::write(&draft, content).unwrap();
        self.install(&draft, &self.dir().join(name));
    }

    /// Replaces a file with an edited copy.
    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut content = self.read(name);
        change(&mut content);
        self.write(name, content);
    }

    /// Runs a command under the system's loader. It must succeed.
    #[track_caller]
    pub fn tool(&self, line: impl AsRef<[u8]>) -> Outcome {
        let outcome = self.try_tool(line);
        outcome.exits(0);
        outcome
    }

    /// Runs a command under the system's loader, to learn whether it works here.
    pub fn try_tool(&self, line: impl AsRef<[u8]>) -> Outcome {
        let system = Path::new(host::SYSTEM_LOADER);
        self.use_interpreter(system);
        self.execute(&self.words(line.as_ref(), system), system)
    }

    /// A path of the harness's own, beside the test's files.
    pub(crate) fn private(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub(crate) fn interpreter(&self) -> PathBuf {
        self.private("interp").join(crate::processor::LOADER_NAME)
    }

    pub(crate) fn use_interpreter(&self, loader: &Path) {
        let link = self.interpreter();
        if fs::read_link(&link).ok().as_deref() != Some(loader) {
            allow_absent(fs::remove_file(&link));
            symlink(loader, link).unwrap();
        }
    }

    /// Copies in a child process. Were this one to hold a program open for writing while another test's thread forks,
    /// running that program would fail with ETXTBSY.
    pub(crate) fn install(&self, from: &Path, to: &Path) {
        let words = [Path::new("install"), Path::new("-D"), from, to];
        assert!(process::command(&words).status().unwrap().success());
    }

    /// Splits a command line and fills in its placeholders.
    pub(crate) fn words(&self, line: &[u8], loader: &Path) -> Vec<OsString> {
        let placeholders = self.placeholders(loader);
        let fill = |word| placeholders.iter().fold(word, |word: Vec<u8>, (name, path)| word.replace(name, path));
        shlex::bytes::split(line).expect("unbalanced quotes").into_iter().map(fill).map(OsString::from_vec).collect()
    }

    /// Runs a command, logs it, and puts placeholders back into its output.
    #[track_caller]
    pub(crate) fn execute(&self, words: &[OsString], loader: &Path) -> Outcome {
        println!("$ {}", words.join(" ".as_ref()).display());
        let output = process::command(words).current_dir(self.dir()).output().unwrap();
        let placeholders = self.placeholders(loader);
        let neutral = |bytes| {
            let bytes = placeholders.iter().fold(bytes, |bytes: Vec<u8>, (name, path)| bytes.replace(path, name));
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let status = process::shell_status(output.status);
        let outcome = Outcome { status, stdout: neutral(output.stdout), stderr: neutral(output.stderr) };
        println!("{outcome}");
        assert_ne!(status, process::TIMED_OUT, "the command hung");
        outcome
    }

    fn placeholders(&self, loader: &Path) -> [(&'static str, Vec<u8>); 3] {
        [("{dir}", self.dir()), ("{interp}", self.interpreter()), ("{loader}", loader.to_owned())]
            .map(|(name, path)| (name, path.into_os_string().into_vec()))
    }
}

impl Drop for Lab {
    /// A public lab may hold set-user-ID programs, which must not stay behind.
    fn drop(&mut self) {
        if !self.root.starts_with(target_folder()) {
            allow_absent(fs::remove_dir_all(&self.root));
        }
    }
}

/// The test binary is `TARGET/PROFILE/deps/NAME`.
fn target_folder() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(3).unwrap().to_owned()
}

pub(crate) fn allow_absent(removal: io::Result<()>) {
    if let Err(error) = removal {
        assert_eq!(error.kind(), io::ErrorKind::NotFound, "{error}");
    }
}
