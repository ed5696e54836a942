// Large blocks that stay between calls, on Linux and Android. The C library would map them afresh
// each time, and faulting their pages in costs more than computing their contents.
//
// They are kept until the program exits or this code is unloaded. The lock is only ever tried, so no
// thread waits for it, and a fork while it is held costs the child no more than speed.

#define LEAST_KEPT_BYTES (64 << 10)
#define MOST_KEPT_BYTES (64 << 20)
#define PLACES 32

// The start of a block. The size counts it too.
typedef struct __attribute__((aligned(16))) {
    size_t size;
} Header;

Code address_of_end_heap(void);

static global struct {
    atomic_int is_locked;
    bool ends_at_unload;
    uint misses;
    size_t bytes;
    global Header *blocks[PLACES];
} heap;

static bool try_lock_heap(void) { return !atomic_exchange(&heap.is_locked, 1); }
static void unlock_heap(void) { atomic_store(&heap.is_locked, 0); }

// Empties a place, and returns its block or null.
static global Header *take_block(int place) {
    global Header *block = heap.blocks[place];
    heap.blocks[place] = NULL;
    if (block) heap.bytes -= block->size;
    return block;
}

// It keeps the lock, so nothing is kept afterwards.
void end_heap(global void *unused) {
    if (!try_lock_heap()) return;
    LOOP for (int place = 0; place < PLACES; place++) free(take_block(place));
}

static global Header *reuse_block(size_t size) {
    LOOP for (int place = 0; place < PLACES; place++)
        if (heap.blocks[place] && heap.blocks[place]->size - size < size) return take_block(place);
    // Each miss frees the next place in turn, so blocks of sizes that are no longer used do not stay.
    free(take_block(heap.misses++ % PLACES));
    return NULL;
}

static bool keep_block(global Header *block) {
    if (heap.bytes + block->size > MOST_KEPT_BYTES) return false;
    LOOP for (int place = 0; place < PLACES; place++) {
        if (heap.blocks[place]) continue;
        heap.blocks[place] = block;
        heap.bytes += block->size;
        if (!heap.ends_at_unload) at_unload(address_of_end_heap());
        heap.ends_at_unload = true;
        return true;
    }
    return false;
}

NOINLINE global void *allocate_kept(size_t wanted) {
    size_t size = wanted + sizeof(Header);
    global Header *block = NULL;
    if (size >= LEAST_KEPT_BYTES && try_lock_heap()) {
        block = reuse_block(size);
        unlock_heap();
    }
    if (!block && (block = malloc(size))) block->size = size;
    return block ? block + 1 : NULL;
}

NOINLINE void free_kept(global void *memory) {
    global Header *block = (global Header *)memory - 1;
    bool is_kept = false;
    if (block->size >= LEAST_KEPT_BYTES && try_lock_heap()) {
        is_kept = keep_block(block);
        unlock_heap();
    }
    if (!is_kept) free(block);
}
