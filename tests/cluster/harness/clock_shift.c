/* Preloaded into a node, this adds to its wall clock the seconds that a test keeps in the file $CLOCK_SHIFT. */

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *seconds;

__attribute__((constructor)) static void map_shift(void) {
    seconds = mmap(NULL, sizeof *seconds, PROT_READ, MAP_SHARED, open(getenv("CLOCK_SHIFT"), O_RDONLY), 0);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int outcome = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && seconds) time->tv_sec += *seconds;
    return outcome;
}
