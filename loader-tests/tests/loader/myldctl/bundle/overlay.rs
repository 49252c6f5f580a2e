//! Included files among the host's own files and links, as the usual commands see them.

use loader_tests::{Lab, host, require, require_own_kernel};

use crate::myldctl::learn::myldctl;

/// Runs a script in which `bundle` makes the folder `made`.
fn said_by(lab: &Lab, prefix: &str, script: &str) -> String {
    let bundle = myldctl("bundle --output made");
    lab.write("script", format!("export XDG_DATA_HOME=$PWD/journal\nbundle() {{ {bundle} \"$@\" >&2; }}\n{script}"));
    lab.tool(format!("{prefix} bash -eo pipefail script")).said()
}

#[test]
fn a_hosts_file_is_not_deleted_by_a_program_that_has_read_the_bundles() {
    require!(host::testing_myld() && host::is_root() && host::can_unshare_mounts(), "CAP_SYS_ADMIN");
    require_own_kernel!();
    let script = "
        mount -t tmpfs none /opt && mkdir /opt/app
        for name in packed moved equal removed; do echo bundled >/opt/app/$name; done
        bundle --include /opt/app gzip mv rm
        for name in packed moved removed; do echo hosts >/opt/app/$name; done
        touch -d 2001-01-01 /opt/app/equal
        made/bin/gzip /opt/app/packed || true
        made/bin/mv /opt/app/moved . || true
        made/bin/gzip /opt/app/equal
        made/bin/rm /opt/app/removed
        [[ ! -e /opt/app/equal && ! -e /opt/app/removed ]]
        cat /opt/app/packed /opt/app/moved && zcat /opt/app/equal.gz";
    assert_eq!(said_by(&Lab::new(), "unshare --mount", script), "hosts hosts bundled");
}

#[test]
fn dots_come_after_the_links_before_them() {
    require!(host::testing_myld(), "myld as the loader under test");
    require_own_kernel!();
    let script = "
        mkdir -p data/releases/v1 other/deep
        echo top >data/file && echo release >data/releases/file && echo other >other/file
        ln -s releases/v1 data/current
        bundle --include data cat tee
        rm -r data
        made/bin/cat data/current/../file
        mkdir -p data && ln -s ../other/deep data/away
        made/bin/cat data/away/../file
        echo saved | made/bin/tee data/away/../file >/dev/null
        made/bin/cat other/file data/file";
    assert_eq!(said_by(&Lab::new(), "", script), "release other saved top");
}

#[test]
fn a_hosts_link_leads_to_an_included_file() {
    require!(host::testing_myld(), "myld as the loader under test");
    let script = "
        mkdir data && echo bundled >data/file
        bundle --include data cat
        rm -r data && ln -s data/file to-file && ln -s data to-folder
        made/bin/cat to-file to-folder/file";
    assert_eq!(said_by(&Lab::new(), "", script), "bundled bundled");
}

#[test]
fn a_folder_can_be_removed_with_the_links_in_it() {
    require!(host::testing_myld(), "myld as the loader under test");
    require_own_kernel!();
    let script = "
        mkdir data && touch data/file && ln -s file data/link
        bundle --include data rm ls
        rm -r data
        made/bin/rm data/file && made/bin/ls data
        made/bin/rm -r data && made/bin/ls data || echo gone";
    assert_eq!(said_by(&Lab::new(), "", script), "link gone");
}

#[test]
fn an_included_prefix_lists_only_its_own_files() {
    require!(host::testing_myld(), "myld as the loader under test");
    let script = "
        install -D /bin/ls prefix/bin/ls && mkdir prefix/lib && touch prefix/lib/module
        bundle --include prefix prefix/bin/ls cat
        ls -R $PWD/prefix >listed && rm -r prefix
        made/bin/ls -R $PWD/prefix | diff listed - && echo same";
    assert_eq!(said_by(&Lab::new(), "", script), "same");
}
