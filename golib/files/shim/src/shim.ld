OUTPUT_FORMAT(binary)
SECTIONS {
	. = 0x10000;
	.entry : { *(.entry) }
	/* An earlier shim's code may lie between them. Then come the rules and the table's header. */
	. = 0x14040;
	.code : { *(.text*) *(.rodata*) }
	.data : { *(.data*) *(.bss*) }
	/DISCARD/ : { *(.note*) *(.comment) }
	ASSERT(SIZEOF(.code) <= 0x5000, "the code leaves too little of the first mapping to the table")
	ASSERT(SIZEOF(.data) == 0, "the shim's pages cannot be written")
}
