//! A load that stops short of changing anything: for `--list`, ldd and myldctl. The files are mapped
//! read-only, and none of their code runs.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::stages::{Load, Query};
use super::watch::Watch;
use crate::bind::{Binder, Check, Options, relocating};
use crate::error::{Error, Result};
use crate::graph::{Discovery, Goal, Graph, Missing, Policy, Want};
use crate::memory::{Placer, Purpose};
use crate::object::{Object, ObjectId};
use crate::runtime::state::world::World;
use crate::search::{Candidate, Search, Settings};
use crate::text::Text;
use crate::warning::Warning;

pub struct Survey {
    world: World,
    load: Load,
}

/// What the search has found.
impl core::ops::Deref for Survey {
    type Target = Discovery;

    fn deref(&self) -> &Discovery {
        &self.load.found
    }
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
    pub fn take(graph: Graph, settings: &Settings, placer: Placer) -> Survey {
        Survey::inspect(World::new(graph), Goal::Program, settings, placer)
    }

    /// What would come of it if the program opened `file` with dlopen. The result tells only of what that adds.
    pub fn open(&self, file: Candidate, settings: &Settings) -> Result<Survey> {
        let (candidate, requester) = (Box::new(file), ObjectId::PROGRAM);
        let goal = Goal::File { candidate, is_named: true, requester, want: Want::Dlopen };
        let mut survey = Survey::inspect(self.world.clone(), goal, settings, Placer::default());
        if survey.load.found.root.is_some() { Ok(survey) } else { Err(survey.load.found.missing.remove(0).error) }
    }

    fn inspect(mut world: World, goal: Goal, settings: &Settings, placer: Placer) -> Survey {
        let (policy, search) = (Policy::new(Purpose::Inspect), &mut Search::new(settings));
        let query = Query { goal, policy, search, placer, options: Options::default() };
        let mut load = Load::find(&mut world, query, &mut Watch::none());
        // A report goes on past what is missing.
        load.join(&mut world);
        load.isolate(settings, &mut world.graph);
        Survey { world, load }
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
        self.load.faults(settings, self.graph())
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
