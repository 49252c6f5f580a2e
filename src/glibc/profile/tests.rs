use super::installed::Glibc;
use super::*;

#[cfg(target_arch = "x86_64")]
const DEBIAN_12: &str = include_str!("../../../profiles/debian-12.profile");
#[cfg(target_arch = "aarch64")]
const DEBIAN_12: &str = include_str!("../../../profiles/aarch64/debian-12.profile");

fn parse(text: String) -> Result<&'static Profile, String> {
    Profile::parse(text.leak().as_bytes()).map(|profile| &*Box::leak(profile.into())).map_err(|why| why.to_string())
}

/// All that a profile says, apart from where its text is.
fn contents(profile: &Profile) -> String {
    let Profile {
        source: _,
        version,
        build_id,
        is_tied,
        rseq_size,
        global,
        read_only,
        link_map,
        thread,
        cpu,
        tunables,
    } = profile;
    let texts: (_, Vec<_>) = (
        profile.value_of("cpu.preferred_bits").split_ascii_whitespace().collect::<Vec<_>>(),
        profile.described_tunables().collect(),
    );
    format!("{:?}", (version, build_id, is_tied, rseq_size, global, read_only, link_map, thread, cpu, tunables, texts))
}

/// `text` with `setting` in place of the line that has its key.
fn replacing(text: &str, setting: &str) -> String {
    let key = setting.split(' ').next();
    let kept = text.lines().filter(|line| line.split(' ').next() != key);
    kept.chain([setting]).collect::<Vec<_>>().join("\n")
}

#[test]
#[cfg(target_arch = "x86_64")]
fn debian_12_comes_first() {
    use super::processor::Preference;
    let profile = &BUILT_IN[0];
    assert_eq!(profile.name(), "debian-12");
    assert_eq!(profile.fingerprint().to_string(), "glibc 2.36 (thread size 2368, stack_used 4264, tls_modid 1152)");
    assert_eq!((profile.read_only.dlfcn_hook, profile.read_only.vdso_getrandom), (872, None));
    assert_eq!(profile.link_map.ld_readonly_bit, 822 * 8 + 5);
    assert_eq!(profile.cpu.mask(Preference::FastUnalignedAvxLoad), 1 << 9);
    assert_eq!(profile.cpu.mask(Preference::NoStosb), 0);
    assert_eq!(profile.described_tunables().nth(3).unwrap().alias, "MALLOC_PERTURB_");
}

#[test]
fn spacing_and_comments_do_not_matter() {
    let text = format!("\n  # comment\n{}", DEBIAN_12.replace(' ', "   ").replace('\n', " \r\n  "));
    assert_eq!(contents(parse(text).unwrap()), contents(&BUILT_IN[0]));
}

#[test]
fn tabs_separate_as_spaces_do() {
    let profile = parse(DEBIAN_12.replace(' ', "\t")).unwrap();
    assert_eq!((profile.name(), contents(profile)), ("debian-12", contents(&BUILT_IN[0])));
}

/// The file is profiles/debian-12.profile as release 0.1.0 had it, and must never be edited.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_file_of_the_released_format_loads() {
    let released = parse(include_str!("released.profile").into()).unwrap();
    assert_eq!((released.build_id, released.link_map.libname, released.link_map.info_gnu_hash), (None, 56, 696));
    let today = parse(DEBIAN_12.replace("\nmade_from", "\n#")).unwrap();
    assert_eq!(contents(released), contents(today));
}

