//! Lookups and fixups on small objects that `cc` builds. They are mapped read-only, and none of their code runs.

mod fixups;
mod lookup;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs, process};

use super::{Class, Definition, Request};
use crate::graph::{Graph, Precedence, map_object};
use crate::memory::{Placer, Purpose};
use crate::object::{Identity, Object, ObjectId, Role};
use crate::search::{Candidate, Rule};
use crate::sys::file::FileSystem;

const VERSIONS: &str = "V1 { global: old; }; V2 { global: new; } V1;";

/// The global scope of these objects, in this order; the first is the program. Each is C source, after which may come
/// `|` and flags. In the flags, `N.so` is the later object number N, and `versions` a script that defines V1 and V2.
fn scope_of(objects: &[&str]) -> Graph {
    static FOLDERS: AtomicU32 = AtomicU32::new(0);
    let folder = env::temp_dir().join(format!("myld-bind-{}-{}", process::id(), FOLDERS.fetch_add(1, Relaxed)));
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("versions"), VERSIONS).unwrap();
    for (number, object) in objects.iter().enumerate().rev() {
        let (source, flags) = object.split_once('|').unwrap_or((object, ""));
        fs::write(folder.join("source.c"), source).unwrap();
        let kind = if flags.contains("-no-pie") { "-fno-pie -Wl,-e,0" } else { "-fPIC -shared" };
        let line = format!("-w -nostdlib -Wl,-z,lazy,--hash-style=gnu {kind} source.c -o {number}.so {flags}");
        assert!(Command::new("gcc").args(line.split_whitespace()).current_dir(&folder).status().unwrap().success());
    }

    let (files, mut graph) = (&FileSystem::OWN, Graph::default());
    let add = |number| {
        let file = Candidate::open(files, folder.join(format!("{number}.so")).as_os_str().as_encoded_bytes());
        let identity = Identity::base(graph.next_id(), if number == 0 { Role::Program } else { Role::Library });
        let object = map_object(file.unwrap(), identity, files, Purpose::Inspect, &mut Placer::default());
        graph.insert(Arc::new(object.unwrap()), Rule::Given, None)
    };
    let ids: Vec<ObjectId> = (0..objects.len()).map(add).collect();
    graph.node_mut(ObjectId::PROGRAM).needs = ids[1..].to_vec();
    graph.make_root(ObjectId::PROGRAM, Precedence::Global);
    fs::remove_dir_all(folder).unwrap();
    graph
}

/// The object's first symbol of this name, defined or not.
fn symbol<'a>(object: &'a Object, name: &str) -> Definition<'a> {
    (1..).map(|index| Definition::at(object, index).unwrap()).find(|it| it.name() == name.as_bytes()).unwrap()
}

/// The lookup that a relocation in object number `user` makes.
fn request<'a>(graph: &'a Graph, user: u32, name: &str, class: Class) -> Request<'a> {
    let user = graph.object(ObjectId(user));
    Request::of(user, symbol(user, name).index(), class).unwrap()
}
