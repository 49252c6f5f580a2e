/* services JOB FOLDER LOADED REPEATS: opens FOLDER/0.so and up, LOADED in all, then repeats one of the loader's
   services and prints what one repeat costs. Every answer of the loader is checked. */
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <time.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#define CHECK(condition) ((condition) ? (void)0 : errx(1, "line %d: %s", __LINE__, #condition))

using Count = long (*)();

static std::vector<std::string> paths;
static std::vector<void *> handles;
static std::vector<Count> counts;
static size_t repeats;

static double nanoseconds(clockid_t clock) {
    timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

/* Processor time leaves out the wait for a core, which would swamp a thread's short life. */
template <typename Step> static double time_each(Step step) {
    double began = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    for (size_t at = 0; at < repeats; at++) step(at);
    return (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - began) / repeats;
}

static void *open_plugin(const std::string &path, int scope = RTLD_LOCAL) {
    void *handle = dlopen(path.c_str(), RTLD_NOW | scope);
    if (!handle) errx(1, "%s", dlerror());
    return handle;
}

static std::string plugin_path(const char *folder, size_t number) {
    return std::string(folder) + "/" + std::to_string(number) + ".so";
}

template <int scope> static double open_more() {
    return time_each([](size_t at) { open_plugin(paths.at(handles.size() + at), scope); });
}

static double close_oldest_first() {
    double cost = time_each([](size_t at) { CHECK(dlclose(handles.at(at)) == 0); });
    CHECK(!dlopen(paths[repeats - 1].c_str(), RTLD_NOW | RTLD_NOLOAD));
    return cost;
}

/* A count of one shows that the plug-in was really unloaded. */
static double open_use_and_close() {
    return time_each([](size_t) {
        void *handle = open_plugin(paths[handles.size()]);
        CHECK(((Count)dlsym(handle, "count"))() == 1);
        CHECK(dlclose(handle) == 0);
    });
}

static double open_again() {
    return time_each([](size_t at) {
        size_t number = at % handles.size();
        CHECK(open_plugin(paths[number]) == handles[number]);
    });
}

static double fail_to_open() {
    return time_each([](size_t) { CHECK(!dlopen("libabsent.so.1", RTLD_NOW)); });
}

static double fail_and_ask_why() {
    return time_each([](size_t) { CHECK(!dlopen("libabsent.so.1", RTLD_NOW) && strstr(dlerror(), "libabsent.so.1")); });
}

static double look_up_in_plugin() {
    return time_each([](size_t at) {
        size_t number = at % handles.size();
        CHECK(dlsym(handles[number], "count") == (void *)counts[number]);
    });
}

static double look_up_globally() {
    return time_each([](size_t) { CHECK(dlsym(RTLD_DEFAULT, "getenv") == (void *)getenv); });
}

static double look_up_in_vain() {
    return time_each([](size_t at) { CHECK(!dlsym(handles[at % handles.size()], "absent")); });
}

static double find_object() {
    return time_each([](size_t at) {
        // A prime stride keeps one search from predicting the next.
        void *address = (void *)counts[at * 7919 % counts.size()];
        dl_find_object found;
        CHECK(_dl_find_object(address, &found) == 0);
        CHECK(found.dlfo_map_start <= address && address < found.dlfo_map_end);
    });
}

static double throw_through_plugin() {
    auto call = (long (*)(Count))dlsym(handles[handles.size() / 2], "call");
    size_t caught = 0;
    double cost = time_each([&](size_t) {
        try {
            call([]() -> long { throw 1; });
        } catch (int) {
            caught++;
        }
    });
    CHECK(caught == repeats);
    return cost;
}

static pthread_t start_thread(void *(*body)(void *)) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 128 << 10) == 0);
    CHECK(pthread_create(&thread, &attributes, body, nullptr) == 0);
    pthread_attr_destroy(&attributes);
    return thread;
}

static void *use_last_plugin(void *) {
    CHECK(counts.back()() == 1);
    return nullptr;
}

static void *use_every_plugin(void *) {
    for (Count count : counts) CHECK(count() == 1);
    return nullptr;
}

template <void *(*body)(void *)> static double run_threads() {
    return time_each([](size_t) { CHECK(pthread_join(start_thread(body), nullptr) == 0); });
}

static double nanoseconds_in_first_uses;

static void *time_first_uses(void *) {
    double began = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    use_every_plugin(nullptr);
    nanoseconds_in_first_uses += nanoseconds(CLOCK_THREAD_CPUTIME_ID) - began;
    return nullptr;
}

static double use_tls_first() {
    run_threads<time_first_uses>();
    return nanoseconds_in_first_uses / repeats / counts.size();
}

static double anonymous_kib() {
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    CHECK(file);
    char line[256];
    double kib = 0;
    while (fgets(line, sizeof line, file)) sscanf(line, "Anonymous: %lf", &kib);
    fclose(file);
    CHECK(kib > 0);
    return kib;
}

/* The threads never end, so that all are weighed at once. */
static double weigh_threads() {
    static pthread_barrier_t has_used_tls, never;
    CHECK(pthread_barrier_init(&has_used_tls, nullptr, 2) == 0);
    CHECK(pthread_barrier_init(&never, nullptr, repeats + 1) == 0);
    double before = anonymous_kib();
    for (size_t at = 0; at < repeats; at++) {
        start_thread([](void *) -> void * {
            use_last_plugin(nullptr);
            pthread_barrier_wait(&has_used_tls);
            pthread_barrier_wait(&never);
            return nullptr;
        });
        pthread_barrier_wait(&has_used_tls);
    }
    return (anonymous_kib() - before) / repeats;
}

static const std::map<std::string, double (*)()> JOBS = {
    {"open", open_more<RTLD_LOCAL>},
    {"open-global", open_more<RTLD_GLOBAL>},
    {"close", close_oldest_first},
    {"cycle", open_use_and_close},
    {"reopen", open_again},
    {"fail", fail_to_open},
    {"explain", fail_and_ask_why},
    {"dlsym", look_up_in_plugin},
    {"dlsym-default", look_up_globally},
    {"dlsym-absent", look_up_in_vain},
    {"find-object", find_object},
    {"throw", throw_through_plugin},
    {"first-use", use_tls_first},
    {"thread-one", run_threads<use_last_plugin>},
    {"thread-all", run_threads<use_every_plugin>},
    {"thread-memory", weigh_threads},
};

int main(int argc, char **argv) {
    if (argc != 5 || !JOBS.count(argv[1])) errx(2, "usage: services JOB FOLDER LOADED REPEATS");
    size_t loaded = std::stoul(argv[3]);
    repeats = std::stoul(argv[4]);
    size_t spare = strncmp(argv[1], "open", 4) ? 1 : repeats;
    for (size_t number = 0; number < loaded + spare; number++) paths.push_back(plugin_path(argv[2], number));
    for (size_t number = 0; number < loaded; number++) {
        handles.push_back(open_plugin(paths[number]));
        counts.push_back((Count)dlsym(handles.back(), "count"));
        CHECK(counts.back());
    }
    printf("%f\n", JOBS.at(argv[1])());
}
