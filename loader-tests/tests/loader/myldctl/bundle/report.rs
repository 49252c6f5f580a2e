//! What the command says, where it can write, and a manifest that has been edited.

use loader_tests::{Lab, host, require, require_own_kernel};

use super::{APP, bundle, sources, try_bundle};
use crate::myldctl::learn::myldctl;

/// The lines below the title that has these words.
fn section(report: &str, title: &str) -> Vec<String> {
    let lines = report.lines().skip_while(|line| !line.contains(title)).skip(1);
    lines.map_while(|line| line.strip_prefix("  ").map(String::from)).collect()
}

#[test]
fn files_that_lose_their_privileges_are_named() {
    require!(host::is_root(), "root");
    let lab = lab!(Lab::new());
    lab.tool("sh -c 'mkdir tools && for name in group capable plain; do cp /bin/true tools/$name; done'");
    lab.tool("sh -c 'chmod u+s source/bin/app && chmod g+s tools/group'");
    let net_raw = "bytes.fromhex('01000002 00200000') + bytes(12)";
    lab.tool(format!("python3 -c \"import os; os.setxattr('tools/capable', 'security.capability', {net_raw})\""));
    let report = bundle(&lab, "--include tools source/bin/app").stdout;
    let named = ["{dir}/source/bin/app", "{dir}/tools/capable", "{dir}/tools/group"];
    assert_eq!(section(&report, "lose their privileges"), named);
}

#[test]
fn it_advises_to_include_only_what_the_bundle_would_then_serve() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    lab.write("real/file", "text");
    lab.write("raw", "");
    lab.tool("ln -s real/file link");
    lab.compile("static", "hide.c -static");
    let words = "--train 'source/bin/app user read link; ./static raw' source/bin/app ./static";
    for included in ["", "--include real --include raw"] {
        let report = try_bundle(&lab, &format!("{included} {words}")).stdout;
        assert_eq!(section(&report, "--include adds one"), ["{dir}/link"]);
        assert_eq!(section(&report, "A static program"), ["{dir}/raw"]);
        assert!(section(&report, "each host has its own").contains(&"/etc/passwd".into()), "{report}");
        lab.tool("rm -r made");
    }
    bundle(&lab, &format!("--include link {words}")).lacks("--include adds one");
    lab.tool("rm -r link real");
    assert_eq!(lab.tool(format!("{APP} show {{dir}}/link")).said(), "text");
}

#[test]
fn training_names_what_is_only_examined_or_opened_for_writing_too() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    ["database", "marker", "log"].iter().for_each(|name| lab.write(name, "text"));
    lab.write("job", "exec 3<>database 4>log 5<>new; test -f marker; ./alias\n");
    lab.tool("ln -s source/bin/app alias");
    let train = "--train 'sh job' --include job sh source/bin/app";
    let report: serde_json::Value = serde_json::from_str(&try_bundle(&lab, &format!("--json {train}")).stdout).unwrap();
    assert_eq!(report["outside"]["files"], serde_json::json!(["{dir}/database", "{dir}/marker"]));
    assert_eq!(report["outside"]["programs"], serde_json::json!(["{dir}/alias"]));
}

#[test]
fn training_names_the_processes_that_it_could_not_watch() {
    require_own_kernel!();
    let lab = lab!(Lab::public());
    lab.program("hide", "hide.c -DHIDES");
    lab.write("closed/secret", "");
    lab.tool(format!("cp '{}' '{}' .", host::myldctl().display(), host::loader().display()));
    lab.tool("sh -c 'chmod -R a+rwX . && chmod 0 closed/secret'");
    let user = if host::is_root() { host::AS_NOBODY } else { "" };
    let train = format!("./hide; {} source/bin/app", host::SYSTEM_LOADER);
    let train = format!("{train}; tail -f --pid=$PPID /dev/null >/dev/null 2>&1 & source/bin/app host \"sleep 0.1\"");
    let words = format!("--loader ./myld --output made --include closed --train '{train}' ./hide source/bin/app");
    let outcome = lab.tool(format!("{user} env XDG_DATA_HOME={{dir}}/data ./myldctl bundle {words}"));
    outcome.shows("^  hide: it hides from tracers").shows("^  tail: it outlived").shows("^  app: another program");
    assert_eq!(section(&outcome.stdout, "as you cannot read them"), ["{dir}/closed/secret"]);
    outcome.lacks("--include-private");
}

#[test]
fn the_output_may_be_a_mount_point_or_the_working_folder() {
    require!(host::is_root() && host::can_unshare_mounts(), "CAP_SYS_ADMIN");
    let lab = lab!(Lab::new());
    lab.program("tools/lacking", "app.c source/lib/liba.so");
    let script = format!(
        r#"
        mkdir mounted bound here
        mount -t tmpfs none mounted && mkdir mounted/lost+found && mount --bind bound bound
        for output in mounted bound; do
            {bundle} --output $output --include tools cat && exit 1
            [[ $(ls -A $output) != *[^a-z+]* && ! -e $output/bin ]]
            {bundle} --output $output source/bin/app >/dev/null
            LD_DEBUG=cache $output/bin/app who 2>&1 | grep -o -e '^a$' -e 'prebuilt hit'
            ls -A $output | grep -F .myld && exit 1
        done
        cd here && {bundle} --output . ../source/bin/app >/dev/null && bin/app who
        "#,
        bundle = myldctl("bundle"),
    );
    lab.write("script", script);
    assert_eq!(lab.tool("unshare --mount bash -e script").said(), "prebuilt hit a prebuilt hit a a");
}

#[test]
fn a_manifest_holds_whatever_an_editor_does_to_its_lines() {
    let lab = lab!(Lab::new());
    lab.write("data ", "bundled");
    bundle(&lab, "--include 'data ' source/bin/app");
    lab.tool("rm 'data '");
    lab.edit("a b:c/myld/manifest", |text| *text = String::from_utf8_lossy(text).replace('\n', " \t\r\n").into());
    let outcome = lab.tool(format!("env LD_DEBUG=cache {APP} who iconv show '{{dir}}/data '"));
    assert_eq!(outcome.shows("cache: prebuilt hit").said(), "a ą bundled");
}
