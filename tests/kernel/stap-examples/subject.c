// `subject ACTIVITY [SECONDS]` does one thing a known number of times, then lingers for a timer.
// It is built static, so that no loader adds to the counts.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char bytes[65536] __attribute__((aligned(4096)));

// 16 writes of 64 KiB, 8 reads of 32 KiB and a chmod.
static void files(void) {
#ifdef SYS_open
    int file = syscall(SYS_open, "disk/data", O_RDWR);
#else
    int file = open("disk/data", O_RDWR);
#endif
    for (int i = 0; i < 16; i++) write(file, bytes, 65536);
    lseek(file, 0, SEEK_SET);
    for (int i = 0; i < 8; i++) read(file, bytes, 32768);
    fchmod(file, 0640);
    close(file);
}

// 5 direct reads of the device's first page.
static void device(void) {
    int disk = open(getenv("DEVICE"), O_RDONLY | O_DIRECT);
    for (int i = 0; i < 5; i++) pread(disk, bytes, 4096, 0);
}

// 6 pages written and 3 read, at a fixed address; then a mapping that is too large.
static void pages(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS, access = PROT_READ | PROT_WRITE;
    volatile char *page = mmap((void *)0x10000000, 9 * 4096, access, flags | MAP_FIXED, -1, 0);
    for (int i = 0; i < 6; i++) page[i * 4096] = 1;
    for (int i = 6; i < 9; i++) (void)page[i * 4096];
    mmap(0, 1ul << 40, access, flags, -1, 0);
}

// One child that runs a program, and one that is killed.
static void children(void) {
    char program[] = "/bin/true";
    if (!fork()) execl(program, "true", "marked", NULL);
    wait(0);
    int child = fork();
    if (!child) pause();
    kill(child, SIGKILL);
    wait(0);
}

// 700 calls that succeed, 30 that fail, 4 ioctls and a sleep of 50 ms.
static void calls(void) {
    for (int i = 0; i < 700; i++) syscall(SYS_getpgid, 0);
    for (int i = 0; i < 30; i++) chdir("/missing");
    int ends[2], waiting;
    pipe(ends);
    for (int i = 0; i < 4; i++) ioctl(ends[0], FIONREAD, &waiting);
    usleep(50000);
}

int main(int count, char **words) {
    if (!strcmp(words[1], "files")) files();
    if (!strcmp(words[1], "device")) device();
    if (!strcmp(words[1], "pages")) pages();
    if (!strcmp(words[1], "children")) children();
    if (!strcmp(words[1], "calls")) calls();
    if (count > 2) sleep(atoi(words[2]));
}
