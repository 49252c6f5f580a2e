#include "probe.h"

#include <signal.h>
#include <sys/mman.h>

struct request request;
struct region global, read_only;

void say(const char *name, uint64_t value) {
    printf("%s %#lx\n", name, value);
}

void *need(void *pointer, const char *what) {
    if (!pointer) {
        printf("the probe cannot get %s\n", what);
        exit(1);
    }
    return pointer;
}

void *lookup(const char *name) {
    return need(dlsym(RTLD_DEFAULT, name), name);
}

void unprotect(struct region region) {
    size_t lead = (uintptr_t)region.start % (size_t)getpagesize();
    int failed = mprotect(region.start - lead, lead + region.size, PROT_READ | PROT_WRITE);
    need(failed ? NULL : region.start, "write access to the loader's data");
}

void *in_thread(const pthread_attr_t *attributes, void *(*function)(void *), void *argument) {
    pthread_t thread;
    void *result = NULL;
    int failed = pthread_create(&thread, attributes, function, argument) || pthread_join(thread, &result);
    need(failed ? NULL : &thread, "a thread");
    return result;
}

pthread_attr_t with_given_stack(struct region *stack) {
    pthread_attr_t attributes;
    stack->size = 0x70000;
    stack->start = need(aligned_alloc(0x10000, stack->size), "a stack");
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack->start, stack->size);
    return attributes;
}

static struct region variable(const char *name) {
    Dl_info info;
    void *address = lookup(name), *symbol = NULL;
    dladdr1(address, &info, &symbol, RTLD_DL_SYMENT);
    return (struct region){address, ((ElfW(Sym) *)need(symbol, name))->st_size};
}

/* Newer headers turn strtoul into a function that older libcs lack. */
static size_t decimal(const char *digits) {
    size_t number = 0;
    while (*digits)
        number = 10 * number + (size_t)(*digits++ - '0');
    return number;
}

/* Experiments crash as a matter of course, and must leave no core files or crash reports. */
static void crashed(int number) {
    _exit(128 + number);
}

int main(int count, char **words) {
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    static char buffer[1 << 16];
    if (count < 5)
        return 2;
    for (size_t i = 0; i < COUNT(crashes); i++)
        signal(crashes[i], crashed);
    setvbuf(stdout, buffer, _IOLBF, sizeof buffer);

    request = (struct request){words[2], words[3], words[4], (size_t)count - 5, NULL};
    request.numbers = need(calloc((size_t)count, sizeof(size_t)), "memory");
    for (size_t i = 0; i < request.count; i++)
        request.numbers[i] = decimal(words[5 + i]);
    global = variable("_rtld_global");
    read_only = variable("_rtld_global_ro");

    if (strcmp(words[1], "observe") == 0)
        observe();
    else if (strcmp(words[1], "experiment") == 0)
        experiment();
    else
        self_test();
    return 0;
}
