//! The loader's symbols. The processor's version script gives each its version.

use core::arch::global_asm;
use core::mem::offset_of;

use myld::arch::entry_points::tls_get_addr;
use myld::glibc::profile::{MAX_GLOBAL_SIZE, MAX_READ_ONLY_SIZE};
use myld::glibc::rendezvous;
use myld::glibc::variables::{Changing, Exports, Fixed};
use myld::runtime::abi::{FirstUse, api, private};
use myld::runtime::audit;

#[unsafe(link_section = ".data.rel.ro.exports")]
static FIXED: Fixed = bytemuck::zeroed();
#[unsafe(link_section = ".bss.exports")]
static CHANGING: Changing = bytemuck::zeroed();

unsafe extern "C" {
    safe fn _dl_debug_state();
}

pub fn all() -> Exports {
    static DEBUG_STATE: extern "C" fn() = _dl_debug_state;
    Exports { fixed: &FIXED, changing: &CHANGING, debug_state: &DEBUG_STATE }
}

// Symbols that are made in assembly survive link-time optimisation, which takes a binary to export nothing.
macro_rules! variables {
    ($storage:ident: $type:ty { $($name:ident = $field:ident, $size:expr;)* }) => {$(
        global_asm!(
            concat!(".globl ", stringify!($name)),
            concat!(".type ", stringify!($name), ", @object"),
            concat!(".set ", stringify!($name), ", {storage} + {offset}"),
            concat!(".size ", stringify!($name), ", {size}"),
            storage = sym $storage,
            offset = const offset_of!($type, $field),
            size = const $size,
        );
    )*};
}

macro_rules! functions {
    ($($name:ident = $target:expr;)*) => {$(
        global_asm!(
            concat!(".globl ", stringify!($name)),
            concat!(".type ", stringify!($name), ", @function"),
            concat!(stringify!($name), ":"),
            ".cfi_startproc",
            myld::jump_to_target!(),
            ".cfi_endproc",
            concat!(".size ", stringify!($name), ", . - ", stringify!($name)),
            target = sym $target,
        );
    )*};
}

variables!(FIXED: Fixed {
    _rtld_global_ro = rtld_global_ro, MAX_READ_ONLY_SIZE;
    __libc_stack_end = stack_end, 8;
    _dl_argv = argv, 8;
    __pointer_chk_guard = pointer_guard, 8;
    __rseq_offset = rseq_offset, 8;
    __rseq_size = rseq_size, 4;
    __rseq_flags = rseq_flags, 4;
    __libc_enable_secure = enable_secure, 4;
});

variables!(CHANGING: Changing {
    _rtld_global = rtld_global, MAX_GLOBAL_SIZE;
    _r_debug = r_debug, rendezvous::PUBLIC_SIZE;
    __nptl_initial_report_events = report_events, 1;
});

functions! {
    __tls_get_addr = tls_get_addr::<FirstUse>;
    _dl_allocate_tls = private::allocate_tls;
    _dl_allocate_tls_init = private::allocate_tls;
    _dl_deallocate_tls = private::deallocate_tls;
    _dl_get_tls_static_info = private::static_tls_info;
    __nptl_change_stack_perm = private::change_stack_permissions;
    _dl_find_dso_for_object = private::find_link_map;
    __tunable_get_val = private::tunable_value;
    __tunable_is_initialized = private::tunable_is_set;
    _dl_debug_state = private::nothing;
    _dl_audit_preinit = audit::before_main;
    _dl_mcount = audit::count_call;

    _dl_audit_symbind_alt = private::not_provided;
    _dl_rtld_di_serinfo = private::not_provided;
    _dl_exception_create = private::not_provided;
    _dl_exception_create_format = private::not_provided;
    _dl_exception_free = private::not_provided;
    _dl_fatal_printf = private::not_provided;
    _dl_catch_error = private::not_provided;
    _dl_catch_exception = private::not_provided;
    _dl_signal_error = private::not_provided;
    _dl_signal_exception = private::not_provided;

    myld_open = api::open;
    myld_open_fd = api::open_descriptor;
    myld_sym = api::symbol;
    myld_close = api::close;
    myld_error = api::error;
}

myld::processor_exports!(variables, FIXED, functions, private);
