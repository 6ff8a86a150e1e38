// seek THREADS N same|uniq|rand: one or two threads make N calls each of seek(VALUE, their number),
// which is an lseek. VALUE is the call's number, a number that no other call has, or random.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

// The threads meet this often, so that they run side by side however busy the machine is.
enum { MEETINGS = 10 };

static long threads, calls;
static char mode;
static atomic_long arrivals;

__attribute__((noipa)) void seek(long value, long thread) { syscall(SYS_lseek, -1, value, thread); }

static void *work(void *argument) {
  long thread = (long)argument, meetings = 0;
  unsigned seed = thread + 1;
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(thread, &cpus);
  if (sched_setaffinity(0, sizeof cpus, &cpus)) abort();
  for (long i = 0; i < calls; i++) {
    if (i % (calls / MEETINGS) == 0)
      for (arrivals++, meetings++; arrivals < meetings * threads;) {}
    seek(mode == 's' ? i : mode == 'u' ? thread * calls + i : rand_r(&seed), thread);
  }
  return 0;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  threads = atoi(argv[1]), calls = atol(argv[2]), mode = argv[3][0];
  pthread_t second;
  if (threads == 2) pthread_create(&second, 0, work, (void *)1);
  work(0);
  if (threads == 2) pthread_join(second, 0);
}
