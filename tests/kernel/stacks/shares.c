// Computes, sleeps and waits on a pipe, about 5:3:2, and writes down the microseconds of each:
// in all, and asleep. The rest was spent running or waiting for a CPU, which a busy host stretches.
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

struct times { long elapsed, asleep; };

static long microseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static long now(void) { return microseconds(CLOCK_MONOTONIC); }

// The time that this thread has run or waited for a CPU, by the scheduler's own account.
static long awake(void) {
    long ran, waited;
    FILE *account = fopen("/proc/self/schedstat", "r");
    if (!account || fscanf(account, "%ld %ld", &ran, &waited) != 2) _exit(1);
    fclose(account);
    return microseconds(CLOCK_THREAD_CPUTIME_ID) + waited / 1000;
}

// Adds the time since the last lap to `times`.
static void lap(struct times *times) {
    static struct times last;
    long busy = awake(), elapsed = now();
    times->elapsed += elapsed - last.elapsed;
    times->asleep += elapsed - busy - last.asleep;
    last = (struct times){elapsed, elapsed - busy};
}

__attribute__((noipa)) static void compute(void) {
    long start = now();
    while (now() - start < 250000)
        for (volatile int i = 0; i < 20000; i++) {}
}

__attribute__((noipa)) static void nap(void) {
    if (usleep(150000)) _exit(1);
}

__attribute__((noipa)) static void await_reply(int request, int reply) {
    char byte;
    if (write(request, "", 1) != 1 || read(reply, &byte, 1) != 1) _exit(1);
}

int main(void) {
    int request[2], reply[2];
    if (pipe(request) || pipe(reply)) return 1;
    if (fork() == 0) {
        char byte;
        prctl(PR_SET_NAME, "peer");
        close(request[1]);
        while (read(request[0], &byte, 1) == 1) {
            usleep(100000);
            if (write(reply[1], "", 1) != 1) break;
        }
        return 0;
    }
    struct times start = {0}, computed = {0}, napped = {0}, waited = {0};
    lap(&start);
    for (int i = 0; i < 4; i++) {
        compute(), lap(&computed);
        nap(), lap(&napped);
        await_reply(request[1], reply[0]), lap(&waited);
    }
    FILE *truth = fopen("truth", "w");
    fprintf(truth, "compute %ld %ld\n", computed.elapsed, computed.asleep);
    fprintf(truth, "nap %ld %ld\n", napped.elapsed, napped.asleep);
    fprintf(truth, "await_reply %ld %ld\n", waited.elapsed, waited.asleep);
}
