// flood THREADS COUNT [WAVES]: each thread calls lseek(-1, n, 0) for n from 0 to COUNT - 1, or forever
// if COUNT is 0. Then it creates the file "flooded". Waves are 50 ms apart, so that a timer meets
// several however fast the machine is.
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static long count, wave;

static void *flood(void *unused) {
  for (long n = 0; n < count || !count; n++) {
    if (wave && n % wave == 0) usleep(50000);
    lseek(-1, n, 0);
  }
  return unused;
}

int main(int argc, char **argv) {
  pthread_t threads[64];
  int wanted = atoi(argv[1]);
    count = atol(argv[2]);
  wave = argc > 3 ? count / atol(argv[3]) : 0;
  for (int i = 0; i < wanted; i++) pthread_create(&threads[i], 0, flood, 0);
  for (int i = 0; i < wanted; i++) pthread_join(threads[i], 0);
  return creat("flooded", 0666) < 0;
}
