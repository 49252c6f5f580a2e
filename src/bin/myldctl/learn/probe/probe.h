/* The program that `myldctl learn` runs on a libc. It reports and tries things; myldctl draws the conclusions.
 *
 * It must start on glibc 2.34 wherever it was compiled, so whatever is newer or private is looked up by name. */

#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default"), noinline))
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The command line is MODE TOPIC PLUGIN RIGID_PLUGIN NUMBER... */
struct request {
    const char *topic;
    const char *plugin;
    /* The same library, with a read-only dynamic section. */
    const char *rigid_plugin;
    size_t count;
    size_t *numbers;
};

struct region {
    char *start;
    size_t size;
};

extern struct request request;
/* _rtld_global and _rtld_global_ro. */
extern struct region global, read_only;

void observe(void);
void experiment(void);
void self_test(void);

/* Prints a line of the report. */
void say(const char *name, uint64_t value);
/* Ends the probe unless it has `pointer`. */
void *need(void *pointer, const char *what);
void *lookup(const char *name);
void unprotect(struct region region);
/* Runs `function` in a thread to its end. */
void *in_thread(const pthread_attr_t *attributes, void *(*function)(void *), void *argument);
/* For a thread on a stack that libc did not make. */
pthread_attr_t with_given_stack(struct region *stack);

/* The plug-in calls this from its IFUNC resolver and its constructor. */
void plugin_is(const char *stage);

int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *owner);
int __snprintf_chk(char *buffer, size_t length, int level, size_t room, const char *format, ...);
