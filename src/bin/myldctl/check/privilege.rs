//! Programs that the kernel starts with raised privileges, for which the loader searches less widely.

use myld::explain::{Blame, shell_word};
use myld::object::NamespaceId;
use myld::sys::file::FileSystem;
use myld::text;
use myld::text::split_path;
use rustix::fs::Mode;
use serde::Serialize;

use crate::finding::{Finding, Kind};
use crate::inspect::Inspection;
use crate::output::Name;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Privilege {
    SetUserId,
    SetGroupId,
    Capabilities,
}

impl Privilege {
    /// Who owns the file does not matter, since another user may start it.
    pub fn of(files: &FileSystem, path: &[u8]) -> Option<Privilege> {
        let file = files.open(path).ok()?;
        if file.status.permissions.contains(Mode::SUID) {
            Some(Privilege::SetUserId)
        } else if file.status.permissions.contains(Mode::SGID | Mode::XGRP) {
            Some(Privilege::SetGroupId)
        } else {
            rustix::fs::fgetxattr(&file, "security.capability", &mut [0u8; 0]).ok().map(|_| Privilege::Capabilities)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Privilege::SetUserId => "set-user-ID",
            Privilege::SetGroupId => "set-group-ID",
            Privilege::Capabilities => "file capabilities",
        }
    }

    /// Tells where a launch without privileges finds the library at fault, and gives advice that secure mode obeys.
    pub fn explain(self, fault: &mut Finding, secure: &Inspection, plain: &Inspection) {
        let library = if fault.cause.blame == Blame::Release { &fault.cause.subject } else { &fault.subject.0 };
        let [taken, usual] = [secure, plain].map(|it| it.graph().find_name(NamespaceId::BASE, split_path(library).1));
        let usual = usual.filter(|usual| taken.is_none_or(|it| it.object.source.stamp != usual.object.source.stamp));
        let usual = usual.map(|node| (plain.explainer().path(&node.object), plain.explainer().name_rule(node.rule)));
        if usual.is_none() && fault.kind != Kind::MissingLibrary {
            return;
        }
        let program = secure.file().path();
        let rules = "LD_LIBRARY_PATH does not count, nor its $ORIGIN outside the system's folders";
        fault.explanation.push(Name(text![program, " has raised privileges (", self.name(), "): ", rules]));
        if let Some((path, rule)) = &usual {
            fault.explanation.push(Name(text!["without them, it would take ", path, " (from ", rule, ")"]));
            fault.copies.insert(0, path.clone());
        }
        let folder = fault.copies.first().and_then(|path| secure.settings.files.resolve(split_path(path).0));
        let link =
            |folder| text!["link ", fault.file.0, " with -Wl,-rpath,", folder, ", and let only root write there"];
        fault.fix = Some(Name(folder.map_or(text!["install what is missing"], |folder| link(shell_word(&folder)))));
    }
}
