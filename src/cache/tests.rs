//! The chains and the closure's encoding. loader-tests has the cache's behaviour.

use bytemuck::Zeroable;

use super::codec::Encoder;
use super::fingerprint::Fingerprint;
use super::format::closure::{Closure, Facts};
use super::format::member::{Member, MemberHeader, encode_rule};
use super::format::stored::StoredFixup;
use super::record::collect::Collector;
use super::validate::paths::PathCheck;
use crate::bind::{Apply, DescriptorKind, Late, LateFixup, Sink, Target, UniqueSymbol, Value, Width, Word};
use crate::graph::{Graph, map_object};
use crate::memory::BLOCK;
use crate::memory::{Placer, Purpose};
use crate::object::{Identity, Object, ObjectId, Role};
use crate::search::{Candidate, Rule};
use crate::sys::file::{FileSystem, Stamp};
use crate::sys::hash_number;
use crate::sys::pages::page_end;

const USER: ObjectId = ObjectId(1);

/// A program and a library at new addresses. Both are this test's own file, which has many pages of data.
fn two_objects() -> Graph {
    let (files, mut graph) = (&FileSystem::OWN, Graph::default());
    for role in [Role::Program, Role::Library] {
        let (file, identity) = (Candidate::open(files, b"/proc/self/exe"), Identity::base(graph.next_id(), role));
        let object = map_object(file.unwrap(), identity, files, Purpose::Run, &mut Placer::default());
        graph.insert(object.unwrap().into(), Rule::Given, None);
    }
    graph
}

/// The start of the first whole page of data.
fn data(object: &Object) -> u64 {
    let segment = object.layout().segments.iter().find(|segment| segment.is_writable()).unwrap();
    assert!(segment.file_size > 4 * BLOCK);
    page_end(segment.memory.start)
}

