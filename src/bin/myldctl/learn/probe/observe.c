/* Dumps the loader's structures at telling moments, with the values that their fields should have. */

#include "probe.h"

#include <fpu_control.h>
#include <semaphore.h>
#include <sys/auxv.h>

/* More than any link map. */
#define LINK_MAP_DUMP 4096
#define DESTRUCTORS 5
#define GUARD_SIZE 0x50000
#define MARKER 0x10000

static int is_observing;
static __thread volatile int is_joining;

static void say_of(const char *subject, const char *name, uint64_t value) {
    printf("%s.%s %#lx\n", subject, name, value);
}

static void dump(const char *name, const void *start, size_t size) {
    say_of(name, "address", (uintptr_t)start);
    printf("%s =", name);
    for (size_t i = 0; i < size; i++)
        printf("%02x", ((const unsigned char *)start)[i]);
    putchar('\n');
}

static void dump_global(const char *moment) {
    dump(moment, global.start, global.size);
}

EXPORTED void plugin_is(const char *stage) {
    if (is_observing)
        dump_global(stage);
}

/* libc has the loader free a thread's TLS while it holds the lock on its stacks. */
EXPORTED void free(void *block) {
    extern void __libc_free(void *);
    if (is_joining) {
        is_joining = 0;
        dump_global("freeing_stack");
    }
    __libc_free(block);
}

static int dump_while_iterating(struct dl_phdr_info *object, size_t size, void *moment) {
    (void)size;
    dump_global(moment);
    say_of(moment, "adds", object->dlpi_adds);
    return 1;
}

/* What libc tells debuggers of a member: its width, count and offset. */
static uint32_t published(const char *member) {
    char name[80];
    snprintf(name, sizeof name, "_thread_db_%s", member);
    uint32_t offset = ((uint32_t *)lookup(name))[2];
    say(member, offset);
    return offset;
}

/* With a marker in every field, each function that returns a field tells where it lies. */
static void find_by_markers(void) {
    void (*static_tls)(size_t *, size_t *) = lookup("_dl_get_tls_static_info");
    char *saved = memcpy(need(malloc(read_only.size), "memory"), read_only.start, read_only.size);
    size_t tls_size, tls_align;
    unprotect(read_only);
    for (uint32_t offset = 0; offset < read_only.size; offset += 4)
        *(volatile uint32_t *)(read_only.start + offset) = MARKER + offset;
    static_tls(&tls_size, &tls_align);
    struct {
        const char *name;
        uint64_t value;
    } seen[] = {
        {"pagesize", (uint64_t)sysconf(_SC_PAGESIZE)},
        {"minsigstacksize", (uint64_t)sysconf(_SC_MINSIGSTKSZ)},
        {"clktck", (uint64_t)sysconf(_SC_CLK_TCK)},
        {"level1_icache_size", (uint64_t)sysconf(_SC_LEVEL1_ICACHE_SIZE)},
        {"hwcap", getauxval(AT_HWCAP)},
        {"hwcap2", getauxval(AT_HWCAP2)},
        {"tls_static_size", tls_size},
        {"tls_static_align", tls_align},
    };
    memcpy(read_only.start, saved, read_only.size);
    for (size_t i = 0; i < COUNT(seen); i++)
        say_of("marked", seen[i].name, (uint32_t)seen[i].value - MARKER);
}

static void describe_process(void) {
    char **auxv = environ;
    while (*auxv++) {
    }
    say("auxv", (uintptr_t)auxv);
    say("tid", (uint64_t)gettid());
    say("stack_end", *(uintptr_t *)lookup("__libc_stack_end"));
    say("fpu_control", _FPU_DEFAULT);
    say("vdso", getauxval(AT_SYSINFO_EHDR));
    say("rseq_offset", *(uint64_t *)lookup("__rseq_offset"));
    say("rseq_size", *(uint32_t *)lookup("__rseq_size"));
    say("dtv", *(uint64_t *)((char *)pthread_self() + published("pthread_dtvp")));
    for (void **word = (void **)read_only.start; (char *)word < read_only.start + read_only.size; word++) {
        Dl_info info;
        if (dladdr(*word, &info) && info.dli_saddr == *word)
            say_of("symbol", info.dli_sname, (uintptr_t)*word);
    }
#ifdef __x86_64__
    say("cpu_features", ((uintptr_t (*)(unsigned))lookup("_dl_x86_get_cpu_features"))(0));
    say("first_leaf", ((uintptr_t (*)(unsigned))lookup("__x86_get_cpuid_feature_leaf"))(0));
#endif
}

static void describe_tables(const char *name, const struct link_map *map) {
    for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB)
            say_of(name, "strtab_entry", (uintptr_t)entry);
        if (entry->d_tag != DT_GNU_HASH)
            continue;
        /* The loader adds the bias in place, unless the dynamic section is read-only. */
        uintptr_t address = entry->d_un.d_ptr + (entry->d_un.d_ptr < map->l_addr ? map->l_addr : 0);
        const uint32_t *header = (uint32_t *)address;
        uintptr_t buckets = address + 16 + header[2] * sizeof(ElfW(Addr));
        say_of(name, "info_gnu_hash", (uintptr_t)entry);
        say_of(name, "nbuckets", header[0]);
        say_of(name, "gnu_buckets", buckets);
        say_of(name, "gnu_chain_zero", buckets + 4 * (uintptr_t)header[0] - 4 * (uintptr_t)header[1]);
    }
}

