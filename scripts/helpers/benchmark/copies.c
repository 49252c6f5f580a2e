/* copies COUNT PROGRAM [ARGUMENT...]: starts copies of a program that stops itself, and prints how many KiB of the
   machine's memory each takes. It is linked statically, so that LD_PRELOAD and myld reach only the copies. */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Unlike AnonPages and smaps, the first two also count the parts of a huge page that nothing maps. */
static const char *const COUNTERS[] = {
    "Active(anon):", "Inactive(anon):", "PageTables:", "KernelStack:", "SUnreclaim:",
};
enum { STEADY_KIB = 256, STEP_MICROSECONDS = 200000, MOST_STEPS = 15 };

static long kib_in_use(void) {
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file) err(1, "/proc/meminfo");
    char name[64];
    long kib, total = 0;
    while (fscanf(file, "%63s %ld%*[^\n]", name, &kib) == 2)
        for (size_t at = 0; at < sizeof COUNTERS / sizeof *COUNTERS; at++)
            if (!strcmp(name, COUNTERS[at])) total += kib;
    fclose(file);
    return total;
}

/* The kernel frees part of a process only some time after it has ended. */
static long steady_kib_in_use(void) {
    long now = kib_in_use();
    for (int step = 0; step < MOST_STEPS; step++) {
        long before = now;
        usleep(STEP_MICROSECONDS);
        now = kib_in_use();
        if (labs(now - before) <= STEADY_KIB) break;
    }
    return now;
}

static pid_t start_copy(char **words) {
    pid_t copy = fork();
    if (copy < 0) err(1, "fork");
    if (copy == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execv(words[0], words);
        err(1, "%s", words[0]);
    }
    int status;
    if (waitpid(copy, &status, WUNTRACED) != copy || !WIFSTOPPED(status)) errx(1, "%s did not stop", words[0]);
    return copy;
}

int main(int argc, char **argv) {
    int count = argc > 2 ? atoi(argv[1]) : 0;
    if (count < 1) errx(2, "usage: copies COUNT PROGRAM [ARGUMENT...]");
    pid_t copies[count];
    long before = steady_kib_in_use();
    for (int at = 0; at < count; at++) copies[at] = start_copy(argv + 2);
    printf("%f\n", (double)(steady_kib_in_use() - before) / count);
    for (int at = 0; at < count; at++) kill(copies[at], SIGKILL);
    while (wait(NULL) > 0) {}
}
