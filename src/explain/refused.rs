//! A file that was found and cannot be used.

use super::{Blame, Explainer, Notes, Verdict, examine, is_mounted_noexec};
use crate::elf::{Malformed, Part};
use crate::error::{Cause, Error};
use crate::memory::MapError;
use crate::sys::Errno;
use crate::sys::file::FileSystem;
use crate::text::{Text, split_path};
use crate::{limits, text};

impl Explainer<'_> {
    pub(super) fn explain_file(&self, error: &Error, notes: &mut Notes) {
        let files = &self.settings.files;
        let (fact, advice) = match error.cause {
            Cause::Map(MapError::Segment(Errno::PERM)) if is_mounted_noexec(files, &error.file) => (
                text!["its file system is mounted noexec"],
                text!["move it off ", split_path(&error.file).0, ", or remount that with `mount -o remount,exec`"],
            ),
            Cause::Map(MapError::Segment(Errno::NOMEM) | MapError::Zeros(Errno::NOMEM)) => (
                text!["the process has no room for another mapping"],
                text!["raise `ulimit -v`, `ulimit -d` or the sysctl vm.max_map_count"],
            ),
            Cause::Map(MapError::Segment(Errno::ACCESS)) | Cause::ExecutableStack(Errno::ACCESS | Errno::PERM) => {
                (text!["a security policy forbids it"], text!["look for a denial in the log of SELinux or AppArmor"])
            }
            Cause::ExecutableStack(Errno::INVAL) => (
                text![
                    "it asks for executable stacks, which glibc.rtld.execstack=0 forbids, and dlopen from glibc 2.41"
                ],
                text!["link it with -z noexecstack, or if it needs them set GLIBC_TUNABLES=glibc.rtld.execstack=2"],
            ),
            Cause::Executable { .. } => {
                (text!["it is a program, not a library"], text!["link it with -shared, and without -pie"])
            }
            Cause::Malformed(Malformed::Bad(Part::EntryPoint)) => (
                text!["it has no entry point in its code, as is usual for a library"],
                text!["run a program that uses it, or link it again if it is one"],
            ),
            Cause::NameTooLong => {
                (text!["the name is beyond the limit of ", limits::PATH - 1, " bytes"], text!["use a shorter path"])
            }
            Cause::NoDlopen => (text!["it was linked with -z nodlopen"], text!["link to it, or put it in LD_PRELOAD"]),
            Cause::IsaLevel => (
                text!["it needs a later level of the instruction set than this processor has"],
                text!["use a build for an older processor"],
            ),
            Cause::ProtectedSymbol { ref name } => (
                text!["it needs `", name, "' to have one address, and the program gives it another"],
                text!["compile the program with -fPIC, or with gcc's -mno-direct-extern-access"],
            ),
            Cause::StaticTlsFull => (
                text!["it has initial-exec thread-local variables, and the room that is kept for those is used up"],
                text!["put it in LD_PRELOAD, or raise glibc.rtld.optional_static_tls in GLIBC_TUNABLES"],
            ),
            _ => return explain_verdict(&self.tidy(&error.file), examine(files, &error.file), notes),
        };
        tell(&self.tidy(&error.file), fact, advice, notes);
    }
}

/// For a file that is in no graph.
pub fn explain_alone(error: &Error, files: &FileSystem) -> Notes {
    let mut notes = Notes::default();
    explain_verdict(&error.file, examine(files, &error.file), &mut notes);
    notes
}

fn explain_verdict(path: &[u8], verdict: Verdict, notes: &mut Notes) {
    let Verdict::Unusable { why, advice, is_foreign } = verdict else { return };
    let fact = text!["it is ", why];
    if is_foreign {
        notes.blame(Blame::Architecture, &fact);
    }
    tell(path, fact, advice, notes);
}

fn tell(path: &[u8], fact: Text, advice: Text, notes: &mut Notes) {
    notes.blame(Blame::Unusable, path);
    notes.tell(fact);
    notes.advise(advice);
}
