/* Uses what libc needs its loader for. Each topic must print the same under myld as under libc's own loader. */

#include "probe.h"

#include <ctype.h>
#include <execinfo.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

/* The expression names its own line. */
#define SHOW(expression) say(#expression, (uint64_t)(expression))

static __thread int own_counter = 3;
static _Atomic int is_done;
static int constructed;

__attribute__((constructor)) static void construct(void) {
    constructed++;
}

static void *open_plugin(void) {
    return need(dlopen(request.plugin, RTLD_LAZY), "its plug-in");
}

/* Where in its object an address lies. */
static uintptr_t offset_of(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? (uintptr_t)address - (uintptr_t)info.dli_fbase : 0;
}

static void say_of_word(const char *name, size_t offset, uint64_t value) {
    printf("%s %zu: %#lx\n", name, offset, value);
}

static void start_up(void) {
    char buffer[8];
    int length = 0;
    SHOW(constructed);
    SHOW(sysconf(_SC_PAGESIZE));
    SHOW(sysconf(_SC_CLK_TCK));
    SHOW(sysconf(_SC_MINSIGSTKSZ));
    SHOW(getauxval(AT_UID));
    SHOW(toupper(*request.topic));
    SHOW(__snprintf_chk(buffer, sizeof buffer, 1, sizeof buffer, "ab%n", &length) + length);
    open_plugin();
    ((void (*)(void))lookup("__libc_freeres"))();
    _exit(0);
}

static void *lock(void *mutex) {
    return (void *)(intptr_t)pthread_mutex_lock(mutex);
}

static void *has_own_stack(void *unused) {
    pthread_attr_t attributes;
    void *start;
    size_t size;
    int known = !pthread_getattr_np(pthread_self(), &attributes) && !pthread_attr_getstack(&attributes, &start, &size);
    return (void *)(uintptr_t)(known && (uintptr_t)&unused - (uintptr_t)start < size);
}

static void *outlive(void *main_thread) {
    SHOW(pthread_join((pthread_t)main_thread, NULL));
    SHOW(is_done);
    _exit(0);
}

static void threads(void) {
    pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
    pthread_mutexattr_t robust;
    pthread_mutex_t mutex;
    pthread_key_t key;
    int cpu = 0;
    pthread_t thread;
    struct region stack;
    pthread_attr_t given = with_given_stack(&stack);
    SHOW(has_own_stack(NULL));
    SHOW(in_thread(NULL, has_own_stack, NULL));
    SHOW(in_thread(&given, has_own_stack, NULL));
    SHOW(pthread_rwlock_wrlock(&rwlock) || pthread_rwlock_trywrlock(&rwlock) != EBUSY);
    SHOW(pthread_rwlock_rdlock(&rwlock));
    SHOW(pthread_key_create(&key, NULL) || pthread_setspecific(key, &key) || pthread_getspecific(key) != &key);
    SHOW(*(uint32_t *)lookup("__rseq_size"));
    SHOW(syscall(SYS_getcpu, &cpu, NULL, NULL) || sched_getcpu() != cpu);

    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    if (pthread_mutex_init(&mutex, &robust) == 0) {
        SHOW(pthread_mutex_lock(&mutex) || pthread_mutex_unlock(&mutex));
        SHOW(in_thread(NULL, lock, &mutex));
        SHOW(pthread_mutex_trylock(&mutex));
        SHOW(pthread_mutex_unlock(&mutex));
    }

    /* A join of the main thread must wait for its end. */
    need(pthread_create(&thread, NULL, outlive, (void *)pthread_self()) ? NULL : &thread, "a thread");
    usleep(20000);
    is_done = 1;
    syscall(SYS_exit, 0);
}

static void *count_up(void *plugin) {
    int *(*counter)(void) = dlsym(plugin, "plugin_counter");
    return (void *)(intptr_t)(100 * own_counter++ + (*counter())++);
}

static int has_tls_at(struct dl_phdr_info *object, size_t size, void *address) {
    (void)size;
    return object->dlpi_tls_modid != 0 && object->dlpi_tls_data == address;
}

