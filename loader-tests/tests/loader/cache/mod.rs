//! The launch cache's own rules. These tests use the mode of the run, and closures unless that is `image`.

/// A lab, unless glibc's loader is under test.
macro_rules! lab {
    () => {
        lab!(loader_tests::Lab::new())
    };
    ($lab:expr) => {{
        loader_tests::require!(loader_tests::host::testing_myld(), "myld as the loader under test");
        $lab
    }};
}

mod agreement;
mod behaviour;
mod control;
mod data_files;
mod guest;
mod images;
mod keys;
mod memory;
mod places;
mod prebuilt;
mod staleness;
mod training;
mod trouble;
mod trust;

use std::fs;

use loader_tests::{CacheMode, Lab, Outcome, captures};

/// Beside the test's files, so that writing the cache changes no folder that a search looks in.
const FOLDER: &str = "../cache";

const BY_DEFAULT: &str = "MYLD_CACHE_DIR={dir}/../cache";

fn mode() -> &'static str {
    CacheMode::current().max(CacheMode::Closure).name()
}

/// Builds `./app`, which says "x" with the help of libx.so.
fn with_app(lab: Lab) -> Lab {
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so");
    lab
}

fn is_unfiltered() -> bool {
    fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0")
}

/// The paths of the cache's files.
fn files(lab: &Lab) -> Vec<String> {
    let entries = fs::read_dir(lab.dir().join(FOLDER)).into_iter().flatten();
    entries.map(|entry| format!("{FOLDER}/{}", entry.unwrap().file_name().display())).collect()
}

#[track_caller]
fn only_file(lab: &Lab) -> String {
    let [file] = files(lab).try_into().expect("one cache file");
    file
}

/// What LD_DEBUG=cache told, such as "closure rejected: why".
fn events(outcome: &Outcome) -> Vec<String> {
    captures(r"^ *\d+:\tcache: (.*)$", &outcome.stderr)
}

/// A command whose launches are watched one by one. Each must succeed, and print no complaint.
#[derive(Clone)]
struct Watched<'a> {
    lab: &'a Lab,
    mode: &'static str,
    settings: String,
    line: String,
    wrapper: String,
    mounts: Vec<(&'a str, &'a str)>,
}

fn watch<'a>(lab: &'a Lab, line: &str) -> Watched<'a> {
    let (settings, line) = (String::new(), line.to_owned());
    Watched { lab, mode: mode(), settings, line, wrapper: String::new(), mounts: Vec::new() }.in_mode(mode())
}

impl<'a> Watched<'a> {
    fn in_mode(self, mode: &'static str) -> Self {
        Self { mode, settings: format!("MYLD_CACHE={mode} MYLD_CACHE_DIR={{dir}}/{FOLDER}"), ..self }
    }

    /// With these variables alone, and so without MYLD_CACHE.
    fn by_default(self, settings: &str) -> Self {
        Self { mode: "closure", settings: settings.to_owned(), ..self }
    }

    fn through(self, wrapper: &str) -> Self {
        Self { wrapper: wrapper.to_owned(), ..self }
    }

    fn mount(mut self, source: &'a str, target: &'a str) -> Self {
        self.mounts.push((source, target));
        self
    }

    #[track_caller]
    fn launch(&self) -> Outcome {
        let launch = self.lab.command(format!("LD_DEBUG=cache {} {}", self.settings, self.line)).through(&self.wrapper);
        self.mounts.iter().fold(launch, |launch, (source, target)| launch.mount(source, target)).once()
    }

    #[track_caller]
    fn prints(&self, expected: &str) -> Outcome {
        let outcome = self.launch();
        assert_eq!((outcome.said().as_str(), outcome.status), (expected, 0));
        // Tools that run on glibc's loader do not know the topic.
        let lines = outcome.stderr.lines().filter(|line| !line.contains("debug option `cache' unknown"));
        assert_eq!(events(&outcome).len(), lines.count(), "the launch complained");
        outcome
    }

    #[track_caller]
    fn hits(&self, expected: &str) {
        // Whether a launch meets the disk is not up to a test.
        let told = events(&self.prints(expected)).join("\n");
        assert_eq!(captures(r"(?s)\A(.*?)(?:: read ahead \d+ KiB)?\z", &told), [format!("{} hit", self.mode)]);
    }

    /// The first launch records, and the second is a hit.
    #[track_caller]
    fn records(&self, expected: &str) {
        self.prints(expected).shows(&format!("cache: {} recorded$", self.mode));
        self.hits(expected);
    }

    /// The first launch rejects the recording and replaces it, and the second is a hit.
    #[track_caller]
    fn rejects(&self, reason: &str, expected: &str) {
        self.prints(expected).shows(&format!("rejected: .*{reason}")).shows(&format!("{} recorded$", self.mode));
        self.hits(expected);
    }

    /// Launches work, and neither use the cache nor add to it.
    #[track_caller]
    fn goes_without(&self, reason: &str, expected: &str) {
        for _ in 0..2 {
            self.prints(expected).shows(reason).lacks(r"cache: \w+ (hit|recorded)");
        }
    }
}
