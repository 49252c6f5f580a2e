//! The diversion that keeps an upgrade of libc from writing over the link.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::state::{self, diverted};
use crate::output::Name;

/// It is read directly, as dpkg's own programs may be unable to start. Each diversion has three lines.
const DIVERSIONS: &str = "/var/lib/dpkg/diversions";
const LOCAL: &str = ":";

struct Diversion {
    from: PathBuf,
    to: PathBuf,
    holder: String,
}

fn diversions() -> Vec<Diversion> {
    let text = std::fs::read(DIVERSIONS).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let lines: Vec<&str> = text.lines().collect();
    let records = lines.as_chunks().0.iter();
    records.map(|&[from, to, holder]| Diversion { from: from.into(), to: to.into(), holder: holder.into() }).collect()
}

/// dpkg knows the link by one of these, depending on whether the package has moved it to /usr.
fn spellings() -> [PathBuf; 2] {
    [Path::new("/usr").join(state::link().strip_prefix("/").unwrap_or(state::link())), state::link().into()]
}

pub fn ours() -> Vec<PathBuf> {
    let is_ours = |it: &Diversion| it.holder == LOCAL && it.to == diverted(&it.from) && spellings().contains(&it.from);
    diversions().into_iter().filter(is_ours).map(|diversion| diversion.from).collect()
}

/// The path that is yet to be diverted, if a package owns the link.
pub fn to_divert() -> Result<Option<PathBuf>> {
    if !Path::new("/var/lib/dpkg/status").exists() || !ours().is_empty() {
        return Ok(None);
    }
    for path in spellings() {
        let output = tool("dpkg-query").arg("--search").arg(&path).output().context("cannot run dpkg-query")?;
        ensure!(matches!(output.status.code(), Some(0 | 1)), "dpkg-query failed: {}", Name(output.stderr));
        if String::from_utf8_lossy(&output.stdout).lines().any(|line| !line.contains("diversion ")) {
            let taken = diversions().into_iter().find(|diversion| diversion.from == path);
            let to = taken.map(|diversion| Name::of_path(diversion.to));
            ensure!(to.is_none(), "dpkg diverts {} already, to {}", Name::of_path(&path), to.unwrap_or_default());
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// `action` is `--add` or `--remove`. Renaming the link would leave no loader to start the next program.
pub fn divert(action: &str, path: &Path) -> Result<()> {
    let output = tool("dpkg-divert").args(["--local", "--no-rename", action]).arg(path).output()?;
    ensure!(
        output.status.success(),
        "dpkg-divert failed ({}): {}",
        output.status,
        Name::of(output.stderr.trim_ascii())
    );
    Ok(())
}

fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("MYLD_CACHE", "off");
    command
}
