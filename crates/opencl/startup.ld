/* Keeps together the code that runs when the library is loaded: that of LLVM's options, which is
   spread through all its files. A process that finds its kernels in the cache maps no more of LLVM. */
SECTIONS {
    .text.startup : { *(.text.startup .text.startup.* .text._GLOBAL__sub_I* .text._ZN4llvm2cl*) }
} INSERT BEFORE .text;
