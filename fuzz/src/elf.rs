//! An ELF file, through all that a load does short of running its code.

use myld::bind::{Apply, Binder, Check, Options, PltPolicy, Request, UniqueSymbols, relocating};
use myld::error::Result;
use myld::graph::{Finder, Goal, Graph, Policy, Precedence, Unwatched, check_isa_level, check_versions};
use myld::memory::{Placer, Purpose};
use myld::object::{Object, ObjectId};
use myld::search::Search;
use myld::tls;

use crate::{Target, sandbox};

pub const TARGET: Target = Target { name: "elf", run, seeds };

fn seeds() -> Vec<Vec<u8>> {
    let provider = sandbox::root().join(&sandbox::PROVIDER[1..]);
    let variants = [
        "-shared -Wl,-soname,libuser.so,--default-symver,-rpath,$ORIGIN/../$LIB",
        "-shared -mtls-dialect=gnu2 -Wl,--hash-style=sysv,-z,now,-z,pack-relative-relocs,-z,x86-64-v2",
        "-shared -ftls-model=initial-exec -Wl,-Bsymbolic,--disable-new-dtags,-rpath,/opt,-f,libother.so.10",
        "-shared -DTEXT_RELOCATION -Wl,-z,notext,-F,libother.so.2",
        "-fno-pic -no-pie -Wl,-e,use,--allow-shlib-undefined",
    ];
    variants.iter().map(|flags| sandbox::compile(&format!("user.c {} {flags}", provider.display()))).collect()
}

fn run(input: &[u8]) -> bool {
    [Purpose::Inspect, Purpose::Run].map(|purpose| load(input, purpose).is_some()) == [true; 2]
}

fn load(input: &[u8], purpose: Purpose) -> Option<()> {
    let options = Default::default();
    let settings = sandbox::settings(&options);
    let mut graph = sandbox::graph_of(input, purpose, &settings)?;
    let watcher = &mut Unwatched;
    let search = &mut Search::new(&settings);
    Finder::new(&mut graph, search, Placer::default(), watcher, Policy::new(purpose)).find(Goal::Program);
    graph.make_root(ObjectId::PROGRAM, Precedence::Global);

    let program = graph.program();
    look_up_own_symbols(program);
    check_versions(&graph, program, drop).ok()?;
    check_isa_level(program, sandbox::HWCAPS.isa_levels).ok()?;
    bind(&graph, Options { plt: PltPolicy::new(purpose == Purpose::Run, false), ..Options::default() }).ok()?;
    if purpose == Purpose::Run {
        program.rebase_dynamic_section();
        program.protect_relro().ok()?;
    }
    Some(())
}

/// As dlsym does. Whatever it finds must have the name that was asked for.
fn look_up_own_symbols(object: &Object) {
    for (_, symbol) in object.tables().hashed_symbols().take(64) {
        let name = object.tables().name_of(symbol);
        if let Some(found) = Request::named(name, None).within(object) {
            assert_eq!(found.name(), name);
        }
    }
}

fn bind(graph: &Graph, options: Options) -> Result<()> {
    let (mut tls, mut unique) = (tls::TlsLayout::default(), UniqueSymbols::default());
    let objects = graph.members(ObjectId::PROGRAM);
    if options.plt.is_lazy() {
        // As in dlopen, where blocks must fit into what is left.
        tls.fix_size(4096);
    }
    objects.iter().for_each(|&id| tls.add(id, graph.object(id).layout().outline.tls));
    let mut binder = Binder::new(graph, objects, &mut tls, &mut unique, options);
    for object in objects.iter().map(|&id| graph.object(id)) {
        relocating(object, |writer| match object.purpose() {
            Purpose::Inspect => {
                binder.bind(object, &mut Check { writer, undefined: Vec::new(), providers: Vec::new() })
            }
            Purpose::Run => {
                binder.bind(object, &mut Apply { object, writer, late: &mut Vec::new(), providers: Vec::new() })
            }
        })?;
    }
    Ok(())
}
