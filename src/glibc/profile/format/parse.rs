//! Turns a profile's text into a `Profile`, checking every offset against its struct.

use super::build_id::BuildId;
use super::layout::*;
use super::members::{CpuSection, LIST, Shape, WORD, words};
use super::text::{Assignments, ParseResult, Problem};
use super::tunable_table::TunableTable;
use super::version::LibcVersion;

const MAX_THREAD_SIZE: usize = 16384;
const NAMESPACES: usize = 16;
/// The members of `link_map` that <link.h> declares.
const PUBLIC_LINK_MAP: usize = 40;
/// `tcbhead_t`, as far as the psABI and compilers use it.
const THREAD_HEADER: usize = 128;

/// Every field of a parsed profile is aligned and lies inside its struct.
#[derive(Debug)]
pub struct ProfileFor<Cpu> {
    pub source: Provenance,
    pub version: LibcVersion,
    /// Of the libc that the profile was made from.
    pub build_id: Option<BuildId>,
    /// Whether it fits no other build than that.
    pub is_tied: bool,
    /// What the build's own loader stores in `__rseq_size` once the area is registered. Where `thread.rseq_area` is
    /// `None`, it raises this to the kernel's AT_RSEQ_FEATURE_SIZE.
    pub rseq_size: u32,
    pub global: GlobalLayout,
    pub read_only: ReadOnlyLayout,
    pub link_map: LinkMapLayout,
    pub thread: ThreadLayout,
    pub cpu: Cpu,
    pub tunables: TunableTable,
}

/// Where a profile's text is. A built-in one holds no pointer, or every launch would have to relocate them all.
#[derive(Clone, Copy, Debug)]
pub enum Provenance {
    BuiltIn(usize),
    Loaded(&'static str),
}

impl<Cpu: CpuSection> ProfileFor<Cpu> {
    pub fn parse(text: &'static [u8]) -> ParseResult<Self> {
        let text = str::from_utf8(text).map_err(|_| Problem::NotText.of(""))?;
        let mut settings = Assignments::new(text)?;
        settings.value("name")?;
        let version = LibcVersion::new(settings.value("version")?.as_bytes());
        let is_tied = settings.has("build_id");
        let id_key = if is_tied { "build_id" } else { "made_from" };
        let parse_id = |digits| BuildId::parse(digits).ok_or(Problem::Malformed.of(id_key));
        let cpu = Cpu::parse(&mut settings)?;
        let largest_thread = Shape { size: MAX_THREAD_SIZE, align: Cpu::THREAD_ALIGN };
        let profile = ProfileFor {
            source: Provenance::Loaded(text),
            version,
            build_id: settings.value(id_key).ok().map(parse_id).transpose()?,
            is_tied,
            rseq_size: settings.number("rseq_size", 1..=RSEQ_AREA.size)? as u32,
            global: global(&mut settings)?,
            read_only: ReadOnlyLayout::read(
                &mut settings,
                0,
                words(MAX_READ_ONLY_SIZE / 8),
                cpu.size(),
                Cpu::LACKED_KEYS,
            )?,
            link_map: LinkMapLayout::read(&mut settings, PUBLIC_LINK_MAP, words(MAX_LINK_MAP_SIZE / 8))?,
            thread: ThreadLayout::read(&mut settings, THREAD_HEADER, largest_thread)?,
            cpu,
            tunables: TunableTable::parse(&mut settings)?,
        };
        settings.finish().map(|()| profile)
    }
}

fn global(settings: &mut Assignments) -> ParseResult<GlobalLayout> {
    let stride = settings.number("global.namespace_stride", LIST.size..=MAX_GLOBAL_SIZE / NAMESPACES)?;
    Problem::Misaligned.unless(stride.is_multiple_of(WORD.align), "global.namespace_stride")?;
    GlobalLayout::read(settings, NAMESPACES * stride, words(MAX_GLOBAL_SIZE / 8), stride)
}
