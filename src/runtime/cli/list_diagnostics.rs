//! `--list-diagnostics`: `name=value` lines, in glibc's grammar and with its names for what both loaders know.

use alloc::vec::Vec;
use core::ffi::CStr;

use super::help;
use crate::arch;
use crate::glibc::profile::Profile;
use crate::glibc::{library, secure};
use crate::plan::split_variable;
use crate::release::Release;
use crate::runtime::audit;
use crate::runtime::state::process::Process;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::{Piece, Text, items};

pub fn list(process: &Process, stack: &InitialStack) -> Text {
    let identified = process.profiles.of_system(&process.settings);
    let profile = identified.unwrap_or(library::default_profile());
    let (mut lines, features) = (Lines::default(), process.features(profile, &process.tunables(profile)));
    lines.search(process, features.hwcap());
    lines.string("myld.version", help::VERSION.as_bytes());
    lines.string("myld.profile", profile.name().as_bytes());
    if let Some(Profile { version, .. }) = identified {
        lines.string("version.version", &text![format_args!("{version}")]);
    }
    lines.environment(stack);
    lines.auxiliary_vector(stack);
    lines.kernel();
    for (name, value) in features.listing(profile) {
        lines.number(format_args!("{}.cpu_features.{name}", arch::DIAGNOSTICS_PREFIX), value);
    }
    lines.0
}

/// Whether a variable of this name steers the loader or libc.
fn concerns_libc(name: &[u8]) -> bool {
    [&b"LD_"[..], b"LC_", b"MALLOC_"].iter().any(|prefix| name.starts_with(prefix))
        || secure::removes(name, Release::NEWEST)
        || matches!(name, b"LANG" | b"PATH" | b"POSIXLY_CORRECT" | b"TZ")
}

#[derive(Default)]
struct Lines(Text);

impl Lines {
    fn number(&mut self, name: impl Piece, value: u64) {
        self.0.extend(text![name, format_args!("={value:#x}\n")]);
    }

    fn string(&mut self, name: impl Piece, value: &[u8]) {
        let escape = |&byte: &u8| match byte {
            b'"' | b'\\' => [b'\\', byte].to_vec(),
            b' '..=b'~' => [byte].to_vec(),
            _ => text![format_args!("\\{byte:03o}")],
        };
        self.0.extend(text![name, "=\"", value.iter().flat_map(escape).collect::<Text>(), "\"\n"]);
    }

    fn search(&mut self, process: &Process, hwcap: u64) {
        let settings = &process.settings;
        let levels = arch::HWCAPS_FOLDERS.iter().rev().copied().collect::<Vec<_>>();
        let active = levels.iter().enumerate().filter(|(_, name)| settings.hwcaps.names().any(|it| it == **name));
        self.string("dl_dst_lib", settings.lib());
        self.number("dl_hwcap", hwcap);
        self.number("dl_hwcap2", process.auxiliary.hwcap2);
        self.string("dl_hwcaps_subdirs", &levels.join(&b':'));
        self.number("dl_hwcaps_subdirs_active", active.map(|(index, _)| 1 << index).sum());
        self.number("dl_pagesize", arch::page_size());
        self.string("dl_platform", settings.hwcaps.platform.unwrap_or_default());
        self.string(
            "dl_profile_output",
            process.plan.diagnostics.counts_folder.as_deref().unwrap_or(audit::PROFILE_FOLDER),
        );
        self.string("dso.ld", arch::LOADER_SONAME);
        self.string("dso.libc", library::SONAME);
        self.string("path.rtld", arch::LOADER_PATH);
        for (index, folder) in items(settings.system_folders(), b":").enumerate() {
            self.string(format_args!("path.system_dirs[{index:#x}]"), &text![folder, "/"]);
        }
    }

    /// People paste this into bug reports, so a value that is not the loader's or libc's business is left out.
    fn environment(&mut self, stack: &InitialStack) {
        for (index, variable) in stack.environment().enumerate() {
            match split_variable(variable).0 {
                name if concerns_libc(name) => self.string(format_args!("env[{index:#x}]"), variable),
                name => self.string(format_args!("env_filtered[{index:#x}]"), name),
            }
        }
    }

    fn auxiliary_vector(&mut self, stack: &InitialStack) {
        for (index, (kind, value)) in stack.auxiliary_entries().enumerate() {
            self.number(format_args!("auxv[{index:#x}].a_type"), kind);
            let name = format_args!("auxv[{index:#x}].a_val");
            match stack.auxiliary_string(kind) {
                Some(string) => self.string(name, string.to_bytes()),
                None => self.number(name, value),
            }
        }
    }

    fn kernel(&mut self) {
        let names = rustix::system::uname();
        let mut field = |name: &str, value: &CStr| self.string(text!["uname.", name], value.to_bytes());
        field("sysname", names.sysname());
        field("nodename", names.nodename());
        field("release", names.release());
        field("version", names.version());
        field("machine", names.machine());
        field("domainname", names.domainname());
    }
}
