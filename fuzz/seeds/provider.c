/* What user.c needs from another library. */
int variable = 1;
__thread int per_thread = 2;

int function(void) { return variable + per_thread; }

static int (*choose(void))(void) { return function; }
int indirect(void) __attribute__((ifunc("choose")));
