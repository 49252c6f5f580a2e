//! Which variables a file's constructors and destructors use. Their code is scanned for addresses, not decoded.

mod aarch64;
mod x86_64;

use std::collections::{BTreeSet, HashMap, HashSet};

use myld::arch;
use myld::bind::Definition;
use myld::elf::relocations::symbol_of;
use myld::elf::{Contents, Rela, Span, read};
use myld::object::Object;

use self::aarch64::SCAN as FIXED_WIDTH;
use self::x86_64::SCAN as VARIABLE_WIDTH;
use super::reference::relocations;

/// Without optimisation, a compiler's own constructor only calls the function that does the work.
const DEEPEST_CALL: usize = 2;
/// How much is scanned of a function whose end is unknown, and of any.
const USUAL_LENGTH: u64 = 256;
const GREATEST_LENGTH: u64 = 1 << 20;
/// What is scanned of a file in all, however many constructors it claims to have.
const MOST_CODE: usize = 16 << 20;
const PLT_ENTRY_LENGTH: u64 = 16;
/// How `.eh_frame_hdr` begins if its table has pairs of 32-bit offsets, which every link editor writes.
const SORTED_TABLE: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// An address that an instruction may name.
enum Operand {
    Call(u64),
    Data(u64),
}

/// Takes code, its address, and whether its file is linked for a fixed address.
type Scan = fn(&[u8], u64, bool) -> Vec<Operand>;

/// By `e_machine`.
const SCANS: [(u16, Scan); 2] = [FIXED_WIDTH, VARIABLE_WIDTH];

pub struct ConstructorReach {
    addresses: BTreeSet<u64>,
    /// The symbols whose GOT entries are among those.
    symbols: HashSet<u32>,
}

struct Code<'a> {
    object: &'a Object,
    function_starts: Vec<u64>,
    relocations: HashMap<u64, &'a Rela>,
}

impl ConstructorReach {
    pub fn of(object: &Object) -> ConstructorReach {
        let relocations = relocations(object).map(|relocation| (relocation.r_offset, relocation)).collect();
        let code = Code { object, function_starts: function_starts(object).unwrap_or_default(), relocations };
        let (mut functions, mut seen, mut addresses) = (code.constructors(), HashSet::new(), BTreeSet::new());
        let mut budget = MOST_CODE;
        for _ in 0..=DEEPEST_CALL {
            let bodies = functions.into_iter().filter(|&start| seen.insert(start)).map(|start| code.function_at(start));
            let affordable =
                bodies.take_while(|body| budget.checked_sub(body.size as usize).map(|it| budget = it).is_some());
            let mut called = Vec::new();
            for operand in affordable.flat_map(|body| code.operands(body)) {
                match operand {
                    Operand::Call(target) => called.extend(code.callee(target)),
                    Operand::Data(address) if object.layout().pages().contains(address) => {
                        _ = addresses.insert(address)
                    }
                    Operand::Data(_) => {}
                }
            }
            functions = called;
        }
        let symbols =
            addresses.iter().filter_map(|place| code.relocations.get(place)).map(|it| symbol_of(it)).collect();
        ConstructorReach { addresses, symbols }
    }

    pub fn has(&self, variable: &Definition) -> bool {
        let extent = Span { start: variable.symbol.st_value, size: variable.symbol.st_size };
        self.symbols.contains(&variable.index()) || self.addresses.range(extent.start..extent.end()).next().is_some()
    }
}

impl Code<'_> {
    fn constructors(&self) -> Vec<u64> {
        let dynamic = self.object.dynamic();
        let entries = |array: Span| {
            let stored = self.object.bytes(array).unwrap_or_default().as_chunks().0;
            stored.iter().zip((array.start..).step_by(8)).map(|(&word, place)| match self.relocations.get(&place) {
                Some(relocation) => self.own_target(relocation).unwrap_or_default(),
                None => u64::from_le_bytes(word),
            })
        };
        let all = [dynamic.init_array, dynamic.fini_array].into_iter().flat_map(entries);
        all.chain([dynamic.init, dynamic.fini]).filter(|&at| at != 0 && self.object.layout().is_code(at)).collect()
    }

    /// What a relocation would come to if it were bound within the file.
    fn own_target(&self, relocation: &Rela) -> Option<u64> {
        let symbol = Definition::at(self.object, symbol_of(relocation)).ok()?;
        let is_own = symbol_of(relocation) == 0 || !symbol.is_undefined();
        is_own.then(|| symbol.symbol.st_value.wrapping_add_signed(relocation.r_addend))
    }

    /// The file's own function that a call goes to, directly or through its PLT.
    fn callee(&self, target: u64) -> Option<u64> {
        let slot = |operand| match operand {
            Operand::Data(place) => self.relocations.get(&place).filter(|it| symbol_of(it) != 0),
            Operand::Call(_) => None,
        };
        if self.function_starts.binary_search(&target).is_ok() {
            return Some(target);
        }
        let stub = self.operands(Span { start: target, size: PLT_ENTRY_LENGTH });
        self.own_target(stub.into_iter().find_map(slot)?).filter(|&start| self.object.layout().is_code(start))
    }

    fn function_at(&self, start: u64) -> Span {
        let next = self.function_starts.get(self.function_starts.partition_point(|&other| other <= start));
        Span { start, size: next.map_or(USUAL_LENGTH, |next| next.wrapping_sub(start).min(GREATEST_LENGTH)) }
    }

    fn operands(&self, span: Span) -> Vec<Operand> {
        let layout = self.object.layout();
        let bytes = self.object.bytes_from(span.start).filter(|_| layout.is_code(span.start)).unwrap_or_default();
        let scan = SCANS.iter().find(|(machine, _)| *machine == arch::machine().number).map(|(_, scan)| scan);
        let code = bytes.get(..span.size as usize).unwrap_or(bytes);
        scan.map_or_else(Vec::new, |scan| scan(code, span.start, layout.has_fixed_address()))
    }
}

/// From the unwinder's table, which a stripped file has too.
fn function_starts(object: &Object) -> Option<Vec<u64>> {
    let header = object.layout().outline.eh_frame;
    let rest = object.bytes_from(header)?.strip_prefix(&SORTED_TABLE)?;
    let pairs = rest.get(8..)?.as_chunks::<8>().0.get(..read::<u32>(rest, 4)? as usize)?;
    pairs.iter().map(|pair| Some(header.wrapping_add_signed(read::<i32>(pair, 0)?.into()))).collect()
}
