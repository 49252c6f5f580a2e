use super::*;
use crate::elf::layout::{Header, Layout};
use crate::elf::{ProgramHeader, Unaligned, records};
use crate::sys::Errno;
use crate::sys::file::FileSystem;

/// This test's own file, not relocated: its constructors would jump to nowhere.
fn own_file() -> Mapped {
    let (file, mut start) = (FileSystem::OWN.open(b"/proc/self/exe").unwrap(), [0; 4096]);
    file.read_at(&mut start, 0).unwrap();
    let mut header = Header::default();
    plain::copy_from_bytes(&mut header, &start).unwrap();
    let table: &[Unaligned<ProgramHeader>] = records(&start[header.e_phoff as usize..]);
    let headers: Vec<_> = table[..header.e_phnum.into()].iter().map(Unaligned::get).collect();
    let layout = Layout::parse(&header, &headers, file.status.stamp.size).unwrap();
    Mapped::parse(map(&file, layout, Purpose::Run, &mut Placer::default()).unwrap()).unwrap()
}

#[test]
fn relro_is_never_protected_under_a_writer() {
    let object = own_file();
    let relro = object.layout().relro_pages();
    let (mut inside, mut outside) = (object.writer(), object.writer());
    inside.write(relro.end() - 8, 1).unwrap();
    outside.write(relro.end(), 1).unwrap();
    assert_eq!(object.protect_relro(), Err(Errno::BUSY));
    drop(inside);
    assert_eq!(object.protect_relro(), Ok(()));
    assert!(outside.write(relro.end() - 8, 2).is_err());
    assert_eq!(object.read::<u64>(relro.end() - 8), Some(1));
}

#[test]
fn no_code_runs_before_an_object_is_linked() {
    let object = own_file();
    assert!(!object.dynamic().fini_array.is_empty());
    object.run_finalizers();
    // SAFETY: the object is not linked, so nothing is called.
    assert_eq!(unsafe { object.resolve_indirect(object.layout().outline.entry) }, None);
}
