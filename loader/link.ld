/* One read-only, executable page or so: the less there is to map, the cheaper each exec. */
ENTRY(_start)
PHDRS {
    text PT_LOAD FILEHDR PHDRS FLAGS(5);
    stack PT_GNU_STACK FLAGS(6);
}
SECTIONS {
    . = SIZEOF_HEADERS;
    .text : { KEEP(*(.self_path)) *(.entry) *(.text .text.*) *(.rodata .rodata.*) } :text
    .rela.dyn : { *(.rela.*) } :text
    /DISCARD/ : { *(.eh_frame*) *(.note*) *(.comment) *(.interp) }
}
ASSERT(SIZEOF(.rela.dyn) == 0, "the loader is never relocated, so it must hold no pointers in static data")
