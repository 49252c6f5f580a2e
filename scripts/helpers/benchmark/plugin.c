/* A plug-in for services.cpp. With -DSTORAGE=__thread its counters are thread-local. */
#ifndef STORAGE
#define STORAGE
#endif

static STORAGE long counters[8];

/* Counts its calls. */
long count(void) { return ++counters[1]; }

/* An exception from the callback must pass through this frame. */
long call(long (*callback)(void)) { return callback() + 1; }
