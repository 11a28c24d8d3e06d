OUTPUT_FORMAT(binary)
SECTIONS {
	. = 0x10000;
	.code : { *(.entry) *(.text*) *(.rodata*) }
	.data : { *(.data*) *(.bss*) }
	/DISCARD/ : { *(.note*) *(.comment) }
	ASSERT(SIZEOF(.code) <= 0x3000, "the code runs into the rules")
	ASSERT(SIZEOF(.data) == 0, "the shim's pages cannot be written")
}
