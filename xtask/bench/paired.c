/* paired KIND THREADS ROUNDS CALLS KEYS: measures what a tracer adds to an event of this process.
 *
 * Each thread, on a CPU of its own, makes ROUNDS batches of CALLS events. After each, a twin process
 * makes a batch on the same CPUs, so that a noisy host slows both alike. The file "cost" gets the
 * median difference in CPU time, for one event. For the kind `kernel` it is a percentage of the twin's time, as
 * the speed of emulation swings.
 *
 *   KIND     The event                                The twin
 *   handler  getppid, with an argument up to KEYS     does the same, and fails the script's test of the pid
 *   user     a call of probed()                       calls a copy of it
 *   kernel   getpgid                                  calls getsid
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))
/* The frames between a thread's start and its events. */
#define DEPTH 12

static long threads, rounds, calls, keys, is_twin;
static long (*event)(long key);
static struct {
  pthread_barrier_t turn;
  double times[];
} *shared;

APART long leaf(long key) { return key; }
APART long probed(long key) { return leaf(key) + 1; }
APART long unprobed(long key) { return leaf(key) + 1; }
static long parent(long key) { return syscall(SYS_getppid, key); }
static long group(long key) { return syscall(SYS_getpgid, 0); }
static long session(long key) { return syscall(SYS_getsid, 0); }

static double cpu_time(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

APART static double batch(long *key, int depth) {
  if (depth) return batch(key, depth - 1);
  double start = cpu_time();
  for (long call = 0; call < calls; call++) {
    event(*key);
    if (++*key == keys) *key = 0;
  }
  return (cpu_time() - start) / calls;
}

static void *work(void *argument) {
  long thread = (long)argument, key = 0;
  cpu_set_t cpu;
  CPU_ZERO(&cpu);
  CPU_SET(thread, &cpu);
  if (sched_setaffinity(0, sizeof cpu, &cpu)) perror("sched_setaffinity"), exit(1);
  for (long turn = 0; turn < 2 * rounds; turn++) {
    pthread_barrier_wait(&shared->turn);
    if (turn % 2 == is_twin) {
      double *time = &shared->times[thread * rounds + turn / 2], own = batch(&key, DEPTH);
      *time = !is_twin ? own : (*time - own) * (event == session ? 100 / own : 1);
    }
  }
  return NULL;
}

static int ascending(const void *a, const void *b) {
  return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(int argc, char **argv) {
  if (argc != 6) return 2;
  threads = atol(argv[2]), rounds = atol(argv[3]), calls = atol(argv[4]), keys = atol(argv[5]);
  /* members.rtp reads these. */
  setpriority(PRIO_PROCESS, 0, 0);
  umask(022);

  size_t size = sizeof *shared + threads * rounds * sizeof(double);
  shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_t across;
  pthread_barrierattr_init(&across);
  pthread_barrierattr_setpshared(&across, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->turn, &across, 2 * threads);
  is_twin = !fork();
  event = parent;
  if (!strcmp(argv[1], "user")) event = is_twin ? unprobed : probed;
  if (!strcmp(argv[1], "kernel")) event = is_twin ? session : group;

  pthread_t others[threads];
  for (long thread = 1; thread < threads; thread++) pthread_create(&others[thread], NULL, work, (void *)thread);
  work(0);
  for (long thread = 1; thread < threads; thread++) pthread_join(others[thread], NULL);
  if (is_twin) return 0;
  wait(NULL);
  qsort(shared->times, threads * rounds, sizeof(double), ascending);
  FILE *result = fopen("cost", "w");
  return !result || fprintf(result, "%f\n", shared->times[threads * rounds / 2]) < 0 || fclose(result);
}
