//! `myldctl libc`: keeping newer glibcs, for the programs that the system's is too old for.

mod converters;
mod deb;
mod draft;
mod listing;
mod sources;
mod store;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Subcommand, ValueHint};
use myld::release::Release;

pub use self::converters::gconv_table;
use self::draft::SetDraft;
pub use self::listing::{AddedSet, added_sets};
use self::sources::SourceFiles;
use self::store::SetStore;
use crate::output::{self, Format};
use crate::system::LoaderChoice;
use crate::target::parse_release;

const EXAMPLES: &str = "\
Examples:
  myldctl libc add libc6_*.deb libstdc++6_*.deb libgcc-s1_*.deb   packages of a newer Debian
  myldctl libc add /srv/image                                     the root of an unpacked container image
  micromamba create -p ./new -c conda-forge sysroot_linux-64=2.39 libstdcxx && myldctl libc add ./new";

/// Keep newer glibcs, on which myld runs the programs that the system's is too old for
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: LibcCommand,
}

#[derive(Subcommand)]
enum LibcCommand {
    /// Copy a glibc of 2.34 or later, with libstdc++ and libgcc_s if they are there. Runs its code, in a self-test
    ///
    /// Root's copy serves every user, and is kept in /var/lib/myld/libc; another user's is in $XDG_DATA_HOME/myld/libc.
    /// It replaces an earlier copy of the same release. Nothing is downloaded.
    #[command(after_help = EXAMPLES)]
    Add {
        /// A .deb file, a root, a sysroot, a conda environment or a folder of libraries, that you trust
        #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        loader: LoaderChoice,
    },
    /// Show the added glibcs, in the order in which a launch tries them
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Delete a glibc that you have added
    Remove {
        /// Such as 2.41
        #[arg(value_parser = parse_release)]
        release: Release,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        LibcCommand::Add { paths, loader } => {
            let (loader, files) = (loader.find()?, SourceFiles::find(&paths)?);
            let mut store = SetStore::create()?;
            let draft = SetDraft::copy(&files, store.home())?;
            draft.test(&loader)?;
            let added = AddedSet::of(&store.add(draft)?);
            output::print(|out| writeln!(out, "added {added}"))?;
        }
        LibcCommand::List { format } => format.print(&added_sets(), |out, sets| listing::write(out, sets))?,
        LibcCommand::Remove { release } => {
            let removed = AddedSet::of(&SetStore::holding(release)?.remove(release)?);
            output::print(|out| writeln!(out, "removed glibc {} from {}", removed.release, removed.folder))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