static void destroy(void *unused) {
    (void)unused;
}

static void tls(void) {
    void *plugin = open_plugin();
    int *(*counter)(void) = dlsym(plugin, "plugin_counter");
    SHOW(count_up(plugin));
    SHOW(count_up(plugin));
    /* The second thread gets the first one's stack. */
    SHOW(in_thread(NULL, count_up, plugin));
    SHOW(in_thread(NULL, count_up, plugin));
    /* glibc reports no block that has only been reached through a TLS descriptor. */
    SHOW(dlsym(plugin, "plugin_count") == counter());
    SHOW(dl_iterate_phdr(has_tls_at, counter()));
    __cxa_thread_atexit_impl(destroy, NULL, counter);
    dlclose(plugin);
    SHOW(dlopen(request.plugin, RTLD_LAZY | RTLD_NOLOAD) != NULL);
}

static int count_objects(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    return (int)(object->dlpi_adds - object->dlpi_subs);
}

/* It calls dl_iterate_phdr again, since that lock must nest. */
static int show_plugin(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    if (strcmp(object->dlpi_name, request.plugin) == 0) {
        SHOW(object->dlpi_phnum);
        SHOW((uintptr_t)object->dlpi_phdr - object->dlpi_addr);
        SHOW(dl_iterate_phdr(count_objects, NULL));
    }
    return 0;
}

static void opening(void) {
    void *plugin = open_plugin(), *guest;
    int (*answer)(void) = need(dlsym(plugin, "plugin_answer"), "a symbol");
    Dl_info info;
    Lmid_t namespace = 0;
    SHOW(answer());
    SHOW(dladdr(answer, &info) && strcmp(info.dli_sname, "plugin_answer") == 0);
    SHOW(dladdr1(answer, &info, &guest, RTLD_DL_LINKMAP) && guest == plugin);
    SHOW(dlvsym(RTLD_DEFAULT, "dlopen", "GLIBC_2.34") == dlsym(RTLD_NEXT, "dlopen"));
    SHOW(dlopen("/dev/null/absent", RTLD_NOW) || !dlerror() || dlerror());
    dl_iterate_phdr(show_plugin, NULL);
    SHOW(dlclose(plugin));
    SHOW(dl_iterate_phdr(count_objects, NULL));
    guest = need(dlmopen(LM_ID_NEWLM, request.plugin, RTLD_NOW), "a namespace");
    SHOW(dlinfo(guest, RTLD_DI_LMID, &namespace) || namespace != 1);
}

static void *wait_for_signals(void *unused) {
    while (!is_done)
        poll(NULL, 0, 1);
    return unused;
}

static void *fork_and_go_on(void *unused) {
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        alarm(10);
        SHOW(in_thread(NULL, count_up, open_plugin()));
        SHOW(setegid(getegid()));
        _exit(0);
    }
    SHOW(waitpid(child, &status, 0) == child ? status : -1);
    return unused;
}

static void forking(void) {
    pthread_t thread;
    need(pthread_create(&thread, NULL, wait_for_signals, NULL) ? NULL : &thread, "a thread");
    fork_and_go_on(NULL);
    in_thread(NULL, fork_and_go_on, NULL);
}

static void *change_ids(void *unused) {
    while (!is_done) {
        /* Even if the call is refused, the signal has been sent. */
        (void)!setegid(getegid());
        usleep(1000);
    }
    return unused;
}

/* libc has every thread make the call, by a signal. That shows even where the ids cannot change. */
static void setxid(void) {
    pthread_t thread;
    need(pthread_create(&thread, NULL, change_ids, NULL) ? NULL : &thread, "a thread");
    SHOW(poll(NULL, 0, 5000) < 0 && errno == EINTR);
    is_done = 1;
    pthread_join(thread, NULL);
}

static void note_set(const void *value) {
    (void)value;
    is_done = 1;
}

