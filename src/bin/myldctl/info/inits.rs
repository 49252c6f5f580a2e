//! A file's constructors and destructors.

use std::collections::HashMap;
use std::io::{self, Write};

use goblin::elf64::section_header::{SHT_SYMTAB, SectionHeader};
use goblin::elf64::sym::{STT_FUNC, st_type};
use myld::elf::{Contents, Span, Symbol, layout, read, records};
use myld::object::Object;
use myld::sys::file::FileSystem;
use myld::sys::view::FileView;
use myld::text::until_nul;
use serde::Serialize;

use super::Row;
use super::fixups::Fixup;
use super::symbols::{Spelling, library_name};
use crate::output::Name;

#[derive(Serialize)]
pub struct Init {
    /// The dynamic entry that lists it.
    list: &'static str,
    /// In `library`, or else in the file itself.
    address: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    library: Option<Name>,
    symbol: Option<Name>,
}

/// In the order in which they run.
pub fn list(object: &Object, fixups: &[Fixup], files: &FileSystem, spelling: Spelling) -> Vec<Init> {
    let (dynamic, file) = (object.dynamic(), whole_file(object, files));
    let names = function_names(object, file.as_ref().map_or(&[], FileView::bytes));
    let own =
        |list, address| Init { list, address, library: None, symbol: names.get(&address).map(|it| spelling.of(it)) };
    let single = |list, address| (address != 0).then(|| own(list, address));
    let array = |list, span: Span| -> Vec<Init> {
        let written: HashMap<_, _> =
            fixups.iter().filter(|it| span.contains(it.place)).map(|it| (it.place, it)).collect();
        let entry = |place| match written.get(&place) {
            Some(Fixup { symbol: Some(named), library, target, .. }) => Some(Init {
                list,
                address: (*target)?,
                library: library.clone().filter(|library| *library != library_name(object)),
                symbol: Some(named.symbol.clone()),
            }),
            Some(fixup) => single(list, fixup.target?),
            None => single(list, read(object.bytes_from(place)?, 0)?),
        };
        (span.start..span.end()).step_by(8).filter_map(entry).collect()
    };
    let mut inits = array("preinit_array", dynamic.preinit_array);
    inits.extend(single("init", dynamic.init));
    inits.extend(array("init_array", dynamic.init_array));
    inits.extend(array("fini_array", dynamic.fini_array).into_iter().rev());
    inits.extend(single("fini", dynamic.fini));
    inits
}

/// The file may have come from the target's root or from ours.
fn whole_file(object: &Object, files: &FileSystem) -> Option<FileView> {
    let mut opened = [files, &FileSystem::OWN].into_iter().filter_map(|files| files.open(object.path()).ok());
    FileView::whole(&opened.find(|file| Some(file.status.stamp) == object.source.stamp)?).ok()
}

/// Constructors are seldom exported, so this reads `.symtab` too, where the file has one.
fn function_names<'a>(object: &'a Object, file: &'a [u8]) -> HashMap<u64, &'a [u8]> {
    let exported = object.tables().hashed_symbols().map(|(_, symbol)| (symbol, object.tables().strings));
    let full = full_symbol_table(file).into_iter().flat_map(|(all, strings)| all.iter().map(move |it| (it, strings)));
    let functions = exported.chain(full).filter(|(symbol, _)| st_type(symbol.st_info) == STT_FUNC);
    functions.filter_map(|(it, strings)| Some((it.st_value, until_nul(strings.get(it.st_name as usize..)?)))).collect()
}

fn full_symbol_table(file: &[u8]) -> Option<(&[Symbol], &[u8])> {
    let header = layout::header(file).ok()?;
    let mut sections = vec![SectionHeader::default(); header.e_shnum.into()];
    plain::copy_from_bytes(sections.as_mut_slice(), file.get(header.e_shoff as usize..)?).ok()?;
    let contents = |section: &SectionHeader| file.get(section.sh_offset as usize..)?.get(..section.sh_size as usize);
    let symbols = sections.iter().find(|section| section.sh_type == SHT_SYMTAB)?;
    Some((records(contents(symbols)?), contents(sections.get(symbols.sh_link as usize)?)?))
}

impl Row for Init {
    const HEADING: &str = "list           address     symbol";

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(out, "{:15}{:#010x}", self.list, self.address)?;
        self.symbol.iter().try_for_each(|symbol| write!(out, "  {symbol}"))?;
        self.library.iter().try_for_each(|library| write!(out, " in {library}"))?;
        writeln!(out)
    }
}
