// Calls work() and malloc(4242) once for each byte that it reads from the FIFO that it is given, and answers each
// on stdout. With a second argument, another thread does so and the first one ends.
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int orders;

__attribute__((noipa)) void work(void) {
    void *volatile block = malloc(4242);
    free(block);
}

__attribute__((noipa)) static void *serve(void *unused) {
    char order;
    write(1, "ready\n", 6);
    while (read(orders, &order, 1) == 1) {
        work();
        write(1, "done\n", 5);
    }
    return unused;
}

int main(int count, char **words) {
    pthread_t thread;
    orders = open(words[1], O_RDWR);
    if (count == 2) return serve(0) != 0;
    pthread_create(&thread, 0, serve, 0);
    syscall(SYS_exit, 0);
}
