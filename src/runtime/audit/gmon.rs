//! LD_PROFILE: counting the calls into one library, and sampling where it runs, in the file that sprof reads.
//!
//! Every process that profiles the library maps the same file and adds to its counters. The file is a header, a
//! histogram of the program counter, and a table of arcs: call site, function and count.

use alloc::boxed::Box;
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fs::{self, FileType, Mode, OFlags};

use super::{AUDITING, is_auditors_own};
use crate::glibc::{calls, library};
use crate::object::{NamespaceId, Object};
use crate::runtime::state::lock::Lock;
use crate::runtime::state::process::process;
use crate::runtime::state::world;
use crate::sys::file::{File, write_all};
use crate::sys::pages::{page_end, page_start};
use crate::sys::process::print_error;
use crate::sys::record::Record;
use crate::sys::shared::Once;
use crate::sys::view::share_for_good;
use crate::sys::{Errno, hash_number};
use crate::text;
use crate::text::Text;

pub const PROFILE_FOLDER: &[u8] = b"/var/tmp";

// sprof works out the file's size for itself, from these numbers of <sys/gmon.h> and <sys/gmon_out.h>.
const FORMAT_VERSION: u32 = 0x1ffff;
const HISTOGRAM_TAG: u32 = 0;
const ARCS_TAG: u32 = 1;
const HEADER_SIZE: usize = 64;
const CODE_PER_HISTOGRAM_BYTE: usize = 2;
const SAMPLING_SCALE: u64 = 0x10000 / CODE_PER_HISTOGRAM_BYTE as u64;
const ARCS_PER_100_BYTES: usize = 3;
const FEWEST_ARCS: usize = 50;
const MOST_ARCS: usize = 1 << 20;
/// Two addresses and a count, packed.
const ARC_SIZE: usize = 20;
const ARC_COUNT_WORD: usize = 4;
/// The file has room for this many times the arcs that can be used.
const ARC_PADDING: usize = 16;

pub struct CallCounts {
    library: Text,
    path: Text,
    /// Set when the library is first loaded; `None` if the file cannot be used.
    counters: Once<Option<Counters>>,
}

impl CallCounts {
    pub fn new(library: &[u8], folder: Option<&[u8]>) -> CallCounts {
        let path = text![folder.unwrap_or(PROFILE_FOLDER), "/", library, ".profile"];
        CallCounts { library: library.to_vec(), path, counters: Once::empty() }
    }
}

/// The sizes of the file's parts.
struct GmonSizes {
    /// The link-time addresses of the pages that hold code.
    code: Range<u64>,
    histogram_size: usize,
    arc_limit: usize,
}

impl GmonSizes {
    fn of(object: &Object) -> Option<GmonSizes> {
        let segments = || object.layout().segments.iter().filter(|it| it.is_executable()).map(|it| it.memory);
        let code = page_start(segments().next()?.start)..page_end(segments().next_back()?.end());
        let size = (code.end - code.start) as usize;
        let arc_limit = (size * ARCS_PER_100_BYTES / 100).clamp(FEWEST_ARCS, MOST_ARCS);
        Some(GmonSizes { code, histogram_size: size / CODE_PER_HISTOGRAM_BYTE, arc_limit })
    }

    fn arcs_tag_offset(&self) -> usize {
        HEADER_SIZE + self.histogram_size
    }

    fn file_size(&self) -> usize {
        self.arcs_tag_offset() + 8 + self.arc_limit * ARC_PADDING * ARC_SIZE
    }

    fn header(&self) -> Text {
        let file = [FORMAT_VERSION, 0, 0, 0, HISTOGRAM_TAG];
        let histogram = [(self.histogram_size / size_of::<u16>()) as u32, process().auxiliary.clock_ticks as u32];
        let (range, unit) = ([self.code.start, self.code.end], "seconds\0\0\0\0\0\0\0\0s");
        text!["gmon", bytemuck::bytes_of(&file), bytemuck::bytes_of(&range), bytemuck::bytes_of(&histogram), unit]
    }
}

enum GmonError {
    Failed(&'static str, Errno),
    OtherFormat,
}

/// Creates the file if need be, and maps it for good.
fn map_file(path: &[u8], shape: &GmonSizes) -> Result<Record<'static>, GmonError> {
    let failed = |action| move |errno| GmonError::Failed(action, errno);
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file =
        fs::openat(fs::CWD, path, flags, Mode::from_raw_mode(0o666)).and_then(File::new).map_err(failed("open"))?;
    let (header, size) = (shape.header(), shape.file_size());
    let mut found = [0; HEADER_SIZE];
    if file.status.kind == FileType::RegularFile && file.status.stamp.size == 0 {
        fs::ftruncate(&file, size as u64).and_then(|()| write_all(&file, &header)).map_err(failed("create"))?;
    } else if file.status.stamp.size != size as u64 || file.read_at(&mut found, 0).is_err() || *header != found {
        return Err(GmonError::OtherFormat);
    }

