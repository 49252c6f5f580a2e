/* Calls a one-line function CALLS times. */
unsigned step(unsigned count);

int main(void) {
    unsigned count = 0;
    for (unsigned call = 0; call < CALLS; call++)
        count = step(count);
    return count != CALLS;
}
