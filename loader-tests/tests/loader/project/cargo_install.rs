//! `cargo install` gives a loader that works outside the checkout. These build it from scratch, so they run only on
//! request: `cargo test -- --ignored install::`.

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use loader_tests::{Lab, host};

/// Cargo needs the user's environment and more time than a fixture gets.
fn cargo(folder: &Path, arguments: &[&str]) {
    // Shared, so that dependencies are compiled once.
    let target = host::checkout().join("target/install");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments).arg("--quiet").arg("--target-dir").arg(target).current_dir(folder);
    assert!(cargo.status().unwrap().success());
}

fn assert_installs(lab: &Lab, source: &[&str]) {
    static BUILDING: Mutex<()> = Mutex::new(());
    let _alone = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
    // A packaged crate's files all have one fixed time, so Cargo would take an earlier run's build for current.
    cargo(host::checkout(), &["clean", "--package", "myld"]);
    // What is in question is the files that the build finds, so it need not wait for the optimizer.
    let install = ["install", "--debug", "--locked", "--force", "--bin", "myld", "--root", "prefix"];
    cargo(&lab.dir(), &[&install[..], source].concat());
    assert_eq!(lab.tool("prefix/bin/myld /bin/echo installed").said(), "installed");
    lab.tool("prefix/bin/myld /bin/cat /proc/self/maps").shows("prefix/bin/myld").lacks("ld-linux");
}

#[test]
#[ignore = "builds the loader from scratch"]
fn from_a_git_url() {
    assert_installs(&Lab::public(), &["--git", &format!("file://{}", host::checkout().display()), "myld"]);
}

#[test]
#[ignore = "builds the loader from scratch"]
fn from_the_packaged_crate() {
    let lab = Lab::public();
    cargo(host::checkout(), &["package", "--allow-dirty", "--no-verify"]);
    let packages = host::checkout().join("target/install/package");
    let unpack = r#"mkdir crate && tar -xf "$(ls -t "$0"/myld-*.crate | head -n 1)" -C crate --strip-components=1"#;
    lab.tool(format!("sh -c '{unpack}' '{}'", packages.display()));
    assert_installs(&lab, &["--path", "crate"]);
}
