//! An initramfs gets whatever the link leads to, but no learned profile. With glibc's loader beside it, myld can
//! always hand over there.

use super::state;

/// Each builder's file, what it is to say, and its mode.
pub fn hooks() -> [(&'static str, String, u32); 2] {
    let glibcs = state::diverted(state::link());
    let (glibcs, origin) = (glibcs.display(), "# From `myldctl install`: the loader that myld hands over to.");
    let script = format!(
        "#!/bin/sh\n{origin}\n[ \"$1\" != prereqs ] || exit 0\n\
        . /usr/share/initramfs-tools/hook-functions\ncopy_file loader {glibcs} || [ $? = 1 ]\n"
    );
    let setting = format!("{origin}\ninstall_items+=\" {glibcs} \"\n");
    [("/etc/initramfs-tools/hooks/myld", script, 0o755), ("/etc/dracut.conf.d/myld.conf", setting, 0o644)]
}
