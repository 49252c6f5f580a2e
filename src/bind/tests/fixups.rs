//! The fixups that relocations become.

use super::{scope_of, symbol};
use crate::bind::{Binder, Late, Options, PltPolicy, Sink, Target, UniqueSymbols, Value, Width, Word};
use crate::elf::Malformed;
use crate::error::{Cause, Result};
use crate::graph::Graph;
use crate::object::ObjectId;
use crate::tls;
use crate::warning::Warning;

const CALLS: &str = "void f(void); void g(void) { f(); }";
const DEFINES: &str = "void f(void) {}";

/// A `Word` or a `Late`, with objects by their numbers.
#[derive(Debug, PartialEq)]
enum Fixup {
    RebaseInPlace,
    Rebase(u64),
    Bind(u32, u64),
    Constant(u64),
    Late(Late),
}

impl<'a> Sink<'a> for Vec<Fixup> {
    fn word(&mut self, _: u64, word: Word<'a>) -> Result<(), Malformed> {
        self.push(match word {
            Word::RebaseInPlace => Fixup::RebaseInPlace,
            Word::Rebase(offset) => Fixup::Rebase(offset),
            Word::Bind(provider, offset) => Fixup::Bind(provider.id.0, offset),
            Word::Constant(value) => Fixup::Constant(value),
        });
        Ok(())
    }

    fn late(&mut self, _: u64, late: Late) -> Result<(), Malformed> {
        self.push(Fixup::Late(late));
        Ok(())
    }
}

/// Binds the program.
fn bind(graph: &Graph, options: Options) -> (Result<Vec<Fixup>, Cause>, Vec<Warning>) {
    let (mut tls, mut unique, mut fixups) = (tls::TlsLayout::default(), UniqueSymbols::default(), Vec::new());
    let objects = graph.members(ObjectId::PROGRAM);
    objects.iter().for_each(|&id| tls.add(id, graph.object(id).layout().outline.tls));
    let mut binder = Binder::new(graph, objects, &mut tls, &mut unique, options);
    (binder.bind(graph.program(), &mut fixups).map(|()| fixups).map_err(|error| error.cause), binder.warnings)
}

#[track_caller]
fn fixups(graph: &Graph, plt: PltPolicy) -> Vec<Fixup> {
    bind(graph, Options { plt, ..Options::default() }).0.unwrap()
}

/// The link-time address of `f` in an object.
fn f_in(graph: &Graph, object: u32) -> u64 {
    symbol(graph.object(ObjectId(object)), "f").symbol.st_value
}

#[test]
fn a_pointer_keeps_its_addend() {
    let graph = &scope_of(&["extern char f[]; char *p = f + 5;", "char f[9] = {1};"]);
    assert_eq!(fixups(graph, PltPolicy::Now), [Fixup::Bind(1, f_in(graph, 1) + 5)]);
    let graph = &scope_of(&["char f[9] = {1}, *p = f + 5;"]);
    assert_eq!(fixups(graph, PltPolicy::Now), [Fixup::Rebase(f_in(graph, 0) + 5)]);
}

#[test]
fn only_a_weak_reference_may_go_undefined() {
    let graph = &scope_of(&["__attribute__((weak)) extern char f[]; char *p = f;"]);
    assert_eq!(fixups(graph, PltPolicy::Now), [Fixup::Constant(0)]);
    let (bound, _) = bind(&scope_of(&[CALLS]), Options::default());
    assert_eq!(bound, Err(Cause::UndefinedSymbol { name: b"f".to_vec(), version: None }));
}

#[test]
fn the_policy_decides_whether_a_slot_waits() {
    let (lazy, now) = (&scope_of(&[CALLS, DEFINES]), &scope_of(&[&format!("{CALLS} | -Wl,-z,now"), DEFINES]));
    for (policy, waits) in [
        (PltPolicy::Now, [false, false]),
        (PltPolicy::Lazy, [true, false]),
        (PltPolicy::Intercepted, [true, true]),
        (PltPolicy::Direct { is_lazy: true }, [false, false]),
    ] {
        for (graph, waits) in [lazy, now].into_iter().zip(waits) {
            let expected = if waits { Fixup::RebaseInPlace } else { Fixup::Bind(1, f_in(graph, 1)) };
            assert_eq!(fixups(graph, policy), [expected], "{policy:?}");
        }
    }
}

#[test]
fn a_direct_plt_leaves_a_missing_function_for_its_first_call() {
    let graph = &scope_of(&[CALLS]);
    assert_eq!(fixups(graph, PltPolicy::Direct { is_lazy: true }), [Fixup::RebaseInPlace]);
    assert!(bind(graph, Options { plt: PltPolicy::Direct { is_lazy: false }, ..Options::default() }).0.is_err());
}

#[test]
fn libc_is_bound_at_once_unless_it_is_intercepted() {
    let graph = &scope_of(&[CALLS, DEFINES]);
    let as_libc = |plt| bind(graph, Options { plt, libc: Some(ObjectId::PROGRAM), ..Options::default() }).0.unwrap();
    assert_eq!(as_libc(PltPolicy::Lazy), [Fixup::Bind(1, f_in(graph, 1))]);
    assert_eq!(as_libc(PltPolicy::Intercepted), [Fixup::RebaseInPlace]);
}

#[test]
fn an_ifunc_is_resolved_late() {
    let graph = &scope_of(&[CALLS, r#"static void *r(void) { return 0; } void f(void) __attribute__((ifunc("r")));"#]);
    let value = Value::Resolved(Target { object: ObjectId(1), offset: f_in(graph, 1) });
    assert_eq!(fixups(graph, PltPolicy::Now), [Fixup::Late(Late::Store { value, addend: 0, width: Width::Full })]);
}

#[test]
fn a_copy_is_no_larger_than_its_room() {
    let program = "extern char f[]; char g(void) { return *f; } | -no-pie 2.so";
    let graph = &scope_of(&[program, "char f[64] = {1};", "char f[8] = {1};"]);
    let copy = Late::Copy { from: Target { object: ObjectId(1), offset: f_in(graph, 1) }, size: 8 };
    let warning = Warning::CopySize { name: b"f".to_vec() };
    assert_eq!(bind(graph, Options::default()), (Ok(vec![Fixup::Late(copy)]), vec![warning]));
}

#[test]
fn a_canonical_plt_entry_for_a_protected_function_warns_only_when_it_is_bound() {
    let program = "void f(void); void *g(void) { return f; } | -no-pie 2.so";
    let graph = &scope_of(&[program, &format!("{DEFINES} | -fvisibility=protected"), DEFINES]);
    let warnings = |plt| bind(graph, Options { plt, ..Options::default() }).1;
    assert!(matches!(&warnings(PltPolicy::Now)[..], [Warning::ProtectedFunction { name, .. }] if name == b"f"));
    assert_eq!([warnings(PltPolicy::Lazy), warnings(PltPolicy::Direct { is_lazy: true })], [[], []]);
}

#[test]
fn thread_offsets_are_as_far_apart_as_their_variables() {
    let program = "extern __thread char e, f; int g(void) { return e + f; } | -ftls-model=initial-exec";
    let graph = &scope_of(&[program, "__thread char e = 1, between[40] = {1}, f = 1;"]);
    let [Fixup::Constant(one), Fixup::Constant(other)] = fixups(graph, PltPolicy::Now)[..] else { panic!() };
    let e = symbol(graph.object(ObjectId(1)), "e").symbol.st_value;
    assert_eq!(one.abs_diff(other), e.abs_diff(f_in(graph, 1)));
}
