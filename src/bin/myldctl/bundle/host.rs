//! What belongs to the machine that a bundle runs on, and not to the one that it is made on.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use myld::object::Role;
use myld::search::bundle::key;
use myld::text;

use super::contents::{Contents, Item, Kind};
use super::libraries::Libraries;
use crate::system;

/// Drivers must fit the host's hardware and kernel. The libraries that dispatch to them are bundled.
pub const DRIVERS: &str = "libGLX_* libEGL_* libGLESv*_nvidia* libgallium* *_dri.so *_gbm.so libvulkan_* libVkLayer_* \
    *_drv_video.so libvdpau_* libnvidia-* libnvcuvid.so* libnvoptix.so* libcuda.so* libamdocl* libamfrt* \
    libMesaOpenCL* libRusticlOpenCL* libigdrcl*";
/// A file that opens a driver has one of these words: its own name if it dispatches to drivers, or else the driver's.
const DRIVER_WORDS: &str =
    "libGL libEGL libgbm libgallium libvulkan libVk libva. libvdpau libnv libcuda libOpenCL libam";
/// The host's nsswitch.conf may name any. Those that the bundle has come first.
pub const NSS_MODULES: &str = "libnss_*.so.2";

/// The trusted certificates in one file, as Debian, the RHEL family, SUSE, Alpine and OpenSSL itself have them.
const TRUST_FILES: &str = "/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \
    /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /etc/ssl/ca-bundle.pem /var/lib/ca-certificates/ca-bundle.pem \
    /etc/ssl/cert.pem /etc/pki/tls/cert.pem /etc/pki/tls/cacert.pem /usr/lib/ssl/cert.pem /usr/local/ssl/cert.pem";
/// Java's, in a format of its own.
const TRUST_KEYSTORES: &str = "/etc/ssl/certs/java/cacerts /etc/pki/java/cacerts /etc/pki/ca-trust/extracted/java/cacerts \
    /var/lib/ca-certificates/java-cacerts";
/// With a file for each certificate.
const TRUST_FOLDERS: &str = "/etc/ssl/certs /etc/pki/tls/certs /usr/lib/ssl/certs /usr/local/ssl/certs";
/// The folders come last, since the first line that covers a path counts.
const TRUST_STORES: [&str; 3] = [TRUST_FILES, TRUST_KEYSTORES, TRUST_FOLDERS];

/// Its users, its network, its running services, and the lists of its drivers.
const SETTINGS: &str = "/etc/passwd /etc/group /etc/shadow /etc/gshadow /etc/nsswitch.conf /etc/hosts /etc/host.conf \
    /etc/hostname /etc/resolv.conf /etc/gai.conf /etc/localtime /etc/timezone /etc/machine-id /var/lib/dbus/machine-id \
    /run /var/run /etc/glvnd /etc/vulkan /etc/OpenCL /etc/drirc /usr/share/glvnd /usr/share/vulkan /usr/share/drirc.d";

/// Programs ask for it where they need UTF-8, and NixOS, Alpine and small containers have no locale at all.
const UTF8_LOCALE_NAMES: [&str; 2] = ["/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"];

/// Has the programs find the host's trust store wherever that lies, and gives them the locale that a host may lack.
pub fn add_aliases(libraries: &Libraries, contents: &mut Contents) -> Result<()> {
    if libraries.libc().is_none() {
        return Ok(());
    }
    TRUST_STORES.iter().try_for_each(|paths| contents.manifest.add(key::ALIAS, paths.as_bytes()))?;
    let Some(locale) = UTF8_LOCALE_NAMES.map(Path::new).into_iter().find(|path| path.is_dir()) else {
        log::warn!("this system has no {}, so C.UTF-8 will work only where the host has it", UTF8_LOCALE_NAMES[0]);
        return Ok(());
    };
    if contents.manifest.redirects(locale) {
        return Ok(());
    }
    contents.include(locale, false)?;
    let place = contents.manifest.place(locale);
    contents.manifest.add(key::ALIAS, &text![UTF8_LOCALE_NAMES[0], " ", place.as_os_str().as_bytes()])
}

/// A bundle that has no use for the host's drivers keeps its own libraries, however new the host's are.
pub fn note_unused_drivers(named: &[OsString], libraries: &Libraries, contents: &mut Contents) -> Result<()> {
    if !libraries.hosts.is_empty() || contents.items.values().any(may_open_driver) {
        return Ok(());
    }
    let unused: Vec<_> = DRIVERS.split(' ').filter(|pattern| named.iter().all(|it| it != pattern)).collect();
    contents.manifest.add(key::UNUSED, unused.join(" ").as_bytes())
}

/// A program may be told any name. A library knows what it looks for.
fn may_open_driver(item: &Item) -> bool {
    let imports_dlopen = || {
        let Ok(object) = system::map_file(&item.source, Role::Program) else { return false };
        // The link editor may have made the name the end of a longer one.
        text::items(object.tables().strings, b"\0").any(|name| name.ends_with(b"dlopen") || name.ends_with(b"dlmopen"))
    };
    let names_driver = |bytes: Vec<u8>| {
        let mut names = (0..bytes.len()).map(|start| &bytes[start..]).filter(|rest| rest.starts_with(b"lib"));
        names.any(|name| DRIVER_WORDS.split(' ').any(|word| name.starts_with(word.as_bytes())))
    };
    match item.kind {
        Kind::Program => imports_dlopen(),
        Kind::File => imports_dlopen() && fs::read(&item.source).is_ok_and(names_driver),
        _ => false,
    }
}

/// Whether a copy of this file would be passed over, or would be wrong on another machine.
pub fn owns(path: &Path) -> bool {
    TRUST_STORES.iter().chain([&SETTINGS]).flat_map(|list| list.split(' ')).any(|own| path.starts_with(own))
}
