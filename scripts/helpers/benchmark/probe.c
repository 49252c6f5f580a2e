/* Preloaded, this ends a process as soon as it is loaded. With -DWEIGH it first prints the memory in use, and with
   -DIDLE it stops until it is killed. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

__attribute__((constructor)) static void leave(void) {
#ifdef WEIGH
    char totals[1024];
    ssize_t length = read(open("/proc/self/smaps_rollup", O_RDONLY), totals, sizeof totals);
    if (length <= 0 || write(STDOUT_FILENO, totals, length) != length) _exit(1);
#endif
#ifdef IDLE
    kill(getpid(), SIGSTOP);
#endif
    _exit(0);
}
