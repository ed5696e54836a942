// Threads on Linux and Android, and how many are worth starting.

typedef size_t Thread;
typedef global void *File;

int atoi(const global char *text);
int fclose(File file);
global char *fgets(global char *line, int size, File file);
File fopen(const global char *path, constant char *mode);
global char *getenv(constant char *name);
int pthread_create(global Thread *thread, global void *attributes, Code start, global void *argument);
int pthread_join(Thread thread, global void *result);
int sched_getaffinity(int process, size_t size, private ulong *mask);
global char *strstr(const global char *text, constant char *part);
// C's `long` is as wide as a pointer.
ptrdiff_t strtol(const global char *text, global char *private *end, int base);

Code address_of_work(void);

static bool start_helper(private Thread *thread, global Job *job) {
    return pthread_create(GLOBAL(thread), NULL, address_of_work(), job) == 0;
}

static void join(private Thread *thread) { pthread_join(*thread, NULL); }

#define LINE_BYTES 1024

// Copies the text with its terminator, and returns the address of the terminator's copy.
NOINLINE static global char *append(global char *end, constant char *text) {
    LOOP while ((*end = *text++)) end++;
    return end;
}

// The first two numbers of a file in the folder that `path` names up to `end`. Any that is missing is 0.
NOINLINE static long2 read_numbers(global char *path, global char *end, constant char *name) {
    append(end, name);
    File file = fopen(path, "re");
    if (!file) return 0;
    char storage[64];
    global char *text = fgets(GLOBAL(storage), sizeof storage, file);
    fclose(file);
    if (!text) return 0;
    long first = strtol(text, &text, 10);
    return (long2)(first, strtol(text, NULL, 10));
}

// The least quota, in whole cores, of a control group and of those above it. A container may see
// only the upper folders.
static long least_quota(const global char *group, bool is_version_1) {
    char storage[LINE_BYTES + 64];
    global char *path = GLOBAL(storage);
    global char *root = append(path, is_version_1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    global char *end = root;
    LOOP while (*group && *group != '\n') *end++ = *group++;
    long cores = MOST_THREADS;
    LOOP for (*end = '/'; end >= root; end--) {
        if (end > root && *end != '/') continue;
        long2 limit = read_numbers(path, end, is_version_1 ? "/cpu.cfs_quota_us" : "/cpu.max");
        long period = is_version_1 ? read_numbers(path, end, "/cpu.cfs_period_us").x : limit.y;
        if (limit.x > 0 && period > 0) cores = clamp(limit.x / period, 1l, cores);
    }
    return cores;
}

// Each line is `number:controllers:group`, and version 2 names no controllers.
NOINLINE static int cpu_quota(void) {
    File file = fopen(GLOBAL("/proc/self/cgroup"), "re");
    if (!file) return MOST_THREADS;
    long cores = MOST_THREADS;
    char storage[LINE_BYTES];
    LOOP for (global char *line; (line = fgets(GLOBAL(storage), LINE_BYTES, file));) {
        global char *colon = strstr(line, ":/");
        if (!colon || colon == line) continue;
        bool is_version_1 = colon[-1] != ':';
        colon[0] = ',';
        if (!is_version_1 || strstr(line, ":cpu,") || strstr(line, ",cpu,"))
            cores = min(cores, least_quota(colon + 1, is_version_1));
    }
    fclose(file);
    return cores;
}

NOINLINE static int thread_count(void) {
    global char *setting = getenv("MANYLANE_THREADS");
    int chosen = setting ? atoi(setting) : 0;
    if (chosen > 0) return chosen;

    ulong mask[16];
    if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
    int cores = 0;
    LOOP for (int word = 0; word < 16; word++) cores += popcount(mask[word]);

    // Reading the files takes longer than a small pipeline does, so it is done once.
    static global atomic_int quota;
    if (!atomic_load(&quota)) atomic_store(&quota, cpu_quota());
    return min(cores, atomic_load(&quota));
}
