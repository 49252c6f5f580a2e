//! Going through a process's loads again with its files mapped read-only, to find the clashes of each.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use myld::explain::{Explainer, Occasion};
use myld::graph::{Graph, Precedence, inspect_file};
use myld::object::{Identity, NamespaceId, ObjectId, Role};
use myld::search::{Rule, Settings};

use super::history::{History, Loaded, Step};
use crate::clash::{self, Clash};
use crate::output::Name;
use crate::target::Target;

/// No file is unmapped on the way, and a process may open and close one without end.
const MOST_OBJECTS: usize = 8000;

pub struct ClashFinder {
    settings: Settings<'static>,
    /// A build starts the same programs again and again.
    known: HashMap<Vec<Step>, Vec<Clash>>,
}

#[derive(Default)]
struct Rebuilt {
    graph: Graph,
    /// By the process's own ids. A file that can no longer be read as it was has none.
    ids: HashMap<u32, ObjectId>,
}

impl ClashFinder {
    pub fn new() -> Result<ClashFinder> {
        Ok(ClashFinder { settings: Target::default().settings(None)?, known: HashMap::new() })
    }

    pub fn clashes_in(&mut self, history: &History) -> &[Clash] {
        self.known.entry(history.steps.clone()).or_insert_with(|| {
            let mut rebuilt = Rebuilt::default();
            clash::merge(history.steps.iter().map_while(|step| rebuilt.take(step, &self.settings)).flatten())
        })
    }
}

impl Rebuilt {
    /// Returns the step's clashes, or `None` if there is no going on.
    fn take(&mut self, step: &Step, settings: &Settings) -> Option<Vec<Clash>> {
        match step {
            Step::Load { objects, root, is_deep, preloads } => {
                let precedence = if *is_deep { Precedence::Local } else { Precedence::Global };
                let added: Vec<(ObjectId, &Loaded)> =
                    objects.iter().filter_map(|it| Some((self.insert(it, precedence, settings)?, it))).collect();
                self.ids.get(&0).filter(|_| self.graph.id_limit() <= MOST_OBJECTS)?;
                added.iter().for_each(|&(id, object)| self.connect(id, object));
                let added: Vec<ObjectId> = added.into_iter().map(|(id, _)| id).collect();
                if *root == 0 {
                    self.graph.preload_count = self.own_ids(preloads).len();
                }
                self.join(*root, &added, precedence);
                return Some(clash::find(
                    &self.graph,
                    &added,
                    &Explainer::new(&self.graph, settings, Occasion::Report),
                ));
            }
            Step::MakeGlobal(root) => self.ids.get(root).into_iter().for_each(|&root| self.graph.make_global(root)),
            Step::Unload(id) => self.ids.remove(id).into_iter().for_each(|id| self.graph.node_mut(id).leaving = true),
        }
        Some(Vec::new())
    }

    fn insert(&mut self, loaded: &Loaded, precedence: Precedence, settings: &Settings) -> Option<ObjectId> {
        let role = if loaded.id == 0 { Role::Program } else { Role::Library };
        let identity = Identity { id: self.graph.next_id(), namespace: NamespaceId(loaded.namespace), role };
        let object = inspect_file(&settings.files, &loaded.file, identity).ok();
        let Some(mut object) = object.filter(|it| it.source.stamp.is_some_and(|now| loaded.is_unchanged(&now))) else {
            log::info!("{} has changed or gone, so its clashes are unknown", Name::of(&loaded.file));
            return None;
        };
        object.is_symbolic &= precedence == Precedence::Global;
        let loader = loaded.loader.and_then(|loader| self.ids.get(&loader).copied());
        let id = self.graph.insert(Arc::new(object), Rule::Given, loader);
        self.ids.insert(loaded.id, id);
        Some(id)
    }

    fn connect(&mut self, id: ObjectId, loaded: &Loaded) {
        let [needs, filtees, own_scope] =
            [&loaded.needs, &loaded.filtees, &loaded.own_scope].map(|it| self.own_ids(it));
        let node = self.graph.node_mut(id);
        (node.needs, node.filtees) = (needs, filtees);
        node.own_scope = (!own_scope.is_empty()).then(|| Arc::new(own_scope));
    }

    /// What only a lost file has needed becomes a root too.
    fn join(&mut self, root: u32, added: &[ObjectId], precedence: Precedence) {
        let root = self.ids.get(&root).copied();
        for id in root.into_iter().chain(added.iter().copied()) {
            if self.graph[id].root.is_none() && (Some(id) == root || self.graph[id].scopes.is_empty()) {
                let shared = self.graph.make_root(id, precedence);
                self.graph.share_scope(id, &shared);
            }
        }
    }

    fn own_ids(&self, ids: &[u32]) -> Vec<ObjectId> {
        ids.iter().filter_map(|id| self.ids.get(id).copied()).collect()
    }
}