    share_for_good(&file, size).map_err(failed("map"))
}

struct Counters {
    code: Range<u64>,
    used: &'static AtomicU32,
    arcs: Record<'static>,
    limit: u32,
    /// Open addressing, and never more than half full. A slot is zero, or one more than an arc's number.
    index: Box<[AtomicU32]>,
}

/// A call site and a function, as offsets into the code. A call from outside has a site of zero.
type CallArc = [u64; 2];

impl Counters {
    fn new(object: &Object, shape: &GmonSizes, file: Record<'static>) -> Counters {
        let table = file.from(shape.arcs_tag_offset());
        table.set_u32(0, ARCS_TAG);
        let counters = Counters {
            code: object.address(shape.code.start)..object.address(shape.code.end),
            used: table.field(4),
            arcs: table.from(8),
            limit: shape.arc_limit as u32,
            index: (0..2 * shape.arc_limit).map(|_| AtomicU32::new(0)).collect(),
        };
        for number in 0..counters.used.load(Relaxed).min(counters.limit) {
            counters.find(counters.arc(number), || Some(number));
        }
        counters
    }

    /// Arcs are only aligned for 32-bit words.
    fn word(&self, number: u32, word: usize) -> &AtomicU32 {
        self.arcs.field(number as usize * ARC_SIZE + 4 * word)
    }

    fn arc(&self, number: u32) -> CallArc {
        bytemuck::cast([0, 1, 2, 3].map(|word| self.word(number, word).load(Relaxed)))
    }

    fn append(&self, arc: CallArc) -> Option<u32> {
        let number = self.used.fetch_update(Relaxed, Relaxed, |used| (used < self.limit).then(|| used + 1)).ok()?;
        let words: [u32; 4] = bytemuck::cast(arc);
        words.into_iter().chain([0]).enumerate().for_each(|(at, word)| self.word(number, at).store(word, Relaxed));
        Some(number)
    }

    /// Threads or processes that race may each add the same arc. sprof sums those.
    fn find(&self, arc: CallArc, add: impl FnOnce() -> Option<u32>) -> Option<u32> {
        let (before, after) = self.index.split_at(hash_number(arc[0] << 32 ^ arc[1]) as usize % self.index.len());
        for slot in after.iter().chain(before) {
            match slot.load(Acquire).checked_sub(1) {
                Some(number) if self.arc(number) == arc => return Some(number),
                Some(_) => {}
                None => return add().inspect(|number| slot.store(number + 1, Release)),
            }
        }
        None
    }
}

/// `_dl_mcount`.
pub extern "C" fn count_call(site: u64, function: u64) {
    let counters = AUDITING.get().and_then(|auditing| auditing.profile.as_ref()?.counters.get()?.as_ref());
    if let Some(counters) = counters.filter(|counters| counters.code.contains(&function)) {
        let arc = [site, function].map(|at| if counters.code.contains(&at) { at - counters.code.start } else { 0 });
        if let Some(number) = counters.find(arc, || counters.append(arc)) {
            counters.word(number, ARC_COUNT_WORD).fetch_add(1, Relaxed);
        }
    }
}

/// Begins the profile if a load has just brought in its library, which then stays loaded.
pub fn start_profile(lock: &Lock, namespace: NamespaceId) {
    let profile = AUDITING.get().and_then(|auditing| auditing.profile.as_ref());
    if let Some(profile) = profile.filter(|it| it.counters.get().is_none() && !is_auditors_own(namespace)) {
        start(profile, lock, namespace);
    }
}

#[cold]
fn start(profile: &CallCounts, lock: &Lock, namespace: NamespaceId) {
    let world = world::current();
    let Some(object) = world.graph.find_name(namespace, &profile.library).map(|node| &*node.object) else { return };
    let Some(shape) = GmonSizes::of(object) else { return };
    let file = map_file(&profile.path, &shape).inspect_err(|trouble| complain(profile, trouble)).ok();
    if let Some(counters) = profile.counters.get_or_init(|| file.map(|file| Counters::new(object, &shape, file))) {
        world::change(lock, |world| world.graph.node_mut(object.id).no_delete = true);
        let libc = world.graph.find_name(NamespaceId::BASE, library::SONAME);
        if let (Some(libc), Some(file)) = (libc, file) {
            let (histogram, size) = (file.from(HEADER_SIZE), shape.histogram_size);
            calls::start_sampling(&libc.object, histogram, size, counters.code.start, SAMPLING_SCALE);
        }
    }
}

fn complain(CallCounts { library, path, .. }: &CallCounts, trouble: &GmonError) {
    print_error(&match trouble {
        GmonError::Failed(action, errno) => text![path, ": cannot ", action, " file: ", errno, "\n"],
        GmonError::OtherFormat => text![path, ": file is no correct profile data file for `", library, "'\n"],
    });
}
