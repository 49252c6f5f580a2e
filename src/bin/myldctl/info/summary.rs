//! What `info` prints when no list is asked for.

use std::collections::HashSet;
use std::io::{self, Write};

use myld::elf::dynamic::DT_NEEDED;
use myld::object::Object;
use serde::Serialize;

use super::fixups::Fixup;
use crate::output::{FAINT, Name, count, paint};

#[derive(Serialize)]
pub struct Summary {
    soname: Option<Name>,
    interpreter: Option<Name>,
    needs: Vec<Name>,
    binds_now: bool,
    segments: usize,
    imports: usize,
    exports: usize,
    inits: usize,
    rebases: usize,
    other_fixups: usize,
    /// The pages that fixups make private to each process.
    fixed_up_pages: usize,
}

impl Summary {
    pub fn new(object: &Object, fixups: &[Fixup], [imports, exports, inits]: [usize; 3]) -> Summary {
        let rebases = fixups.iter().filter(|fixup| fixup.kind == "rebase").count();
        let pages: HashSet<u64> = fixups.iter().map(|fixup| fixup.place / myld::arch::page_size()).collect();
        Summary {
            soname: object.soname().map(Name::of),
            interpreter: object.interpreter().map(Name::of),
            needs: object.strings(&[DT_NEEDED]).into_iter().flatten().map(|(_, name)| Name::of(name)).collect(),
            binds_now: object.dynamic().binds_now(),
            segments: object.layout().segments.len(),
            imports,
            exports,
            inits,
            rebases,
            other_fixups: fixups.len() - rebases,
            fixed_up_pages: pages.len(),
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (rebases, others) = (count(self.rebases, "rebase"), count(self.other_fixups, "other"));
        let needs: Vec<String> = self.needs.iter().map(Name::to_string).collect();
        let lines = [
            ("soname", self.soname.as_ref().map(Name::to_string)),
            ("interpreter", self.interpreter.as_ref().map(Name::to_string)),
            ("needs", (!needs.is_empty()).then(|| needs.join(", "))),
            ("calls bind", Some(if self.binds_now { "at load" } else { "at first use" }.to_owned())),
            ("--segments", Some(self.segments.to_string())),
            ("--imports", Some(self.imports.to_string())),
            ("--exports", Some(self.exports.to_string())),
            ("--inits", Some(self.inits.to_string())),
            ("--fixups", Some(format!("{rebases} and {others}, on {}", count(self.fixed_up_pages, "page")))),
        ];
        let mut present = lines.into_iter().filter_map(|(label, value)| Some((label, value?)));
        present.try_for_each(|(label, value)| writeln!(out, "  {:13}{value}", paint(FAINT, label)))
    }
}
