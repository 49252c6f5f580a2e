/* The library that the probe opens. It needs no other, so that it can be alone in a namespace. */

__asm__(".weak __tls_get_addr");
void plugin_is(const char *stage) __attribute__((weak));

__thread int plugin_count = 7;

int *plugin_counter(void) {
    return &plugin_count;
}

static int answer(void) {
    return 42;
}

__attribute__((used)) static int (*resolve(void))(void) {
    if (plugin_is)
        plugin_is("resolving");
    return answer;
}

static int resolved(void) __attribute__((ifunc("resolve")));

int plugin_answer(void) {
    return resolved();
}

__attribute__((constructor)) static void construct(void) {
    if (plugin_is)
        plugin_is("constructing");
}
