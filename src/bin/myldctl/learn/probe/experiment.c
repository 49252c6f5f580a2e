/* For fields that no value gives away: changes each candidate in a child of its own, and sees whether libc reacts.
 *
 * The first number is an offset that some experiments need, or zero. The others are the candidates. */

#include "probe.h"

#include <sys/wait.h>

#define CONFIRMED 42

/* Unless null, only a call with this first argument counts. */
static const void *volatile expected;

static void reached(const void *argument) {
    _exit(!expected || argument == expected ? CONFIRMED : 0);
}

static void set_word(size_t offset, const void *value) {
    unprotect(read_only);
    *(const void *volatile *)(read_only.start + offset) = value;
}

static void flip(void *link_map, size_t bit) {
    ((volatile unsigned char *)link_map)[bit / 8] ^= (unsigned char)(1 << bit % 8);
}

static int next_object(struct dl_phdr_info *object, size_t size, void *data) {
    (void)object, (void)size, (void)data;
    return 0;
}

static void tls_get_addr_soft(size_t offset) {
    set_word(offset, reached);
    dl_iterate_phdr(next_object, NULL);
}

static void lookup_symbol_x(size_t offset) {
    set_word(offset, reached);
    dlsym(RTLD_DEFAULT, expected = "main");
}

static void find_object(size_t offset) {
    int (*find)(const void *, void *) = dlsym(RTLD_DEFAULT, "_dl_find_object");
    uint64_t result[32];
    set_word(offset, reached);
    if (find)
        find(expected = &request, result);
}

static void libc_freeres(size_t offset) {
    void (*free_resources)(void) = lookup("__libc_freeres");
    set_word(offset, reached);
    free_resources();
}

static void readonly_area(size_t offset) {
    char buffer[8];
    int length;
    set_word(offset, reached);
    __snprintf_chk(buffer, sizeof buffer, 1, sizeof buffer, expected = "%n", &length);
}

/* Some builds obey the table only while another field, the first number, is null. */
static void dlfcn_hook(size_t offset) {
    static const void *table[32];
    for (size_t i = 0; i < COUNT(table); i++)
        table[i] = reached;
    if (request.numbers[0])
        set_word(request.numbers[0], NULL);
    set_word(offset, table);
    dlerror();
}

/* dladdr names the program by argv[0] only while its type says that it is the program. */
static void type_bit(size_t bit) {
    Dl_info info;
    flip(dlopen(NULL, RTLD_NOW), bit);
    if (dladdr(&request, &info) && !*info.dli_fname)
        _exit(CONFIRMED);
}

/* With no program headers, whose count is at the first number, only this bit puts an address inside an object. */
static void contiguous_bit(size_t bit) {
    char *plugin = need(dlopen(request.plugin, RTLD_NOW), "its plug-in");
    void *address = dlsym(plugin, "plugin_answer");
    Dl_info info;
    *(volatile uint16_t *)(plugin + request.numbers[0]) = 0;
    int was_inside = dladdr(address, &info);
    flip(plugin, bit);
    if (was_inside && !dladdr(address, &info))
        _exit(CONFIRMED);
}

static int confirms(void (*trial)(size_t), size_t candidate) {
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        alarm(5);
        trial(candidate);
        _exit(0);
    }
    need(child > 0 && waitpid(child, &status, 0) == child ? &status : NULL, "a child process");
    return WIFEXITED(status) && WEXITSTATUS(status) == CONFIRMED;
}

void experiment(void) {
#define TRIAL(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(size_t);
    } trials[] = {
        TRIAL(tls_get_addr_soft), TRIAL(lookup_symbol_x), TRIAL(find_object), TRIAL(libc_freeres),
        TRIAL(readonly_area),     TRIAL(dlfcn_hook),      TRIAL(type_bit),    TRIAL(contiguous_bit),
    };
    for (size_t i = 0; i < COUNT(trials); i++)
        for (size_t n = 1; n < request.count && strcmp(request.topic, trials[i].name) == 0; n++)
            if (confirms(trials[i].run, request.numbers[n]))
                say("confirmed", request.numbers[n]);
}
