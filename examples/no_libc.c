/* A program without libc that loads a library and calls one of its functions: `no_libc LIBRARY FUNCTION`.
 * The function takes no argument, and its int result becomes the exit status.
 *
 *   cc -nostdlib -ffreestanding -fno-stack-protector -Iinclude examples/no_libc.c \
 *       "$MYLD" -Wl,--dynamic-linker="$MYLD" -o no_libc
 */
#include <asm/unistd.h>
#include <myld.h>

/* The program starts with its arguments on the stack, and with a function that runs the destructors. */
#ifdef __x86_64__
#define CALL_START "mov %rsp, %rdi; mov %rdx, %rsi; call start"

static void system_call(long number, long first, long second, long third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
}
#else
#define CALL_START "mov x1, x0; mov x0, sp; bl start"

static void system_call(long number, long first, long second, long third) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second, x2 __asm__("x2") = third;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
}
#endif

static int fail(const char *message) {
    long length = 0;
    while (message[length])
        length++;
    system_call(__NR_write, 2, (long)message, length);
    system_call(__NR_write, 2, (long)"\n", 1);
    return 125;
}

static int run(long argc, char **argv) {
    if (argc != 3) return fail("usage: no_libc LIBRARY FUNCTION");
    void *library = myld_open(argv[1], MYLD_NOW);
    if (!library) return fail(myld_error());
    int (*function)(void) = (int (*)(void))myld_sym(library, argv[2]);
    if (!function) return fail(myld_error() ?: "the symbol's value is null");
    int status = function();
    return myld_close(library) == 0 ? status : fail(myld_error());
}

/* `finalize` runs the destructors of whatever is still loaded. */
__attribute__((used)) static void start(long *stack, void (*finalize)(void)) {
    int status = run(stack[0], (char **)(stack + 1));
    finalize();
    system_call(__NR_exit_group, status, 0, 0);
}

__asm__(".pushsection .text\n"
        ".globl _start\n"
        "_start: " CALL_START "\n"
        ".popsection");
