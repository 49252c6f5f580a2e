//! Graphs of made-up dependencies. Every object is this test's own file, which is only inspected.

use super::*;
use crate::memory::{Placer, Purpose};
use crate::object::Identity;
use crate::search::Candidate;
use crate::sys::file::FileSystem;
use crate::sys::hash_number;

const BASE: NamespaceId = NamespaceId::BASE;

/// Each pair is a user and its provider.
#[derive(Default)]
struct Bound(Vec<(ObjectId, ObjectId)>);

impl Uses for Bound {
    fn bound_to(&self, user: ObjectId) -> Vec<ObjectId> {
        self.0.iter().filter(|pair| pair.0 == user).map(|pair| pair.1).collect()
    }

    fn bound_by(&self, provider: ObjectId) -> usize {
        self.0.iter().filter(|pair| pair.1 == provider).count()
    }
}

fn ids(numbers: &[u32]) -> Vec<ObjectId> {
    numbers.iter().copied().map(ObjectId).collect()
}

fn insert(graph: &mut Graph, needs: &[u32]) -> ObjectId {
    let role = if graph.id_limit() == 0 { Role::Program } else { Role::Library };
    let (files, identity) = (&FileSystem::OWN, Identity::base(graph.next_id(), role));
    let file = Candidate::open(files, b"/proc/self/exe").unwrap();
    let object = map_object(file, identity, files, Purpose::Inspect, &mut Placer::default()).unwrap();
    let id = graph.insert(Arc::new(object), Rule::Given, None);
    graph.node_mut(id).needs = ids(needs);
    id
}

/// Object `n` needs `needs[n]`. Only the program, and what that needs, is loaded at launch.
fn launched(needs: &[&[u32]]) -> Graph {
    let mut graph = Graph::default();
    needs.iter().for_each(|needs| _ = insert(&mut graph, needs));
    graph.make_root(ObjectId::PROGRAM, Precedence::Global);
    graph
}

fn visible(graph: &Graph, user: u32) -> Vec<u32> {
    graph.visible_to(ObjectId(user)).map(|object| object.id.0).collect()
}

#[test]
fn the_search_is_breadth_first_and_constructors_run_from_the_leaves() {
    let graph = launched(&[&[1, 2], &[3], &[1, 4], &[], &[3]]);
    let root = graph[ObjectId::PROGRAM].root.as_ref().unwrap();
    assert_eq!((&root.members, &root.order), (&ids(&[0, 1, 2, 3, 4]), &ids(&[0, 2, 1, 4, 3])));
}

#[test]
fn a_filtee_is_searched_before_its_filter() {
    let mut graph = launched(&[&[], &[2, 3], &[4], &[], &[]]);
    graph.node_mut(ObjectId(2)).filtees = ids(&[4]);
    assert_eq!(graph.search_list(ObjectId(1)), ids(&[1, 4, 2, 3]));
}

#[test]
fn scopes_follow_the_flags_of_dlopen() {
    let mut graph = launched(&[&[1], &[], &[3], &[], &[3]]);
    assert_eq!(graph.make_root(ObjectId(2), Precedence::Global), []);
    assert_eq!(graph.make_root(ObjectId(4), Precedence::Local), ids(&[3]));
    assert_eq!([1, 2, 4].map(|user| visible(&graph, user)), [vec![0, 1], vec![0, 1, 2, 3], vec![4, 3, 0, 1]]);
    assert!(!graph.is_all_global(ObjectId(4)));
    graph.make_global(ObjectId(4));
    assert_eq!(visible(&graph, 1), [0, 1, 4, 3]);
}

#[test]
fn removal_leaves_no_trace_and_no_older_copy_notices() {
    let mut graph = launched(&[&[], &[2], &[3], &[]]);
    graph.make_root(ObjectId(1), Precedence::Global);
    graph.make_global(ObjectId(1));
    graph.add_name(ObjectId(1), b"libone.so");
    graph.node_mut(ObjectId(2)).loader = Some(ObjectId(1));
    let before = graph.clone();
    graph.remove(&ids(&[1]));
    assert!(graph.find_name(BASE, b"libone.so").is_none() && graph[ObjectId(2)].loader.is_none());
    assert_eq!((graph.list(BASE).iter().collect(), graph.next_id()), (ids(&[0, 2, 3]), ObjectId(1)));
    assert_eq!(visible(&graph, 2), [0, 2, 3, 2, 3], "it is its own root now");
    assert_eq!(before.find_name(BASE, b"libone.so").unwrap().object.id, ObjectId(1));
    assert_eq!(visible(&before, 0), [0, 1, 2, 3]);
}

#[test]
fn a_name_finds_the_first_copy_that_is_not_leaving() {
    let mut graph = launched(&[&[], &[], &[]]);
    [2, 1].into_iter().for_each(|id| graph.add_name(ObjectId(id), b"libtwin.so"));
    assert_eq!(graph.find_name(BASE, b"libtwin.so").unwrap().object.id, ObjectId(1));
    graph.node_mut(ObjectId(1)).leaving = true;
    assert_eq!(graph.find_name(BASE, b"libtwin.so").unwrap().object.id, ObjectId(2));
}

/// What a walk over the whole namespace finds.
fn unreachable(graph: &Graph, open: &[ObjectId], bound: &Bound) -> Vec<ObjectId> {
    let (mut used, mut pending) = (IdSet::default(), [open, &[ObjectId::PROGRAM]].concat());
    while let Some(id) = pending.pop() {
        if used.insert(id) {
            pending.extend(graph[id].needs.iter().copied().chain(bound.bound_to(id)));
        }
    }
    graph.list(BASE).iter().filter(|&id| !used.contains(id)).collect()
}

#[test]
fn looking_only_at_what_a_closed_object_leads_to_gives_what_the_whole_namespace_would() {
    const COUNT: u32 = 9;
    let (unlinked, mut draws, mut largest) = (launched(&[&[][..]; COUNT as usize]), 0, 0);
    let mut random = |limit: u32| (draws += 1, (hash_number(hash_number(draws)) >> 32) as u32 % limit).1;
    for _ in 0..300 {
        let (mut graph, mut open) = (unlinked.clone(), ids(&Vec::from_iter(1..COUNT)));
        for &id in &open {
            graph.node_mut(id).needs = (0..random(3)).map(|_| ObjectId(1 + random(COUNT - 1))).collect();
        }
        open.iter().for_each(|&id| drop(graph.make_root(id, Precedence::Global)));
        let mut bound = Bound((0..random(5)).map(|_| [0; 2].map(|_| ObjectId(1 + random(COUNT - 1))).into()).collect());
        while !open.is_empty() {
            let closed = open.swap_remove(random(open.len() as u32) as usize);
            let going = graph.unused(&[closed], |node| open.contains(&node.object.id), &bound);
            assert_eq!(going, unreachable(&graph, &open, &bound));

            let mut whole = graph.finalization_order(&Vec::from_iter(graph.list(BASE).iter()), closed, &bound);
            whole.retain(|id| going.contains(id));
            assert_eq!(graph.finalization_order(&going, closed, &bound), whole);
            graph.remove(&going);
            bound.0.retain(|pair| !going.contains(&pair.0));
            largest = largest.max(going.len());
        }
        assert_eq!(graph.list(BASE).len(), 1);
    }
    assert!(largest > 5);
}