/* The kernel refuses a path that cannot be read, where we would crash. */
static size_t readable_size(const char *start, size_t size) {
    size_t first_page = (size_t)getpagesize() - (uintptr_t)start % (size_t)getpagesize();
    int goes_on = size <= first_page || access(start + first_page, F_OK) == 0 || errno != EFAULT;
    return goes_on ? size : first_page;
}

static void describe_object(const char *name, const struct link_map *map) {
    Dl_info info;
    const ElfW(Ehdr) *header = need(dladdr(map->l_ld, &info) ? info.dli_fbase : NULL, name);
    const ElfW(Phdr) *segments = (void *)((char *)header + header->e_phoff);
    uintptr_t end = 0;
    for (size_t i = 0; i < header->e_phnum; i++)
        end = segments[i].p_type == PT_LOAD ? segments[i].p_vaddr + segments[i].p_memsz : end;
    dump(name, map, readable_size((const char *)map, LINK_MAP_DUMP));
    say_of(name, "phdr", (uintptr_t)segments);
    say_of(name, "phnum", header->e_phnum);
    say_of(name, "entry", map->l_addr + header->e_entry);
    say_of(name, "map_start", (uintptr_t)header);
    say_of(name, "map_end", map->l_addr + end);
    describe_tables(name, map);
}

static struct link_map *object_at(const void *address, const char *name) {
    Dl_info info;
    void *map = NULL;
    dladdr1(address, &info, &map, RTLD_DL_LINKMAP);
    return need(map, name);
}

static void do_nothing(void *argument) {
    (void)argument;
}

static void observe_objects(void) {
    is_observing = 1;
    void *plugin = need(dlopen(request.plugin, RTLD_NOW), "its plug-in");
    is_observing = 0;
    void *rigid = need(dlopen(request.rigid_plugin, RTLD_NOW), "its plug-in");
    /* So that the number of loads differs from the number of objects. */
    dlclose(rigid);
    rigid = need(dlopen(request.rigid_plugin, RTLD_NOW), "its plug-in");
    dl_iterate_phdr(dump_while_iterating, "one_namespace");
    void *guest = need(dlmopen(LM_ID_NEWLM, request.plugin, RTLD_NOW), "a namespace");
    dl_iterate_phdr(dump_while_iterating, "two_namespaces");
    void *second_guest = need(dlmopen(LM_ID_NEWLM, request.plugin, RTLD_NOW), "a namespace");
    dump_global("three_namespaces");
    for (int i = 0; i < DESTRUCTORS; i++)
        __cxa_thread_atexit_impl(do_nothing, NULL, dlsym(plugin, "plugin_answer"));
    say("destructors", DESTRUCTORS);

    describe_object("program", object_at(&request, "the program"));
    describe_object("libc", object_at(lookup("__nptl_version"), "libc"));
    describe_object("loader", object_at(global.start, "the loader"));
    describe_object("vdso_map", object_at((void *)getauxval(AT_SYSINFO_EHDR), "the vDSO"));
    describe_object("plugin", plugin);
    describe_object("rigid", rigid);
    describe_object("guest", guest);
    describe_object("second_guest", second_guest);
}

static sem_t dumped;

static void *dump_thread(void *name) {
    dump(name, (void *)pthread_self(), *(uint32_t *)lookup("_thread_db_sizeof_pthread"));
    return NULL;
}

static void *dump_detached_thread(void *name) {
    dump_thread(name);
    sem_post(&dumped);
    return NULL;
}

static void observe_threads(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    struct region stack;
    dump_thread("main_thread");

    pthread_attr_init(&attributes);
    pthread_attr_setguardsize(&attributes, GUARD_SIZE);
    in_thread(&attributes, dump_thread, "guarded_thread");
    say("guard_size", GUARD_SIZE);
    dump_global("stack_cached");

    attributes = with_given_stack(&stack);
    say("given_stack", (uintptr_t)stack.start);
    say("given_stack_size", stack.size);
    need(pthread_create(&thread, &attributes, dump_thread, "given_thread") ? NULL : &thread, "a thread");
    is_joining = 1;
    pthread_join(thread, NULL);

    sem_init(&dumped, 0, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    need(pthread_create(&thread, &attributes, dump_detached_thread, "detached_thread") ? NULL : &thread, "a thread");
    sem_wait(&dumped);
}

void observe(void) {
    static const char *const members[] = {
        "pthread_list", "pthread_tid", "pthread_specific", "pthread_report_events",
        "link_map_l_tls_modid", "link_map_l_tls_offset",
        "rtld_global__dl_stack_used", "rtld_global__dl_stack_user", "rtld_global__dl_tls_dtv_slotinfo_list",
    };
    dump_global("start");
    dump("read_only", read_only.start, read_only.size);
    if (strcmp(request.topic, "start") == 0)
        return;
    for (size_t i = 0; i < COUNT(members); i++)
        published(members[i]);
    describe_process();
    find_by_markers();
    observe_objects();
    observe_threads();
}
