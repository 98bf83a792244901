#include "core/system.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PATH_BYTES = 1024 };

/* The first two numbers of a file; those it lacks are 0. "max", the word for no limit, is none. */
static void read_numbers(double numbers[2], const char *folder, const char *name) {
    char path[2 * PATH_BYTES];
    long long first = 0, second = 0;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (fscanf(file, "%lld %lld", &first, &second) < 1) first = 0;
        fclose(file);
    }
    numbers[0] = (double)first;
    numbers[1] = (double)second;
}

static double cpu_limit(const char *folder) {
    double quota[2], period[2];
    read_numbers(quota, folder, "cpu.max");
    if (quota[0] <= 0) {
        read_numbers(quota, folder, "cpu.cfs_quota_us");
        read_numbers(period, folder, "cpu.cfs_period_us");
        quota[1] = period[0];
    }
    return quota[0] > 0 && quota[1] > 0 ? quota[0] / quota[1] : INFINITY;
}

static double memory_limit(const char *folder) {
    double bytes[2];
    read_numbers(bytes, folder, "memory.max");
    if (bytes[0] <= 0) read_numbers(bytes, folder, "memory.limit_in_bytes");
    return bytes[0] > 0 ? bytes[0] : INFINITY;
}

/* The least limit on the way from the process's cgroups up to the root, in versions 1 and 2. */
static double least_limit(const char *root, const char *controller, double (*limit)(const char *)) {
    char line[PATH_BYTES / 2], folder[PATH_BYTES];
    double least = INFINITY;
    snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
    FILE *file = fopen(folder, "re");
    if (!file) return least;
    while (fgets(line, sizeof line, file)) { /* id:controllers:path */
        char *controllers = strchr(line, ':');
        char *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path) continue;
        *path++ = '\0';
        path[strcspn(path, "\n")] = '\0';
        if (*controllers && !strstr(controllers, controller)) continue;
        for (char *slash = strchr(path, '\0'); slash; slash = strrchr(path, '/')) {
            *slash = '\0';
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, path);
            least = fmin(least, limit(folder));
        }
    }
    fclose(file);
    return least;
}

double tn_cpu_quota(const char *root) { return least_limit(root, "cpu", cpu_limit); }

int tn_usable_cpus(const char *root) {
    double cpus = (double)sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
#endif
    return (int)fmax(1, fmin(cpus, ceil(tn_cpu_quota(root))));
}

size_t tn_usable_memory(const char *root) {
    const double physical = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return (size_t)fmax(0, fmin(physical, least_limit(root, "memory", memory_limit)));
}
