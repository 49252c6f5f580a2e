/* The layout of myld itself.
 *
 * Every process pays for each mapping and each dirty page of its loader. So there are just two segments, and what
 * every launch writes to comes together, ahead of the heap's first chunk, which is mostly never touched. */

ENTRY(_start)

PHDRS
{
    headers  PT_PHDR PHDRS;
    code     PT_LOAD FILEHDR PHDRS FLAGS(5);
    data     PT_LOAD FLAGS(6);
    dynamic  PT_DYNAMIC FLAGS(6);
    notes    PT_NOTE FLAGS(4);
    unwind   PT_GNU_EH_FRAME FLAGS(4);
    stack    PT_GNU_STACK FLAGS(6);
    relro    0x6474e552 FLAGS(4); /* PT_GNU_RELRO */
}

SECTIONS
{
    __own_header = .;
    . = SIZEOF_HEADERS;
    .note.gnu.build-id : { *(.note.gnu.build-id) } :code :notes
    .gnu.hash          : { *(.gnu.hash) } :code
    .dynsym            : { *(.dynsym) }
    .gnu.version       : { *(.gnu.version) }
    .gnu.version_d     : { *(.gnu.version_d) }
    .dynstr            : { *(.dynstr) }
    /* The entry stub applies these, and they are all rebases: the link is symbolic, with nothing undefined. */
    .rela.dyn          : { __rebases_start = .; *(.rela.*) __rebases_end = .; }
    .rodata            : { *(.rodata .rodata.*) }
    /* Each 64 KiB that a launch touches is a page fault, so its code comes together: assembly, then Rust. */
    .text              : { *(.text) INCLUDE launch-order.ld *(.text.*) }
    .seldom_read       : { *(.seldom_read) }
    .eh_frame_hdr      : { *(.eh_frame_hdr) } :code :unwind
    .eh_frame          : { KEEP(*(.eh_frame)) } :code
    .gcc_except_table  : { *(.gcc_except_table .gcc_except_table.*) }

    /* Read-only once the launch is over: function tables, and all that libc calls through. */
    . = ALIGN(CONSTANT(MAXPAGESIZE));
    /* GNU ld drops PT_GNU_RELRO from a script that lacks the three DATA_SEGMENT functions. Here they move nothing. */
    . = DATA_SEGMENT_ALIGN(CONSTANT(MAXPAGESIZE), CONSTANT(COMMONPAGESIZE));
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.* .data.DW.ref.*) } :data :relro
    .dynamic     : { *(.dynamic) } :data :relro :dynamic
    .got         : { *(.got .got.plt) . = ALIGN(CONSTANT(MAXPAGESIZE)); } :data :relro
    . = DATA_SEGMENT_RELRO_END(0, .);

    /* Empty in a release build, and then the segment's one mapping of the file is all RELRO. */
    .data : { *(.data .data.*) } :data
    /* Every launch writes to the end of the first thread's area, to the variables, and to the start of the heap. */
    .bss  : { *(.bss.first_thread) *(.bss.*_ZN* .bss..L* .bss.exports .bss) *(.bss.*) }
    . = DATA_SEGMENT_END(.);

    /DISCARD/ : { *(.interp) *(.note.gnu.property) *(.note.GNU-stack) }
}
