/* One of each kind of symbol and reference. */
extern int variable, absent __attribute__((weak)), unique;
extern __thread int per_thread;
int function(void), indirect(void);

__asm__(".data; .globl unique; .type unique, @gnu_unique_object; .size unique, 4; unique: .long 1; .text");
__attribute__((visibility("protected"))) int protected_function(void) { return 1; }
__thread int own_per_thread = 3;
static int zeros[2000];
void *table[] = {zeros, zeros + 1, zeros + 2, &variable, &absent, &unique, function, protected_function};

static int (*choose(void))(void) { return protected_function; }
static int own_indirect(void) __attribute__((ifunc("choose")));

int use(void) { return variable + per_thread + own_per_thread + function() + indirect() + own_indirect(); }

__attribute__((constructor)) static void construct(void) { zeros[0] = 1; }

#ifdef TEXT_RELOCATION
__asm__(".text; .quad variable");
#endif
