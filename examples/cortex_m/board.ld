/* Arm's MPS2 and MPS3 boards as QEMU has them. The command line says where each has its memory. */
MEMORY {
    FLASH (rx) : ORIGIN = flash_start, LENGTH = 4M
    RAM (rw) : ORIGIN = ram_start, LENGTH = 512K
}

ENTRY(reset)

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.weights) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : ALIGN(4) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    data_source = LOADADDR(.data);
    .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