/* The numbers are ids. */
static void tunables(void) {
    void (*get)(uint32_t, uint64_t *, void (*)(const void *)) = lookup("__tunable_get_val");
    unsigned char *volatile block = need(malloc(3000), "memory");
    SHOW(block[100]);
    block = need(malloc(100000), "memory");
    SHOW(mallinfo2().hblks);
    for (size_t i = 0; i < request.count; i++) {
        /* What stays of this shows the width that was stored. */
        uint64_t value = UINT64_MAX;
        is_done = 0;
        get((uint32_t)request.numbers[i], &value, note_set);
        say_of_word(is_done ? "set tunable" : "tunable", request.numbers[i], value);
    }
}

/* The numbers are the offsets of ints in _rtld_global_ro. */
static void processor(void) {
    static const char *const chosen[] = {"memcpy", "memmove", "memset", "memcmp", "strlen", "strchr", "strcmp"};
    enum { SIZE = 4 << 20 };
    char *volatile from = need(malloc(SIZE), "memory"), *volatile to = need(malloc(SIZE), "memory");
    for (size_t i = 0; i < request.count; i++)
        say_of_word("_rtld_global_ro at", request.numbers[i], *(uint32_t *)(read_only.start + request.numbers[i]));
    for (size_t i = 0; i < COUNT(chosen); i++)
        say(chosen[i], offset_of(lookup(chosen[i])));
    for (int name = _SC_LEVEL1_ICACHE_SIZE; name <= _SC_LEVEL4_CACHE_LINESIZE; name++)
        say_of_word("sysconf", (size_t)name, (uint64_t)sysconf(name));
    SHOW(getauxval(AT_HWCAP));
    SHOW(getauxval(AT_HWCAP2));
    SHOW(memcmp(memcpy(to, memset(from, 1, SIZE), SIZE), from, SIZE));
}

/* The numbers are the offsets of pointers into the vDSO. */
static void vdso(void) {
    void **words = (void **)read_only.start;
    struct timespec now;
    struct timeval day;
    char bytes[16];
    for (size_t i = 0; i < request.count; i++)
        say_of_word("vDSO pointer at", request.numbers[i], offset_of(words[request.numbers[i] / sizeof *words]));
    SHOW(offset_of(lookup("time")));
    SHOW(offset_of(lookup("gettimeofday")));
    SHOW(clock_getres(CLOCK_MONOTONIC, &now));
    SHOW(clock_gettime(CLOCK_REALTIME, &now) || gettimeofday(&day, NULL) || labs(day.tv_sec - now.tv_sec) > 60);
    SHOW(labs(time(NULL) - now.tv_sec) > 60);
    SHOW(getrandom(bytes, sizeof bytes, GRND_NONBLOCK));
}

/* Without libgcc_s there are no frames, but still the names of two addresses. */
EXPORTED void unwinding(void) {
    int (*find)(const void *, uintptr_t *) = dlsym(RTLD_DEFAULT, "_dl_find_object");
    void *frames[32] = {dlsym(open_plugin(), "plugin_answer"), lookup("qsort")};
    int count = 2 + backtrace(frames + 2, COUNT(frames) - 2);
    char **names = need(backtrace_symbols(frames, count), "memory");
    for (int i = 0; i < count; i++) {
        /* Flags, start, end, link map and unwind table. */
        uintptr_t found[32];
        printf("%.*s\n", (int)strcspn(names[i], "["), names[i]);
        if (find && find(frames[i], found) == 0)
            SHOW(found[4] - found[1]);
    }
}

void self_test(void) {
    static const struct {
        const char *name;
        void (*run)(void);
    } topics[] = {
        {"start-up", start_up},   {"threads", threads},     {"TLS", tls},           {"dlopen", opening},
        {"fork", forking},        {"setxid", setxid},       {"tunables", tunables}, {"vDSO", vdso},
        {"processor", processor}, {"backtrace", unwinding},
    };
    for (size_t i = 0; i < COUNT(topics); i++)
        if (strcmp(request.topic, topics[i].name) == 0) {
            topics[i].run();
            return;
        }
    need(NULL, request.topic);
}
