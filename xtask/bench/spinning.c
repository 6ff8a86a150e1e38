/* spinning THREADS SECONDS: measures what a sampling profiler, which is this process's parent, takes.
 *
 * Each thread, on a CPU of its own and 20 frames deep, reads the clock without pause, and adds up the gaps that
 * interrupts leave. Longer gaps are other tasks or the host. The file "percent" gets that time and the parent's CPU time,
 * as a share of one core.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static const double SHORTEST_GAP = 0.3e-6, LONGEST_GAP = 200e-6;
static double seconds, lost[CPU_SETSIZE];

static double time_of(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noipa)) static double descend(int depth) {
  if (depth) return descend(depth - 1);
  double gaps = 0, last = time_of(CLOCK_MONOTONIC), end = last + seconds;
  for (double now; (now = time_of(CLOCK_MONOTONIC)) < end; last = now)
    if (now - last > SHORTEST_GAP && now - last < LONGEST_GAP) gaps += now - last;
  return gaps;
}

__attribute__((noipa)) static void *work(void *thread) {
  cpu_set_t cpu;
  CPU_ZERO(&cpu);
  CPU_SET((long)thread, &cpu);
  if (sched_setaffinity(0, sizeof cpu, &cpu)) perror("sched_setaffinity"), exit(1);
  lost[(long)thread] = descend(14);
  return NULL;
}

int main(int argc, char **argv) {
  clockid_t parent;
  if (argc != 3 || clock_getcpuclockid(getppid(), &parent)) return 2;
  long count = atol(argv[1]);
  seconds = atof(argv[2]);
  pthread_t threads[count];
  double total = -time_of(parent);
  for (long thread = 0; thread < count; thread++) pthread_create(&threads[thread], NULL, work, (void *)thread);
  for (long thread = 0; thread < count; thread++) pthread_join(threads[thread], NULL), total += lost[thread];
  total += time_of(parent);
  FILE *result = fopen("percent", "w");
  return !result || fprintf(result, "%f\n", 100 * total / seconds) < 0 || fclose(result);
}