#[test]
fn a_built_in_profile_is_what_its_text_says() {
    for profile in BUILT_IN {
        assert_eq!(contents(profile), contents(parse(profile.text().into()).unwrap()));
    }
    assert_eq!(BUILT_IN[0].text(), DEBIAN_12);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_bad_setting_is_named() {
    for (setting, problem) in [
        ("global.size 6152", "is out of range"),
        ("read_only.size 1800", "is out of range"),
        ("link_map.size 4104", "is out of range"),
        ("thread.size 2376", "is misaligned"),
        ("global.load_lock 4304", "lies outside its struct"),
        ("global.nns 8", "lies outside its struct"),
        ("global.nns 18446744073709551615", "is out of range"),
        ("read_only.cpu_features 424", "lies outside its struct"),
        ("read_only.auxv 108", "is misaligned"),
        ("link_map.type_bit 6567", "is misaligned"),
        ("link_map.contiguous_bit 9536", "lies outside its struct"),
        ("cpu.level1_icache_size 392", "lies outside its struct"),
        ("link_map.info 1024", "lies outside its struct"),
        ("made_from abc", "has a malformed value"),
        ("thread.tid seven", "has a malformed value"),
        ("thread.tid 720 724", "has a malformed value"),
        ("thread.typo 720", "is unknown, repeated or excluded by another key"),
    ] {
        let key = setting.split(' ').next().unwrap();
        assert_eq!(parse(replacing(DEBIAN_12, setting)).err(), Some(format!("`{key}` {problem}")));
    }
}

#[test]
fn a_bad_file_is_refused() {
    let error = |text: String| parse(text).err().unwrap();
    assert_eq!(error(String::new()), "`name` is missing");
    assert_eq!(error(DEBIAN_12.replace("thread.user_stack", "#")), "`thread.user_stack` is missing");
    assert!(error(format!("{DEBIAN_12}thread.stack_mode 1556")).starts_with("`thread.user_stack` is unknown"));
    assert!(error(format!("{DEBIAN_12}rseq_size 20")).starts_with("`rseq_size` is unknown, repeated"));
    assert_eq!(error(format!("{DEBIAN_12}tunable a.b string 0 0 1")), "`a.b` has a malformed value");
    assert!(error(DEBIAN_12.to_owned() + &"tunable a.b size 0 1 0\n".repeat(64)).contains("more than"));
    assert!(error(DEBIAN_12.repeat(2)).contains("more than"));
    assert_eq!(Profile::parse(b"\xff").err().unwrap().to_string(), "the file is not UTF-8 text");
}

#[test]
fn a_truncated_file_is_refused() {
    let first_tunable = DEBIAN_12.find("\ntunable ").unwrap();
    assert!((0..first_tunable).all(|length| Profile::parse(&DEBIAN_12.as_bytes()[..length]).is_err()));
}

#[test]
fn each_libc_fits_one_profile() {
    for glibc in Glibc::all() {
        let own = glibc.profile();
        for other in BUILT_IN {
            assert_eq!(glibc.identify(Some(other)).unwrap().name(), own.name());
        }
    }
}

#[test]
fn an_unsupported_libc_is_explained() {
    let host = Glibc::under("/".into());
    let identify_with = |symbol: &str, bytes: Option<&'static [u8]>| {
        let symbol_bytes = |name: &[u8]| if name == symbol.as_bytes() { bytes } else { host.symbol_bytes(name) };
        let libc = Evidence { symbol_bytes: &symbol_bytes, build_id: None, numbering: &|| None, sets_tunables: false };
        identify(&libc, None).err().unwrap().to_string()
    };
    assert_eq!(identify_with("__nptl_version", None), "this libc is older than glibc 2.34");
    assert!(identify_with("__nptl_version", Some(b"2.99\0")).starts_with("no profile describes glibc 2.99 (thread"));
    assert!(identify_with("getauxval", Some(&[0xc3])).contains("but its getauxval does not use offset"));
}

#[test]
fn an_extra_profile_wins_if_it_fits() {
    let host = Glibc::under("/".into());
    let extra = replacing(&host.profile().text().replace("\nmade_from", "\n#"), "name extra");
    let chosen = |text| host.identify(Some(parse(text).unwrap())).unwrap().name();
    assert_eq!(chosen(replacing(&extra, "build_id 0123")), host.profile().name());
    assert_eq!(chosen(format!("tunable glibc.first int32 0 1 0\n{extra}")), host.profile().name());
    assert_eq!(chosen(replacing(&extra, "read_only.dlfcn_hook 328")), host.profile().name());
    assert_eq!(chosen(format!("{extra}\ntunable glibc.last int32 0 1 0")), "extra");
    assert_eq!(chosen(extra), "extra");
}

#[test]
fn a_profile_is_refused_on_the_other_processor() {
    use super::format::{ProfileFor, aarch64, x86_64};
    let x86 = include_bytes!("../../../profiles/debian-12.profile");
    let arm = include_bytes!("../../../profiles/aarch64/debian-12.profile");
    assert_eq!(ProfileFor::<aarch64::CpuLayout>::parse(arm).unwrap().cpu.mops, Some(15));
    assert_eq!(ProfileFor::<aarch64::CpuLayout>::parse(x86).unwrap_err().to_string(), "`cpu.midr_el1` is missing");
    assert_eq!(ProfileFor::<x86_64::CpuLayout>::parse(arm).unwrap_err().to_string(), "`cpu.leaves` is missing");
}
