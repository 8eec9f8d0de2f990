/* One read-only, executable mapping: the less there is to map, the cheaper each exec. */
ENTRY(_start)
PHDRS {
    text PT_LOAD FILEHDR PHDRS FLAGS(5);
    stack PT_GNU_STACK FLAGS(6);
}
SECTIONS {
    . = SIZEOF_HEADERS;
    /* The entry point comes right after the path, and is aligned. */
    .text : { . += 2; KEEP(*(.self_path)) HIDDEN(path_end = .); *(.entry) *(.text .text.*) *(.rodata .rodata.*) } :text
    .rela.dyn : { *(.rela.*) } :text
    .dynamic : { *(.dynamic) } :text
    .dynsym : { *(.dynsym) } :text
    .dynstr : { *(.dynstr) } :text
    .got : { *(.got .got.plt) } :text
    .gnu.hash : { *(.gnu.hash) } :text
    .stub 4096 : {
        KEEP(*(.stub)) *(.between_calls)
        /* Two pages that a process makes its own when it installs the stub. */
        . = ALIGN(4096);
        HIDDEN(trampolines = .);
        . += 4096;
        HIDDEN(buffer_address = .);
        . += 4096;
    } :text =0
    /DISCARD/ : { *(.eh_frame*) *(.note*) *(.comment) *(.interp) }
}
ASSERT(SIZEOF(.rela.dyn) == 0, "the loader is never relocated, so it must hold no pointers in static data")
ASSERT(path_end == _start, "the supervisor finds the path just before the entry point")
