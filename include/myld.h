/* Loading libraries through myld, with or without libc. docs/api.md says how to link against it.
 *
 * Handles and errors are shared with <dlfcn.h>, and the flags have the values of their RTLD_ namesakes.
 */
#ifndef MYLD_H
#define MYLD_H

/* A mode has one of these two, */
#define MYLD_LAZY 0x1 /* Bind each function at its first call. */
#define MYLD_NOW 0x2  /* Bind all functions now, and fail if one is missing. */
/* and any of these. */
#define MYLD_NOLOAD 0x4      /* Only succeed if the library is loaded already. */
#define MYLD_DEEPBIND 0x8    /* Let the library find its own symbols before the program's. */
#define MYLD_GLOBAL 0x100    /* Offer its symbols to the libraries that are loaded later. */
#define MYLD_NODELETE 0x1000 /* Never unload it. */

/* For myld_sym, in place of a handle. */
#define MYLD_DEFAULT ((void *)0) /* Search as the caller's own references do. */
#define MYLD_NEXT ((void *)-1L)  /* Search the objects that come after the caller. */

#ifdef __cplusplus
extern "C" {
#endif

/* Loads a library and all that it needs, and runs their constructors. A name without a slash is searched for, and a
 * null one means the program. Returns a handle, or null. */
void *myld_open(const char *name, int mode);

/* The same for a file that is open for reading, such as a memfd. The descriptor stays the caller's, keeps its offset,
 * and may be closed at once. The file must not change while it is loaded. */
void *myld_open_fd(int descriptor, int mode);

/* The address of a symbol in the library or in one that it needs, or null. */
void *myld_sym(void *handle, const char *name);

/* Undoes one myld_open or myld_open_fd, and unloads what nothing uses any more. Returns 0, or -1. */
int myld_close(void *handle);

/* Why this thread's last call failed. Null if it succeeded, or if the error has been fetched before.
 * The text lasts until the thread's next call. */
const char *myld_error(void);

#ifdef __cplusplus
}
#endif

#endif
