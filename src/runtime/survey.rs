//! A launch that stops short of changing anything: for `--list`, ldd and myldctl. The files are mapped read-only,
//! and none of their code runs.

use alloc::vec::Vec;

use super::link::Load;
use super::world::World;
use crate::bind::{Binder, Check, Options, relocating};
use crate::error::{Error, Result};
use crate::graph::{
    Finder, Graph, Missing, Precedence, Preloads, Unwatched, VersionFault, Want, check_isa_level, check_versions,
};
use crate::memory::{Placer, Purpose};
use crate::object::{Object, ObjectId};
use crate::search::{Candidate, Search, Settings};
use crate::text::Text;
use crate::warning::Warning;

pub struct Survey {
    world: World,
    load: Load,
    /// The libraries, in the order in which they were found.
    pub added: Vec<ObjectId>,
    /// The dependencies that could not be loaded, once for each object that needs them.
    pub missing: Vec<Missing>,
    pub preloads: Vec<ObjectId>,
    /// A line on each preload that was passed over.
    pub refused_preloads: Vec<Text>,
}

/// What binding one object came to.
pub struct Bindings {
    /// The symbols that are missing or refused.
    pub undefined: Vec<Error>,
    pub warnings: Vec<Warning>,
    /// The objects whose symbols it uses. One may come again.
    pub providers: Vec<ObjectId>,
}

impl Survey {
    /// `graph` holds the program and its loader.
    pub fn take(graph: Graph, settings: &Settings, placer: Placer, preloads: Preloads) -> Survey {
        let (mut world, watcher) = (World::default(), &mut Unwatched);
        world.graph = graph;
        let mut finder = Finder::new(&mut world.graph, Search::new(settings), placer, watcher, Purpose::Inspect);
        let refused_preloads = finder.add_preloads(preloads);
        let preloads = finder.added.clone();
        let fatal = finder.add_dependencies(Some(ObjectId::PROGRAM)).err();
        let Finder { added, mut missing, .. } = finder;
        missing.extend(fatal.map(|error| Missing { error, position: added.len() }));
        world.graph.make_root(ObjectId::PROGRAM, Precedence::Global);
        let objects = [&[ObjectId::PROGRAM], added.as_slice()].concat();
        let load = Load::new(&mut world, ObjectId::PROGRAM, &objects, Options::default());
        Survey { world, load, added, missing, preloads, refused_preloads }
    }

    /// What would come of it if the program opened `file` with dlopen. The result tells only of what that adds.
    pub fn open(&self, file: Candidate, settings: &Settings) -> Result<Survey> {
        let (mut world, watcher) = (self.world.clone(), &mut Unwatched);
        let search = Search::new(settings);
        let mut finder = Finder::new(&mut world.graph, search, Placer::default(), watcher, Purpose::Inspect);
        let root = finder.adopt(Some(&file.path.clone()), file, ObjectId::PROGRAM, Want::Dlopen)?;
        let fatal = finder.add_dependencies(None).err();
        let Finder { added, mut missing, .. } = finder;
        missing.extend(fatal.map(|error| Missing { error, position: added.len() }));
        if world.graph[root].root.is_none() {
            world.graph.make_root(root, Precedence::Global);
        }
        let load = Load::new(&mut world, root, &added, Options::default());
        Ok(Survey { world, load, added, missing, preloads: Vec::new(), refused_preloads: Vec::new() })
    }

    /// The program, or the file that was opened.
    pub fn root(&self) -> ObjectId {
        self.load.root
    }

    pub fn graph(&self) -> &Graph {
        &self.world.graph
    }

    /// One error for each library that cannot be loaded.
    pub fn unloadable(&self) -> Vec<Error> {
        Missing::distinct(&self.missing, usize::MAX)
    }

    /// The objects that a launch would relocate, in its order.
    pub fn linked(&self) -> &[ObjectId] {
        &self.load.objects
    }

    /// All that is wrong with versions and instruction sets, and the warnings that a launch would print.
    pub fn check(&self, settings: &Settings) -> (Vec<Error>, Vec<Text>) {
        let (graph, mut errors, mut warnings) = (self.graph(), Vec::new(), Vec::new());
        let is_new = graph.set_of(self.linked());
        for object in graph.members(self.root()).iter().filter(|&&id| is_new.contains(id)).map(|&id| graph.object(id)) {
            let checked = check_versions(graph, object, |fault| match fault {
                VersionFault::Missing(error) => errors.push(*error),
                VersionFault::Warning(warning) => warnings.push(warning),
            });
            let checked = checked.and_then(|()| check_isa_level(object, settings.hwcaps.isa_levels));
            errors.extend(checked.err().map(|error| *error));
        }
        (errors, warnings)
    }

    /// A binder with the launch's scope, and the graph whose objects it takes.
    pub fn binder(&mut self, options: Options) -> (Binder<'_>, &Graph) {
        let World { graph, tls, unique, .. } = &mut self.world;
        (Binder::new(graph, &self.load.objects, tls, unique, options), graph)
    }

    /// Finds every fixup of these objects and applies none.
    pub fn bind(&mut self, objects: &[ObjectId], options: Options) -> Vec<Result<Bindings>> {
        let (mut binder, graph) = self.binder(options);
        objects.iter().map(|&id| bind_one(&mut binder, graph.object(id))).collect()
    }
}

fn bind_one<'a>(binder: &mut Binder<'a>, object: &'a Object) -> Result<Bindings> {
    relocating(object, |writer| {
        let mut sink = Check { writer, undefined: Vec::new(), providers: Vec::new() };
        binder.bind(object, &mut sink)?;
        let warnings = core::mem::take(&mut binder.warnings);
        Ok(Bindings { undefined: sink.undefined, warnings, providers: sink.providers })
    })
}
