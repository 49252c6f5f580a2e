//! Where an installer puts the files of a wheel.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::manylinux::Manylinux;
use crate::commands;

pub struct Wheel {
    /// Below the prefix, as are all paths here.
    site_packages: PathBuf,
    /// `NAME-VERSION.data`.
    data_folder: String,
    pub manylinux: Option<Manylinux>,
}

impl Wheel {
    /// A wheel is called `NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl`. `host` is the Python that is to import it.
    pub fn named(file: &Path, host: Option<&Path>) -> Option<Wheel> {
        let name = file.file_name()?.to_string_lossy();
        let parts: Vec<&str> = name.strip_suffix(".whl")?.split('-').collect();
        let (abi, platform) = if let [_, _, .., _, abi, platform] = parts[..] { (abi, platform) } else { ("", "") };
        let python = python_of_abi(abi).or_else(|| versioned_python(host)).unwrap_or_else(|| "python3".to_owned());
        Some(Wheel {
            site_packages: ["lib", &python, "site-packages"].iter().collect(),
            data_folder: parts[..parts.len().min(2)].join("-") + ".data",
            manylinux: Manylinux::oldest_in(platform),
        })
    }

    pub fn installed(&self, path: &Path) -> PathBuf {
        let mut parts = path.iter();
        let is_data = parts.next().is_some_and(|first| first.as_bytes().ends_with(b".data"));
        match parts.next().filter(|_| is_data).and_then(OsStr::to_str) {
            Some("platlib" | "purelib") => self.site_packages.join(parts),
            Some("scripts") => Path::new("bin").join(parts),
            Some("headers") => Path::new("include").join(parts),
            Some("data") => parts.as_path().to_owned(),
            _ => self.site_packages.join(path),
        }
    }

    /// Each folder of the installation with what the wheel calls it, innermost first.
    pub fn folders(&self) -> [(&Path, String); 3] {
        let in_data = |scheme| format!("{}/{scheme}", self.data_folder);
        [(&self.site_packages, String::new()), (Path::new("bin"), in_data("scripts")), (Path::new(""), in_data("data"))]
    }
}

/// `python3.13t` for `cp313t`.
fn python_of_abi(abi: &str) -> Option<String> {
    abi.strip_prefix("cp3").map(|minor| format!("python3.{}", minor.trim_end_matches(['d', 'm', 'u'])))
}

/// For a wheel that suits many versions.
fn versioned_python(host: Option<&Path>) -> Option<String> {
    let path = host.map(Path::to_owned).or_else(|| commands::find(Path::new("python3")).ok())?.canonicalize().ok()?;
    path.file_name()?.to_str().filter(|name| name.starts_with("python3.")).map(str::to_owned)
}
