//! Compiling fixtures, and reusing what an earlier run compiled.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use walkdir::WalkDir;
use xxhash_rust::xxh3::Xxh3;

use crate::processor::PLATFORM;
use crate::{Lab, host, process};

const FLAGS: &str = "-O1 -Wall -D_GNU_SOURCE -pthread -Wl,--no-as-needed,--enable-new-dtags";

impl Lab {
    /// Builds a position-independent program that finds libraries in its own folder.
    #[track_caller]
    pub fn program(&self, output: &str, arguments: &str) {
        self.compile(output, &format!("-fPIE -pie -Wl,-rpath,$ORIGIN,--dynamic-linker={{interp}} {arguments}"));
    }

    /// Builds a library whose soname is its file name, and which finds libraries in its own folder.
    #[track_caller]
    pub fn library(&self, output: &str, arguments: &str) {
        self.compile(output, &format!("-fPIC -shared -Wl,-rpath,$ORIGIN,-soname,{} {arguments}", file_name(output)));
    }

    /// Builds a library from `common/part.c`. `one/liba.so` calls itself `one/a`.
    #[track_caller]
    pub fn part(&self, output: &str, arguments: &str) {
        let label = output.replacen("lib", "", 1).replace(".so", "");
        self.library(output, &format!("part.c -DLABEL={label} {arguments}"));
    }

    /// Builds `./driver`, which calls dlopen and its family as its arguments say: see `common/driver.c`.
    #[track_caller]
    pub fn driver(&self, arguments: &str) {
        self.program("driver", &format!("driver.c {arguments}"));
    }

    /// Runs the compiler with no flags for the kind of output. An argument that names a file in `fixtures/TOPIC` or
    /// `fixtures/common` stands for that file, also after an `=`.
    #[track_caller]
    pub fn compile(&self, output: &str, arguments: &str) {
        let loader = Path::new(host::SYSTEM_LOADER);
        let line = format!("{} {FLAGS} -o {output} {arguments}", self.compiler);
        let mut words: Vec<_> = self.words(line.as_bytes(), loader).into_iter().map(|word| self.locate(word)).collect();
        words.extend(["-I".into(), fixtures("common").into()]);

        let output = self.dir().join(output);
        let stored = self.builds.join(format!("{:032x}", self.digest(&words)));
        if stored.exists() {
            return self.install(&stored, &output);
        }
        fs::create_dir_all(output.parent().unwrap()).unwrap();
        self.execute(&words, loader).exits(0);
        let draft = stored.with_extension("draft");
        self.install(&output, &draft);
        fs::rename(draft, stored).unwrap();
    }

    fn fixture_folders(&self) -> [PathBuf; 2] {
        [fixtures(&self.topic), fixtures("common")]
    }

    fn locate(&self, word: OsString) -> OsString {
        let Some(text) = word.to_str() else { return word };
        let (option, name) = text.split_at(text.rfind('=').map_or(0, |at| at + 1));
        let folders = [fixtures(&self.topic).join(PLATFORM)].into_iter().chain(self.fixture_folders());
        match folders.map(|folder| folder.join(name)).find(|path| path.is_file()) {
            Some(path) => format!("{option}{}", path.display()).into(),
            None => word,
        }
    }

    /// A hash of all that a build can read: its command, the sources, the test's files so far and the toolchain.
    fn digest(&self, words: &[OsString]) -> u128 {
        let mut hash = Xxh3::new();
        hash.update(&TOOLCHAIN);
        hash.update(words.join("\0".as_ref()).as_encoded_bytes());
        let folders = self.fixture_folders().into_iter().chain([self.dir()]);
        let entries = folders.flat_map(|folder| WalkDir::new(folder).sort_by_file_name()).flatten();
        for entry in entries.filter(|entry| entry.path().is_file()) {
            hash.update(entry.path().as_os_str().as_encoded_bytes());
            hash.update(&fs::read(entry.path()).unwrap());
        }
        hash.digest128()
    }
}

/// Changes when a compiler, a linker or libc is upgraded.
static TOOLCHAIN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let script = "for tool in gcc clang ld ld.lld mold ldd; do $tool --version; done";
    let named = std::env::var_os("MYLD_TEST_TOOLCHAIN").map(OsString::into_encoded_bytes);
    named.unwrap_or_else(|| process::command(&["sh", "-c", script]).output().unwrap().stdout)
});

pub(crate) fn fixtures(topic: &str) -> PathBuf {
    host::checkout().join("loader-tests/fixtures").join(topic)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}
