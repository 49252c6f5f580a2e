//! `myldctl tree`: what a file loads, and the rule that finds each library.

mod dot;
mod text;

use std::collections::HashSet;
use std::process::ExitCode;

use myld::arch::machine::{OTHER, OWN};
use myld::object::{Object, ObjectId};
use myld::search::Rule;
use myld::text::split_path;
use serde::Serialize;

use crate::finding::Finding;
use crate::inspect::{Dependency, Inspection};
use crate::output::{self, Format, Name};
use crate::packages;
use crate::target::FileArguments;

const EXAMPLES: &str = "\
Each library stands under the object that makes it load. Exits with 1 if one cannot be loaded.

Examples:
  myldctl tree /usr/bin/curl
  myldctl tree --dot /usr/bin/curl | dot -Tsvg > curl.svg";

/// Nearly everything needs these, and saying so each time would bury the rest.
const RUNTIME: [&[u8]; 6] =
    [b"libc.so.6", b"libm.so.6", b"libgcc_s.so.1", b"libstdc++.so.6", OWN.loader_soname, OTHER.loader_soname];

/// Show what a file loads, and the rule that finds each library
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    file: FileArguments,
    /// Print a graph for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    /// Show every need of the C and C++ runtime libraries, not just the first
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    /// The file first, then the libraries in the order in which symbols are looked up.
    objects: Vec<Entry>,
    faults: Vec<Finding>,
}

#[derive(Serialize)]
struct Entry {
    name: Name,
    path: Name,
    rule: Name,
    needs: Vec<Need>,
    /// Whether the system's own configuration finds it.
    #[serde(skip)]
    is_system: bool,
}

#[derive(Serialize)]
struct Need {
    name: Name,
    /// An index into `objects`; none if it cannot be loaded.
    object: Option<usize>,
    /// Whether this is the need that makes it load.
    first: bool,
    #[serde(skip)]
    is_not_found: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut report = Report::new(&args.file.inspect()?);
    if !args.all && !args.format.json {
        let is_shown = |need: &Need| need.first || need.object.is_none() || !RUNTIME.contains(&&*need.name.0);
        report.objects.iter_mut().for_each(|entry| entry.needs.retain(is_shown));
    }
    if args.dot {
        output::print(|out| dot::write(out, &report))?;
    } else {
        args.format.print(&report, text::write)?;
    }
    Ok(if report.faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Report {
    fn new(inspection: &Inspection) -> Report {
        let graph = inspection.graph();
        let mut positions = vec![None; graph.id_limit()];
        inspection.objects().enumerate().for_each(|(position, object)| positions[object.id.index()] = Some(position));
        let mut seen = HashSet::from([ObjectId::PROGRAM.index()]);
        let mut entry = |object: &Object| {
            let node = &graph[object.id];
            let need = |(name, dependency): (&[u8], Dependency)| match dependency {
                Dependency::Loaded(id) => {
                    let first = seen.insert(id.index());
                    Need { name: Name::of(name), object: positions[id.index()], first, is_not_found: false }
                }
                Dependency::Failed(error) => {
                    Need { name: Name::of(name), object: None, first: false, is_not_found: error.is_not_found() }
                }
            };
            Entry {
                name: Name::of(split_path(node.names.first().map_or(object.path(), Vec::as_slice)).1),
                path: Name::of(object.path()),
                rule: inspection.rule(object.id),
                needs: inspection.needs(object).into_iter().map(need).collect(),
                is_system: matches!(node.rule, Rule::LdCache | Rule::SystemFolder) || Some(object.id) == graph.loader,
            }
        };
        let objects = inspection.objects().map(&mut entry).collect();
        let mut faults = Finding::of_files(inspection, &mut inspection.explainer());
        packages::advise(&inspection.settings.files, &mut faults);
        Report { objects, faults }
    }
}

impl Need {
    fn failure(&self) -> &'static str {
        if self.is_not_found { "not found" } else { "cannot be loaded" }
    }
}
