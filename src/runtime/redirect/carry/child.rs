//! Which programs are started through the loader. Any doubt leaves one to the kernel, which also has the right error.

use alloc::vec::Vec;

use goblin::elf64::section_header::{SIZEOF_SHDR, SectionHeader};
use rustix::fs::{Access, FileType, Mode, access, fgetxattr};
use rustix::process::{getegid, geteuid, getgid, getuid};

use crate::elf::layout::{self, Layout};
use crate::runtime::cli::command::{LONGEST_LINE, MOST_SCRIPTS, script_line, split_script_line};
use crate::search::Candidate;
use crate::sys::Errno;
use crate::sys::file::{File, FileSystem, path_of};
use crate::text::{Text, split_path, until_nul};
use crate::trace::{self, Event};
use crate::{arch, limits};

const FILES: &FileSystem = &FileSystem::OWN;
/// Go's linker puts its note within this much of a file's start.
const FIRST_BYTES: u64 = 4096;
/// The type and the owner of the note that has Go's build id.
const GO_NOTE: &[u8] = b"\x04\0\0\0Go\0\0";
const GO_SECTIONS: [&[u8]; 3] = [b".go.buildinfo", b".gopclntab", b".note.go.buildid"];
const LONGEST_SECTION_NAMES: u64 = 64 << 10;

pub struct ChildProgram {
    pub(super) program: File,
    /// What the `#!` lines put in place of `argv[0]`. Empty unless the file is a script.
    pub(super) script_words: Vec<Text>,
    pub lacks_interpreter: bool,
}

impl ChildProgram {
    /// What executing `path` comes to, if the loader can start that as the kernel would.
    pub fn at(path: &[u8]) -> Option<ChildProgram> {
        let (mut path, mut script_words) = (path.to_vec(), Vec::new());
        for _ in 0..MOST_SCRIPTS {
            access(&path[..], Access::EXEC_OK).ok()?;
            FILES.status(&path).ok().filter(|status| status.kind == FileType::RegularFile)?;
            if script_words.is_empty() {
                trace::emit(Event::Executing(&path));
            }
            let file = FILES.open(&path).ok()?;
            let start = read(&file, 0, FIRST_BYTES)?;
            if !start.starts_with(b"#!") {
                return ChildProgram::of_program(Candidate::given(&path, Ok(file)).ok()?, &start, script_words);
            }
            // The kernel has rules of its own for a line that it cuts short.
            start.split(|&byte| byte == b'\n').next().filter(|line| line.len() < LONGEST_LINE - 1)?;
            let line = script_line(FILES, &path)?;
            let (interpreter, argument) = split_script_line(&line);
            let words = [interpreter, argument, &path].into_iter().filter(|word| !word.is_empty());
            script_words.splice(..script_words.len().min(1), words.map(<[u8]>::to_vec));
            path = interpreter.to_vec();
        }
        None
    }

    fn of_program(
        Candidate { file, layout, .. }: Candidate,
        start: &[u8],
        script_words: Vec<Text>,
    ) -> Option<ChildProgram> {
        let interpreter = interpreter(&file, &layout)?;
        let is_musl = split_path(&interpreter).1.starts_with(b"ld-musl-");
        let lacks_interpreter = matches!(FILES.status(&interpreter), Err(Errno::NOENT | Errno::NOTDIR));
        let suits = if lacks_interpreter { !is_musl } else { interpreter == arch::LOADER_PATH && !is_go(&file, start) };
        (suits && has_path(&file) && !is_privileged(&file)).then_some(ChildProgram {
            program: file,
            script_words,
            lacks_interpreter,
        })
    }
}

/// Up to `size` bytes.
fn read(file: &File, offset: u64, size: u64) -> Option<Text> {
    let mut bytes = alloc::vec![0; size.min(file.status.stamp.size.checked_sub(offset)?) as usize];
    let length = file.read_at(&mut bytes, offset).ok()?;
    bytes.truncate(length);
    Some(bytes)
}

/// `None` for a static program.
fn interpreter(file: &File, layout: &Layout) -> Option<Text> {
    let name = Some(layout.outline.interpreter).filter(|name| (2..=limits::PATH as u64).contains(&name.size))?;
    let segment = layout.segment_at(name.start)?;
    let bytes = read(file, segment.offset.checked_add(name.start - segment.memory.start)?, name.size)?;
    Some(until_nul(&bytes).to_vec())
}

/// The path has to stand for /proc/self/exe. A memfd has none.
fn has_path(file: &File) -> bool {
    path_of(file).is_some_and(|path| FILES.status(&path).is_ok_and(|it| it.stamp.is_same_file(&file.status.stamp)))
}

/// Whether the program would run in secure mode.
fn is_privileged(file: &File) -> bool {
    file.status.permissions.intersects(Mode::SUID | Mode::SGID)
        || fgetxattr(file, c"security.capability", &mut [0u8; 0]).is_ok()
        || (getuid(), getgid()) != (geteuid(), getegid())
}

/// Go makes its own system calls, so it would find the loader at /proc/self/exe.
fn is_go(file: &File, start: &[u8]) -> bool {
    let has_section = |names: Text| names.split(|&byte| byte == 0).any(|name| GO_SECTIONS.contains(&name));
    start.windows(GO_NOTE.len()).any(|bytes| bytes == GO_NOTE) || section_names(file, start).is_some_and(has_section)
}

fn section_names(file: &File, start: &[u8]) -> Option<Text> {
    let header = layout::header(start).ok().filter(|header| header.e_shstrndx != 0)?;
    let (size, mut names) = (SIZEOF_SHDR as u64, SectionHeader::default());
    let bytes = read(file, header.e_shoff.checked_add(u64::from(header.e_shstrndx) * size)?, size)?;
    plain::copy_from_bytes(&mut names, &bytes).ok()?;
    read(file, names.sh_offset, names.sh_size.min(LONGEST_SECTION_NAMES))
}
