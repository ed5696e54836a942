// A plugin for QEMU 7 that adds up executed instructions in the first word of a file.
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

// Debian ships no header for the plugin interface.
typedef void OnTranslation(uint64_t plugin, void *block);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, OnTranslation *callback);
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int op, void *to, uint64_t amount);
size_t qemu_plugin_tb_n_insns(void *block);
enum { ADD_U64 };

int qemu_plugin_version = 1;
static uint64_t *total;

static void count(uint64_t plugin, void *block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, ADD_U64, total, qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(uint64_t plugin, void *info, int argc, char **argv) {
    int file = open(getenv("INSTRUCTION_COUNTER"), O_RDWR);
    total = mmap(NULL, sizeof *total, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, count);
    return total == MAP_FAILED;
}
