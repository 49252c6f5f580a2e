dnl The checks of a small C project.
AC_INIT([sample], [1.0])
AC_CONFIG_HEADERS([config.h])
AC_PROG_CC
AC_PROG_AWK
AC_PROG_EGREP
AC_PROG_LN_S
AC_PROG_RANLIB
AC_PROG_SED
AC_SYS_LARGEFILE
AC_C_BIGENDIAN
AC_C_INLINE
AC_CHECK_HEADERS([fcntl.h limits.h locale.h poll.h pthread.h sys/event.h sys/mman.h sys/socket.h termios.h windows.h])
AC_TYPE_PID_T
AC_TYPE_SIZE_T
AC_CHECK_SIZEOF([long])
AC_CHECK_MEMBERS([struct stat.st_mtim])
AC_SEARCH_LIBS([cos], [m])
AC_CHECK_FUNCS([clock_gettime getrandom kqueue memmem mkstemp pipe2 posix_spawn realpath setlocale strndup])
AC_FUNC_FORK
AC_OUTPUT
