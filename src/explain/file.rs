//! What lies at a path where a library or program was expected.

use goblin::elf64::header::*;
use rustix::fs::{FileType, OFlags};

use super::notes::shell_word;
use crate::elf::Malformed;
use crate::error::Cause;
use crate::search::read_layout;
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, Stamp};
use crate::text::{Piece, Text, items};
use crate::{arch, text};

pub const REINSTALL: &str = "the file is damaged: install or build it again";

pub enum Verdict {
    Absent,
    /// We cannot tell whether there is a file.
    Unreachable(Errno),
    /// `why` completes "it is ...".
    Unusable {
        why: Text,
        advice: Text,
        /// A build for another system has many such files, which have one cause.
        is_foreign: bool,
    },
    /// As far as its headers tell.
    Usable(Stamp),
}

fn unusable(why: Text, advice: impl Piece) -> Verdict {
    Verdict::Unusable { why, advice: text![advice], is_foreign: false }
}

#[cold]
pub fn examine(files: &FileSystem, path: &[u8]) -> Verdict {
    match files.open_with(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC) {
        Ok(_) => {}
        Err(Errno::NOENT | Errno::NOTDIR) => return Verdict::Absent,
        Err(errno) => return Verdict::Unreachable(errno),
    }
    let status = match files.status(path) {
        Ok(status) => status,
        Err(errno) => {
            let target = files.link_target(path).unwrap_or_default();
            let why = text!["a symbolic link to ", target, ", which cannot be followed: ", errno];
            return unusable(why, "restore the link's target, or point the link at the library");
        }
    };
    match status.kind {
        FileType::RegularFile => {}
        FileType::Directory => return unusable(text!["a folder"], "a file is needed there: look for it in the folder"),
        _ => return unusable(text!["a device, pipe or socket"], "put a regular file there"),
    }
    match files.open(path) {
        Ok(file) => examine_contents(&file),
        Err(Errno::ACCESS) => {
            let (mode, owner) = (status.permissions.bits(), status.owner);
            let why = text![format_args!("not readable by you (mode {mode:04o}, owner {owner})")];
            unusable(why, text!["have its owner run `chmod a+r ", shell_word(path), "`"])
        }
        Err(errno) => Verdict::Unreachable(errno),
    }
}

fn examine_contents(file: &File) -> Verdict {
    let Err(cause) = read_layout(file) else { return Verdict::Usable(file.status.stamp) };
    let mut start = alloc::vec![0; 4096];
    let length = file.read_at(&mut start, 0).unwrap_or(0);
    start.truncate(length);
    match cause {
        _ if !start.starts_with(ELFMAG) => recognise(&start),
        _ if is_foreign(&start) => {
            let why = text!["built for another architecture: ", architecture(&start), ", not ", arch::machine().name];
            Verdict::Unusable { why, advice: text!["install the build for ", arch::machine().name], is_foreign: true }
        }
        Cause::Malformed(Malformed::Type(ET_REL)) => {
            unusable(text!["an object file that has not been linked"], "link it; for a library, with `cc -shared`")
        }
        Cause::Malformed(Malformed::Type(ET_CORE)) => unusable(text!["a core dump"], "open it in a debugger"),
        Cause::Malformed(Malformed::Truncated { .. } | Malformed::TruncatedHeaders | Malformed::TooShort) => {
            unusable(text!["cut short, as by a full disk or a broken download"], REINSTALL)
        }
        Cause::Malformed(Malformed::OsAbi) => Verdict::Unusable {
            why: text!["built for another system"],
            advice: text!["install the build for Linux"],
            is_foreign: true,
        },
        Cause::Malformed(Malformed::TooLarge(_)) => {
            unusable(text!["too large for myld, or damaged: ", cause], "split it, or if it is damaged install it again")
        }
        cause => unusable(text!["not a valid ELF file: ", cause], REINSTALL),
    }
}

/// Whether an ELF header says that it is 32-bit, and its `e_machine`, which has the same place in both classes.
fn class_and_machine(header: &[u8]) -> Option<(bool, u16)> {
    let bytes = *header.get(18..)?.first_chunk()?;
    let machine = if header[EI_DATA] == ELFDATA2MSB { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) };
    Some((header[EI_CLASS] == ELFCLASS32, machine))
}

fn is_foreign(header: &[u8]) -> bool {
    class_and_machine(header).is_some_and(|found| found != (false, arch::machine().number))
}

fn architecture(header: &[u8]) -> Text {
    let (is_32_bit, machine) = class_and_machine(header).unwrap_or_default();
    let name = match machine {
        EM_386 => text!["x86"],
        EM_X86_64 => text!["x86-64"],
        EM_ARM => text!["Arm"],
        EM_AARCH64 => text!["AArch64"],
        EM_RISCV => text!["RISC-V"],
        EM_PPC | EM_PPC64 => text!["PowerPC"],
        EM_S390 => text!["IBM Z"],
        EM_MIPS => text!["MIPS"],
        EM_LOONGARCH => text!["LoongArch"],
        other => text!["ELF machine ", u64::from(other)],
    };
    text![is_32_bit.then_some("32-bit "), name]
}

/// Tells by its first bytes what a file is that is not ELF.
fn recognise(start: &[u8]) -> Verdict {
    let (why, advice) = match start {
        [] => ("an empty file", REINSTALL),
        [b'#', b'!', rest @ ..] => {
            let interpreter = items(rest, b"\r\n").next().unwrap_or_default().trim_ascii();
            let advice = text!["name its interpreter in its place: ", interpreter];
            return unusable(text!["a script for ", interpreter], advice);
        }
        _ if start.starts_with(b"version https://git-lfs") => ("a Git LFS pointer", "fetch the file: `git lfs pull`"),
        _ if start.starts_with(b"!<arch>\n") || start.starts_with(b"!<thin>\n") => {
            ("a static archive", "link it into the program, or build the library with `cc -shared`")
        }
        [b'M', b'Z', ..] => ("a Windows (PE) file", "install the build for Linux"),
        [0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, ..] => {
            ("a macOS (Mach-O) file", "install the build for Linux")
        }
        [0x1f, 0x8b, ..] | [0xfd, b'7', b'z', ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
            ("a compressed archive", "unpack it")
        }
        _ if start.contains(&0) => ("not an ELF file", REINSTALL),
        _ => return recognise_text(start),
    };
    unusable(text![why], advice)
}

fn recognise_text(text: &[u8]) -> Verdict {
    let mut words = items(text, b" \t\r\n(),");
    let is_script = text.contains(&b'(') && words.any(|word| word == b"INPUT" || word == b"GROUP");
    if is_script {
        let library = words.find(|&word| word != b"AS_NEEDED").unwrap_or(b"the library");
        let advice = text!["load ", library, ", which the script names"];
        return unusable(text!["a linker script, which only the link editor reads"], advice);
    }
    if items(text, b" \t\r\n").count() == 1 && items(text, b".").skip(1).any(|part| part == b"so") {
        let why = text!["a text file that holds the name ", text.trim_ascii(), ", as a flattened symbolic link does"];
        return unusable(why, "make it a link again; Git needs core.symlinks=true");
    }
    unusable(text!["a text file"], "put the real file there; a download may have saved an error page")
}
