//! The launch cache as the tests see it: the mode of this run, and proof of a hit.

use std::fs::{File, FileTimes};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, thread};

use serde_json::Value;
use walkdir::WalkDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CacheMode {
    Off,
    /// No variable of myld's is set but `MYLD_STRICT`.
    Default,
    Prebuilt,
    Closure,
    Image,
}

impl CacheMode {
    /// The mode that `MYLD_TEST_CACHE` chose for this run of the suite.
    pub fn current() -> Self {
        let Ok(name) = env::var("MYLD_TEST_CACHE") else { return Self::Default };
        let modes = [Self::Off, Self::Default, Self::Prebuilt, Self::Closure, Self::Image];
        let chosen = modes.into_iter().find(|mode| mode.name() == name);
        chosen.expect("MYLD_TEST_CACHE is default, off, prebuilt, closure or image")
    }

    /// As a trace names it. All but `default` and `prebuilt` are values of `MYLD_CACHE`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Default => "default",
            Self::Prebuilt => "prebuilt",
            Self::Closure => "closure",
            Self::Image => "image",
        }
    }

    /// Whether the first launch in a trace was served in this mode. Later ones are the program's children.
    pub(crate) fn served(self, trace: &str) -> bool {
        let mut events = trace.lines().map(|line| serde_json::from_str::<Value>(line).expect("a trace is JSON lines"));
        let first = events.find(|event| event["event"] == "cache");
        first.is_some_and(|event| event["outcome"] == "hit" && event["mode"] == self.name())
    }
}

/// Waits until everything in `folder` is old enough for myld to record it.
pub(crate) fn let_files_age(folder: &Path) {
    let ripe_at = |metadata: std::fs::Metadata| {
        let changed = UNIX_EPOCH + Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
        let window = Duration::from_millis(if metadata.ctime_nsec() == 0 { 1000 } else { 20 });
        // The loader reads a clock that is a tick behind, and several where a busy virtual machine's ticks come late.
        changed + window + Duration::from_millis(50)
    };
    let last = WalkDir::new(folder).into_iter().filter_map(|entry| entry.ok()?.metadata().ok()).map(ripe_at).max();
    thread::sleep(last.unwrap().duration_since(SystemTime::now()).unwrap_or_default());
}

/// Has the next launch from each recording in `folder` take itself for one of many, and so use huge pages.
pub fn pretend_burst(folder: &Path) {
    let times = FileTimes::new().set_accessed(SystemTime::now() + Duration::from_secs(60));
    for entry in WalkDir::new(folder).min_depth(1).into_iter().flatten() {
        File::open(entry.path()).and_then(|file| file.set_times(times)).unwrap();
    }
}

/// The size and time of each file below `folder`, to tell whether a launch has noted or recorded anything.
pub(crate) fn state_of(folder: &Path) -> Vec<(u64, i64, i64)> {
    let files = WalkDir::new(folder).sort_by_file_name().into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    files.filter(|file| file.is_file()).map(|file| (file.len(), file.mtime(), file.mtime_nsec())).collect()
}
