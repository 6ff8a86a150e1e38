/* workload THREADS ROUNDS CALLS KEYS [REST]: each thread, on a CPU of its own, makes ROUNDS x CALLS getppid calls,
 * and sleeps for REST microseconds after each round.
 * The call's unused first argument counts up to KEYS, for scripts that want many keys. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long threads, rounds, calls, keys, rest;
static pthread_barrier_t together;

static void *work(void *argument) {
  long thread = (long)argument, key = 0;
  cpu_set_t cpu;
  CPU_ZERO(&cpu);
  CPU_SET(thread, &cpu);
  if (threads > 1 && sched_setaffinity(0, sizeof cpu, &cpu)) perror("sched_setaffinity"), exit(1);
  pthread_barrier_wait(&together);
  for (long round = 0; round < rounds; round++) {
    for (long call = 0; call < calls; call++) {
      syscall(SYS_getppid, key);
      if (++key == keys) key = 0;
    }
    if (rest) usleep(rest);
  }
  return NULL;
}

int main(int argc, char **argv) {
  if (argc < 5) return 2;
  threads = atol(argv[1]), rounds = atol(argv[2]), calls = atol(argv[3]), keys = atol(argv[4]);
  rest = argc > 5 ? atol(argv[5]) : 0;
  pthread_barrier_init(&together, NULL, threads);
  pthread_t others[threads];
  for (long thread = 1; thread < threads; thread++) pthread_create(&others[thread], NULL, work, (void *)thread);
  work(0);
  for (long thread = 1; thread < threads; thread++) pthread_join(others[thread], NULL);
}
