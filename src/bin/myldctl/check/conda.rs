//! What a conda environment records of its packages.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use myld::sys::file::FileSystem;
use myld::sys::view::FileView;
use myld::text::{Text, join_path, split_path};
use rustix::fs::FileType;
use serde::Deserialize;

use super::folder;

const RECORDS: &[u8] = b"conda-meta";
/// A base environment also holds other environments, and packages that are unpacked but not installed.
pub const NOT_ITS_OWN: [&[u8]; 2] = [b"envs", b"pkgs"];

pub struct CondaEnvironment {
    files: FileSystem,
    prefix: Text,
    /// Most environments give no cause to read the records.
    installed: OnceCell<Installed>,
}

#[derive(Default)]
struct Installed {
    /// By path, the packages that have all that they depend on.
    owners: HashMap<Text, String>,
    file_names: HashSet<Text>,
}

#[derive(Deserialize)]
struct PackageRecord {
    name: String,
    #[serde(default)]
    depends: Vec<String>,
    #[serde(default)]
    files: Vec<String>,
}

impl CondaEnvironment {
    pub fn at(files: &FileSystem, prefix: &[u8]) -> Option<Self> {
        let is_one = files.status(&join_path(prefix, RECORDS)).is_ok_and(|it| it.kind == FileType::Directory);
        is_one.then(|| CondaEnvironment { files: files.clone(), prefix: prefix.to_vec(), installed: OnceCell::new() })
    }

    /// The package that installed a file, if all that it depends on is installed too.
    pub fn complete_package_of(&self, path: &[u8]) -> Option<&str> {
        self.installed().owners.get(path).map(String::as_str)
    }

    /// Whether any package has installed a file of this name.
    pub fn lists(&self, name: &[u8]) -> bool {
        self.installed().file_names.contains(name)
    }

    fn installed(&self) -> &Installed {
        self.installed.get_or_init(|| {
            let (records, mut installed) = (self.records(), Installed::default());
            let names: HashSet<&str> = records.iter().map(|record| record.name.as_str()).collect();
            // A name such as `__glibc` stands for a property of the system.
            let is_met = |spec: &String| spec.starts_with("__") || names.contains(package_name(spec));
            for record in &records {
                let paths = record.files.iter().map(|file| join_path(&self.prefix, file.as_bytes()));
                installed.file_names.extend(paths.clone().map(|path| split_path(&path).1.to_vec()));
                if record.depends.iter().all(is_met) {
                    installed.owners.extend(paths.map(|path| (path, record.name.clone())));
                }
            }
            installed
        })
    }

    fn records(&self) -> Vec<PackageRecord> {
        let paths = folder::all_files(&self.files, &join_path(&self.prefix, RECORDS)).unwrap_or_default();
        let read =
            |path: &Text| serde_json::from_slice(FileView::whole(&self.files.open(path).ok()?).ok()?.bytes()).ok();
        paths.iter().filter(|path| path.ends_with(b".json")).filter_map(read).collect()
    }
}

/// `python` of `python >=3.9`.
fn package_name(spec: &str) -> &str {
    spec.split([' ', '<', '>', '=', '!', '~', '[']).next().unwrap_or(spec)
}