type Fixups = dyn for<'a> Fn(&'a Graph) -> Vec<(u64, Word<'a>)>;

/// Applies the fixups, whose places count from `data`, as an uncached launch does.
fn collect(graph: &Graph, fixups: &Fixups) -> Collector {
    let (object, mut collector) = (graph.object(USER), Collector::default());
    let (writer, late) = (&mut object.writer(), &mut Vec::new());
    let mut sink = collector.begin(Apply { object, writer, late, providers: Vec::new() });
    fixups(graph).into_iter().for_each(|(place, word)| sink.word(data(object) + place, word).unwrap());
    collector.end(object, graph, Vec::new());
    collector
}

fn apply(graph: &Graph, chains: &[u8]) -> Option<()> {
    let mut applier = super::replay::apply::Applier::new(graph.id_limit());
    applier.apply(chains, graph.object(USER))?;
    applier.finish(graph)
}

/// Checks that a recording made at other addresses has the same effect as the fixups themselves, and returns it.
fn assert_replays(fixups: &Fixups) -> Collector {
    let (elsewhere, graph) = (two_objects(), two_objects());
    let (recorded, object) = (collect(&elsewhere, fixups), graph.object(USER));
    let memory = || (0..3 * BLOCK).map(|offset| object.read(data(object) + offset).unwrap()).collect::<Vec<u8>>();
    let original = memory();
    collect(&graph, fixups);
    let expected = memory();
    object.writer().write_bytes(data(object), &original).unwrap();

    apply(&graph, &recorded.chains.0).unwrap();
    for fixup in &recorded.unchained {
        let base = match fixup.late {
            Late::Store { value: Value::Zero, addend, .. } => addend,
            Late::Store { value: Value::Address(target), addend, .. } => graph.object(target.object).address(addend),
            other => panic!("{other:?} is no word fixup"),
        };
        object.writer().write(fixup.place, base).unwrap();
    }
    assert!(memory() == expected && expected != original);
    recorded
}

#[test]
fn random_fixups_replay_at_other_addresses() {
    for seed in 0..40u64 {
        assert_replays(&move |graph| {
            let fixup = |index: u64| {
                let random = hash_number(seed << 32 | index);
                let number = hash_number(random) >> [0, 32, 33, 50][random as usize >> 8 & 3];
                let word = match random >> 16 & 7 {
                    0 => Word::Rebase(number),
                    1 => Word::Bind(graph.program(), number),
                    2 => Word::Bind(graph.object(USER), number),
                    3 => Word::Constant(number),
                    4 => Word::Constant(number.wrapping_neg()),
                    _ => Word::RebaseInPlace,
                };
                random.is_multiple_of(seed + 1).then_some((8 * index, word))
            };
            (0..3 * BLOCK / 8).filter_map(fixup).collect()
        });
    }
}

#[test]
fn a_run_of_rebases_takes_less_than_three_bits_for_each() {
    let recorded = assert_replays(&|_| (0..3 * BLOCK).step_by(8).map(|place| (place, Word::RebaseInPlace)).collect());
    assert!(8 * recorded.chains.0.len() < 3 * (3 * BLOCK as usize / 8));
}

#[test]
fn a_link_spans_a_whole_page() {
    let places = [0, BLOCK - 8, BLOCK, 3 * BLOCK - 8];
    assert!(assert_replays(&move |_| places.map(|place| (place, Word::Rebase(place))).to_vec()).unchained.is_empty());
}

#[test]
fn the_last_fixup_of_a_word_counts() {
    assert_replays(&|graph| {
        let (bind, in_place) = (Word::Bind(graph.program(), 5), Word::RebaseInPlace);
        vec![(0, in_place), (0, bind), (8, bind), (8, Word::Rebase(7)), (16, Word::Constant(9)), (16, in_place)]
    });
}

#[test]
fn what_no_chain_can_hold_is_kept_apart() {
    let recorded = assert_replays(&|graph| {
        let unaligned = [(3, Word::Rebase(1)), (BLOCK - 4, Word::Bind(graph.program(), 2))];
        [unaligned, [(16, Word::Rebase(1 << 32)), (24, Word::Constant(1 << 31))]].concat()
    });
    assert_eq!(recorded.unchained.len(), 4);
}

#[test]
fn only_binds_to_what_the_kernel_may_place_are_per_launch() {
    let recorded =
        assert_replays(&|graph| vec![(0, Word::Bind(graph.object(USER), 1)), (8, Word::Bind(graph.program(), 2))]);
    assert_eq!(recorded.per_launch.iter().map(|fixup| fixup.place % BLOCK).collect::<Vec<_>>(), [8]);
}

#[test]
fn damaged_chains_are_refused() {
    let graph = two_objects();
    let start = data(graph.object(USER));
    let is_refused = |start: u64, links: &[u16]| {
        let mut chains = Encoder::default();
        chains.list(&[start]);
        chains.list(links);
        apply(&graph, &chains.0).is_none()
    };
    let (in_place, rebase, bind, next_word) = (0, 1, 2, 1 << 2);
    assert!(!is_refused(start, &[bind, 1, 0, 0]) && !is_refused(start, &[in_place, 1]));
    assert!(is_refused(start, &[bind, 2, 0, 0]), "no such object");
    assert!(is_refused(start, &[rebase, 1, 0]), "half a target");
    assert!(is_refused(start, &[next_word, 1]), "no next link");
    assert!(is_refused(start + BLOCK - 8, &[in_place, 1]), "a window beyond the page");
    assert!(is_refused(start + BLOCK - 8, &[bind | next_word, 1, 0, 0, bind, 1, 0, 0]), "a link beyond the page");
    assert!(is_refused(0, &[in_place, 1]) && is_refused(u64::MAX, &[in_place, 1]), "not in writable memory");
}

const PATH_CHECKS: [PathCheck; 6] = [
    PathCheck::Alias { path: b"/lib/libz.so", other: b"/lib/libz.so.1" },
    PathCheck::Holds { path: b"/etc/ld.so.preload", size: 9, contents: Fingerprint { parts: &[], hash: 7 } },
    PathCheck::Same { path: b"/etc/ld.so.cache", stamp: STAMP },
    PathCheck::Unopened { path: b"/absent", errno: libc::ENOENT },
    PathCheck::IsFolder { path: b"/lib", expected: true },
    PathCheck::Lacks { folder: b"/opt", stamp: STAMP, names: b"liba.so\0libb.so\0" },
];
const STAMP: Stamp = Stamp { device: 1, inode: 2, size: 3, modified: 4, changed: 5 };
const LIBRARY: ObjectId = ObjectId(3);

/// The object numbers in a closure of a program and one library.
#[derive(Clone, Copy)]
struct Numbers {
    library: ObjectId,
    its_loader: ObjectId,
    needed: ObjectId,
    listed: ObjectId,
    unique: ObjectId,
    fixed_up: ObjectId,
}

const SOUND: Numbers = Numbers {
    library: LIBRARY,
    its_loader: ObjectId::PROGRAM,
    needed: LIBRARY,
    listed: LIBRARY,
    unique: LIBRARY,
    fixed_up: LIBRARY,
};

fn encode(numbers: Numbers) -> Vec<u8> {
    let mut out = Encoder::default();
    out.value(&[1u64, 2]);
    out.list(b"/path");
    out.list(b"key");
    out.value(&Facts::zeroed());
    out.count(PATH_CHECKS.len());
    PATH_CHECKS.iter().for_each(|check| check.encode(&mut out));
    out.count(0);
    out.count(2);
    for (id, loader) in [(ObjectId::PROGRAM, ObjectId::PROGRAM), (numbers.library, numbers.its_loader)] {
        let header = &MemberHeader { id, loader, rule: encode_rule(Rule::Runpath(loader)), ..Zeroable::zeroed() };
        let (path, names, origin, needs) = (b"/path", b"name\0", b"", &[numbers.needed]);
        Member {
            header,
            path,
            contents: Fingerprint::default(),
            names,
            origin,
            segments: &[],
            unmapped_headers: &[],
            needs,
            filtees: &[],
            slot_targets: &[],
        }
        .encode(&mut out);
    }
    out.list(&[ObjectId::PROGRAM, numbers.listed]);
    out.list(&[ObjectId::PROGRAM, LIBRARY]);
    out.count(0);
    out.list(&[UniqueSymbol { hash: 1, object: numbers.unique.0, index: 2 }]);
    let late = Late::Store { value: Value::Zero, addend: 1, width: Width::Full };
    out.list::<StoredFixup>(&[]);
    out.list(&[StoredFixup::new(&LateFixup::new(numbers.fixed_up, 8, late))]);
    out.0
}

#[test]
fn a_closure_decodes_to_what_was_encoded() {
    let bytes = encode(SOUND);
    let closure = Closure::decode(&bytes).unwrap();
    assert_eq!((closure.key, closure.path_checks.as_slice(), closure.id_limit()), (&b"key"[..], &PATH_CHECKS[..], 4));
    assert_eq!((closure.members[1].path, closure.members[1].rule()), (&b"/path"[..], Rule::Runpath(ObjectId::PROGRAM)));
    assert_eq!((closure.members[0].needs, closure.late[0].fixup().place), (&[LIBRARY][..], 8));
}

#[test]
fn a_closure_that_names_an_object_which_it_lacks_is_refused() {
    let beyond = ObjectId(4);
    for numbers in [
        Numbers { library: beyond, ..SOUND },
        Numbers { library: ObjectId(1), ..SOUND },
        Numbers { its_loader: LIBRARY, ..SOUND },
        Numbers { needed: beyond, ..SOUND },
        Numbers { listed: beyond, ..SOUND },
        Numbers { unique: beyond, ..SOUND },
        Numbers { fixed_up: beyond, ..SOUND },
    ] {
        assert!(Closure::decode(&encode(numbers)).is_none());
    }
}

#[test]
fn a_short_closure_is_refused_and_an_altered_one_causes_no_panic() {
    let bytes = encode(SOUND);
    for at in 0..bytes.len() {
        assert!(Closure::decode(&bytes[..at]).is_none());
        for flipped in [0x01, 0x80, 0xff] {
            let mut altered = bytes.clone();
            altered[at] ^= flipped;
            if let Some(closure) = Closure::decode(&altered) {
                assert!(closure.late.iter().all(|stored| stored.fixup().object.index() < closure.id_limit()));
            }
        }
    }
}

#[test]
fn every_kind_of_late_fixup_is_stored_whole() {
    let target = Target { object: LIBRARY, offset: 1 << 40 };
    let widths = [Width::Full, Width::Unsigned32, Width::Relative32];
    let values = [Value::Zero, Value::Address(target), Value::Resolved(target)];
    let stores = values.into_iter().flat_map(|value| widths.map(|width| Late::Store { value, addend: !7, width }));
    let kinds = [DescriptorKind::Static, DescriptorKind::Dynamic, DescriptorKind::Absent];
    let descriptors = kinds.map(|kind| Late::Descriptor { kind, argument: u64::MAX });
    for late in stores.chain(descriptors).chain([Late::Copy { from: target, size: 24 }]) {
        let fixup = LateFixup::new(ObjectId(700), 1 << 35, late);
        assert_eq!(StoredFixup::new(&fixup).fixup(), fixup);
    }
}
