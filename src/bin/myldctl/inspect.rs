//! A file with all that it needs, mapped read-only, and the questions that every report asks of it.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use myld::elf::dynamic::{DT_AUXILIARY, DT_FILTER, DT_NEEDED};
use myld::error::Error;
use myld::explain::{Explainer, Occasion};
use myld::graph::{Graph, IdSet};
use myld::object::{NamespaceId, Object, ObjectId, Role};
use myld::runtime::Survey;
use myld::search::Settings;
use myld::text;
use myld::text::{Text, split_path};

use crate::output::Name;

pub struct Inspection {
    pub settings: Rc<Settings<'static>>,
    /// Without a host, the file is its graph's program, even if it is a library.
    pub survey: Survey,
    /// Why the program's interpreter cannot be loaded.
    pub interpreter_fault: Option<Box<Error>>,
    /// The first position in `survey.missing` for a needer and a name.
    failures: HashMap<(Option<ObjectId>, Text), usize>,
}

/// What became of one of an object's dependencies.
#[derive(Clone, Copy)]
pub enum Dependency<'a> {
    Loaded(ObjectId),
    Failed(&'a Error),
}

impl Inspection {
    pub fn new(settings: Rc<Settings<'static>>, survey: Survey, interpreter_fault: Option<Box<Error>>) -> Inspection {
        let mut failures = HashMap::new();
        for (position, error) in survey.missing.iter().map(|missing| &missing.error).enumerate() {
            // An error names the file that the search ended at, if there was one.
            for name in [&error.file, split_path(&error.file).1] {
                failures.entry((error.requester, name.to_vec())).or_insert(position);
            }
        }
        Inspection { settings, survey, interpreter_fault, failures }
    }

    pub fn graph(&self) -> &Graph {
        self.survey.graph()
    }

    pub fn file(&self) -> &Object {
        self.graph().object(self.survey.root())
    }

    pub fn libc(&self) -> Option<&Object> {
        Some(&self.graph().find_name(NamespaceId::BASE, myld::glibc::library::SONAME)?.object)
    }

    pub fn explainer(&self) -> Explainer<'_> {
        Explainer::new(self.graph(), &self.settings, Occasion::Report)
    }

    /// The file and all that it loads, in the order in which symbols are looked up.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.graph().members(self.survey.root()).iter().map(|&id| self.graph().object(id))
    }

    /// Those of them that are bound when the file is loaded.
    pub fn objects_to_bind(&self) -> Vec<ObjectId> {
        let linked = IdSet::of(self.survey.linked());
        self.objects()
            .filter(|object| object.is_ours_to_link() && linked.contains(object.id))
            .map(|object| object.id)
            .collect()
    }

    /// The names that an object asks for, in its order. The program's preloads come first.
    pub fn needs<'a>(&'a self, object: &'a Object) -> Vec<(&'a [u8], Dependency<'a>)> {
        let graph = self.graph();
        let names = object.strings(&[DT_NEEDED, DT_FILTER, DT_AUXILIARY]).unwrap_or_default();
        let named: Vec<_> =
            names.into_iter().filter_map(|(_, name)| Some((name, self.dependency(object, name)?))).collect();
        let loaded = |need: &(&[u8], Dependency)| if let Dependency::Loaded(id) = need.1 { Some(id) } else { None };
        let by_name: HashSet<ObjectId> = named.iter().filter_map(loaded).collect();
        let preloads = graph[object.id].needs.iter().filter(|id| !by_name.contains(id));
        let preloads: Vec<_> = preloads.map(|&id| (graph[id].names[0].as_slice(), Dependency::Loaded(id))).collect();
        [preloads, named].concat()
    }

    fn dependency(&self, needer: &Object, name: &[u8]) -> Option<Dependency<'_>> {
        let name = self.settings.expand(name, needer).unwrap_or_else(|| name.to_vec());
        match self.failures.get(&(Some(needer.id), name.clone())) {
            Some(&position) => Some(Dependency::Failed(&self.survey.missing[position].error)),
            None => self.graph().find_name(needer.namespace, &name).map(|node| Dependency::Loaded(node.object.id)),
        }
    }

    pub fn is_preloaded(&self, id: ObjectId) -> bool {
        self.survey.preloads.contains(&id)
    }

    /// How an object was found.
    pub fn rule(&self, id: ObjectId) -> Name {
        let node = &self.graph()[id];
        let rule = self.explainer().name_rule(node.rule);
        Name(match node.loader {
            _ if node.object.role == Role::Loader => text!["interpreter"],
            _ if self.is_preloaded(id) => text!["preloaded; ", rule],
            Some(needer) if node.rule.owner() == Some(needer) => text![node.rule.name()],
            _ => rule,
        })
    }
}
