//! Which definition a lookup ends at.

use super::{request, scope_of, symbol};
use crate::bind::scope::Scope;
use crate::bind::{Class, Definition, Request, UniqueSymbols, fast_path};
use crate::graph::Graph;
use crate::object::ObjectId;

const DEFINES: &str = "void f(void) {}";
const CALLS: &str = "void f(void); void g(void) { f(); }";
const DEFINES_AND_CALLS: &str = "void f(void) {} void g(void) { f(); }";
/// `f@V1` has one element, and `f@@V2` two.
const TWO_VERSIONS: &str = r#"char old[1], new[2]; asm(".symver old, f@V1; .symver new, f@@V2");
    | -Wl,--version-script=versions"#;

fn resolve<'a>(graph: &'a Graph, request: &Request<'a>) -> Option<Definition<'a>> {
    request.resolve(graph.visible_to(ObjectId::PROGRAM))
}

/// The number of the object that provides `user`'s `f`.
fn provider(graph: &Graph, user: u32, class: Class) -> Option<u32> {
    resolve(graph, &request(graph, user, "f", class)).map(|found| found.object.id.0)
}

#[test]
fn the_first_definition_wins_in_either_kind_of_hash_table() {
    let sysv = &format!("{DEFINES} | -Wl,--hash-style=sysv");
    assert_eq!(provider(&scope_of(&[CALLS, "int other;", DEFINES, sysv]), 0, Class::Plt), Some(2));
    assert_eq!(provider(&scope_of(&[CALLS, sysv, DEFINES]), 0, Class::Plt), Some(1));
    assert_eq!(provider(&scope_of(&[CALLS, "int other;"]), 0, Class::Plt), None);
}

#[test]
fn a_weak_definition_yields_only_if_strong_ones_are_preferred() {
    let weak = "__attribute__((weak)) void f(void) {}";
    for (last, preferred) in [(DEFINES, 2), (weak, 1)] {
        let graph = &scope_of(&[CALLS, weak, last]);
        let mut request = request(graph, 0, "f", Class::Plt);
        assert_eq!(resolve(graph, &request).unwrap().object.id.0, 1);
        request.prefers_strong = true;
        assert_eq!(resolve(graph, &request).unwrap().object.id.0, preferred);
    }
}

#[test]
fn symbolic_and_protected_definitions_are_not_interposed() {
    let symbolic = &format!("{DEFINES} | -Wl,-Bsymbolic");
    let graph = &scope_of(&[DEFINES, DEFINES, symbolic, &format!("{DEFINES} | -fvisibility=protected")]);
    assert_eq!([1, 2, 3].map(|user| provider(graph, user, Class::Address)), [0, 2, 3].map(Some));
}

#[test]
fn a_canonical_plt_entry_is_an_address_but_no_target_for_calls() {
    let graph = &scope_of(&["void f(void); void *g(void) { return f; } | -no-pie 1.so", DEFINES]);
    assert_eq!([Class::Address, Class::Plt].map(|class| provider(graph, 1, class)), [Some(0), Some(1)]);
}

#[test]
fn a_copy_comes_from_a_library_and_then_stands_for_it() {
    let graph = &scope_of(&["extern int f; int g(void) { return f; } | -no-pie 1.so", "int f = 1;"]);
    assert_eq!([provider(graph, 0, Class::Copy), provider(graph, 1, Class::Address)], [Some(1), Some(0)]);
}

#[test]
fn a_reference_gets_the_version_that_it_was_linked_with_or_else_the_oldest() {
    let reads = "extern char f[]; char g(void) { return *f; }";
    let graph = &scope_of(&[reads, &format!("{reads} | 2.so"), TWO_VERSIONS]);
    let size = |user| resolve(graph, &request(graph, user, "f", Class::Address)).map(|found| found.symbol.st_size);
    assert_eq!([size(0), size(1)], [Some(1), Some(2)]);
}

#[test]
fn dlsym_gets_the_default_version_and_dlvsym_only_the_one_named() {
    let graph = &scope_of(&[TWO_VERSIONS]);
    let size = |version: Option<&str>| {
        Request::named(b"f", version.map(str::as_bytes)).within(graph.program()).map(|found| found.symbol.st_size)
    };
    assert_eq!([None, Some("V1"), Some("V2"), Some("V3")].map(size), [Some(2), Some(1), Some(2), None]);
}

#[test]
fn an_address_belongs_to_the_symbol_that_covers_it() {
    let graph = &scope_of(&["char f[16] = {1}; static char unnamed[16] __attribute__((used));"]);
    let start = symbol(graph.program(), "f").address();
    let name = |address| Definition::covering(graph.program(), address).map(|found| found.name());
    assert_eq!([start, start + 15, start + 16].map(name), [Some(&b"f"[..]), Some(b"f"), None]);
}

#[test]
fn an_indexed_scope_finds_what_a_plain_one_does() {
    let multiples = |step| (0..300).step_by(step).map(|number| format!("int v{number};")).collect::<String>();
    let graph = &scope_of(&[&multiples(7), &format!("{} | -Wl,--hash-style=sysv", multiples(3)), &multiples(2)]);
    let scope = |expected_lookups| Scope::new(graph.visible_to(ObjectId::PROGRAM).collect(), expected_lookups);
    let (plain, indexed) = (scope(0), scope(1 << 20));
    let mut asked = 0;
    for number in 0..300 {
        let name = format!("v{number}");
        let request = Request::named(name.as_bytes(), None);
        let expected = [7, 3, 2].iter().position(|step| number % step == 0);
        for scope in [&plain, &indexed] {
            assert_eq!(
                request.strong_in(scope.candidates(request.hash), &mut None).map(|it| it.object.id.index()),
                expected
            );
        }
        asked += indexed.candidates(request.hash).count();
    }
    assert!(asked < 2 * 300, "the index left {asked} of 900 objects to ask");
}

#[test]
fn the_fast_path_leaves_what_may_be_interposed_to_the_full_lookup() {
    let graph = &scope_of(&[DEFINES, DEFINES_AND_CALLS]);
    let library = graph.object(ObjectId(1));
    for expected_lookups in [0, 1 << 20] {
        let scope = &Scope::new(vec![graph.program(), library], expected_lookups);
        let is_bound = |name| fast_path::own_definition(library, symbol(library, name).index(), scope).is_some();
        assert_eq!([is_bound("f"), is_bound("g")], [false, true]);
    }
}

#[test]
fn the_first_unique_definition_to_be_bound_serves_until_it_is_forgotten() {
    let source = r#"asm(".data; .globl f; .type f, %gnu_unique_object; f: .long 0");"#;
    let (graph, mut unique) = (&scope_of(&["int other;", source, source]), UniqueSymbols::default());
    let bind = |unique: &mut UniqueSymbols, user| {
        let found = symbol(graph.object(ObjectId(user)), "f");
        assert!(found.is_unique());
        unique.unify(graph, &request(graph, user, "f", Class::Address), found).object.id.0
    };
    assert_eq!([bind(&mut unique, 2), bind(&mut unique, 1)], [2, 2]);
    assert_eq!([1, 2].map(|id| unique.is_provider(ObjectId(id))), [false, true]);
    unique.forget(ObjectId(2));
    assert_eq!([bind(&mut unique, 1), bind(&mut unique, 2)], [1, 1]);
}
