/* spinning THREADS WARMING MEASURING: measures what a profiler at 99 Hz, this process's parent, takes once it has run
 * for some seconds.
 *
 * Each thread, on a CPU of its own and 20 frames deep, reads the clock without pause, and adds up the gaps by their
 * phase in the profiler's period. Its interrupts all fall at one phase, and other gaps at any. The file "percent" gets
 * that peak and the parent's CPU time, as a share of one core.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { PERIOD = 1000000000 / 99, PHASES = 101, SHORTEST_GAP = 300, LONGEST_GAP = 300000 };
static long start, end, lost[CPU_SETSIZE];

static long time_of(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int ascending(const void *a, const void *b) {
  return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b);
}

__attribute__((noipa)) static long descend(int depth) {
  if (depth) return descend(depth - 1);
  long gaps[PHASES] = {0}, peak = 0;
  for (long now, last = 0; (now = time_of(CLOCK_MONOTONIC)) < end; last = now)
    if (now < start) getppid(); /* The profiler reads the kernel's symbols when it first needs them. */
    else if (now - last > SHORTEST_GAP && now - last < LONGEST_GAP) gaps[last % PERIOD * PHASES / PERIOD] += now - last;
  for (int phase = 0; phase < PHASES; phase++)
    if (gaps[phase] + gaps[(phase + 1) % PHASES] > peak) peak = gaps[phase] + gaps[(phase + 1) % PHASES];
  qsort(gaps, PHASES, sizeof *gaps, ascending);
  return peak - 2 * gaps[PHASES / 2];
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
  if (argc != 4 || clock_getcpuclockid(getppid(), &parent)) return 2;
  long count = atol(argv[1]);
  start = time_of(CLOCK_MONOTONIC) + atol(argv[2]) * 1000000000;
  end = start + atol(argv[3]) * 1000000000;
  pthread_t threads[count];
  for (long thread = 0; thread < count; thread++) pthread_create(&threads[thread], NULL, work, (void *)thread);
  sleep(atol(argv[2]));
  long total = -time_of(parent);
  for (long thread = 0; thread < count; thread++) pthread_join(threads[thread], NULL), total += lost[thread];
  total += time_of(parent);
  FILE *result = fopen("percent", "w");
  return !result || fprintf(result, "%f\n", 100.0 * total / (end - start)) < 0 || fclose(result);
}
