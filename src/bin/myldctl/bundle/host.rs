//! What belongs to the machine that a bundle runs on, and not to the one that it is made on.

use std::path::Path;

/// Drivers must fit the host's hardware and kernel. The libraries that dispatch to them are bundled.
pub const DRIVERS: &str = "libGLX_* libEGL_* libGLESv*_nvidia* libgallium* *_dri.so *_gbm.so libvulkan_* libVkLayer_* \
    *_drv_video.so libvdpau_* libnvidia-* libnvcuvid.so* libnvoptix.so* libcuda.so* libamdocl* libamfrt* \
    libMesaOpenCL* libRusticlOpenCL* libigdrcl*";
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
pub const TRUST_STORES: [&str; 3] = [TRUST_FILES, TRUST_KEYSTORES, TRUST_FOLDERS];

/// Its users, its network, its running services, and the lists of its drivers.
const SETTINGS: &str = "/etc/passwd /etc/group /etc/shadow /etc/gshadow /etc/nsswitch.conf /etc/hosts /etc/host.conf \
    /etc/hostname /etc/resolv.conf /etc/gai.conf /etc/localtime /etc/timezone /etc/machine-id /var/lib/dbus/machine-id \
    /run /var/run /etc/glvnd /etc/vulkan /etc/OpenCL /etc/drirc /usr/share/glvnd /usr/share/vulkan /usr/share/drirc.d";

/// Whether a copy of this file would be passed over, or would be wrong on another machine.
pub fn owns(path: &Path) -> bool {
    TRUST_STORES.iter().chain([&SETTINGS]).flat_map(|list| list.split(' ')).any(|own| path.starts_with(own))
}
