// Makes every system call with -1 in each argument, and then with values that are worth decoding.
// Most of the calls fail: only their entries matter. It is for a guest that is thrown away.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/keyctl.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Whatever is passed by address lies here, so that the addresses are the same in each run.
#define PAGE 0x10000000L
#define OUT (PAGE + 0x800)
#define NOBODY 4000000
#define BAD 99
#define CWD AT_FDCWD

static char *unused = (char *)PAGE;

static long place(const void *data, size_t size) {
    char *at = unused;
    unused += size + 63 & ~63;
    return (long)memcpy(at, data, size);
}

static void call(long number, const long *a) {
    syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    memset(unused = (char *)PAGE, 0, 4096);
}

#define CALL(name, ...) call(SYS_##name, (long[6]){__VA_ARGS__})
#define TEXT(text) place(text, sizeof text)
#define ARRAY(type, ...) place((type[]){__VA_ARGS__}, sizeof (type[]){__VA_ARGS__})
#define LONGS(...) ARRAY(long, __VA_ARGS__)
#define INTS(...) ARRAY(int, __VA_ARGS__)
#define PATH TEXT("no/such")
#define OTHER TEXT("no/other")
#define TIME LONGS(0, 1000)

static void invalid(void) {
    for (long number = 0; number <= 471; number = number == 334 ? 424 : number + 1) {
        switch (number) {
        case SYS_rt_sigreturn: case SYS_pause: case SYS_fork: case SYS_vfork: case SYS_exit:
        case SYS_exit_group: case SYS_sync:
            break;
        default:
            call(number, (long[]){-1, -1, -1, -1, -1, -1});
        }
    }
}

static void files(void) {
    CALL(read, BAD, OUT, 10);
    CALL(write, BAD, TEXT("caf\xc3\xa9\n\xff\"\0x"), 10);
    CALL(open, PATH, O_RDWR | O_CREAT | O_SYNC | O_NOATIME, 0640);
    CALL(openat, CWD, PATH, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0640);
    CALL(openat, BAD, PATH, O_WRONLY | O_TMPFILE, 0600);
    CALL(open, 0, O_WRONLY | O_DSYNC);
    CALL(creat, PATH, 0644);
    CALL(close, BAD);
    CALL(stat, PATH, OUT);
    CALL(fstat, BAD, OUT);
    CALL(lstat, PATH, OUT);
    CALL(newfstatat, CWD, PATH, OUT, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
    CALL(statx, CWD, PATH, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, OUT);
    CALL(lseek, BAD, -5, SEEK_END);
    CALL(ioctl, BAD, 0x5401, OUT);
    CALL(pread64, BAD, OUT, 10, 20);
    CALL(pwrite64, BAD, TEXT("abc"), 3, 20);
    CALL(readv, BAD, OUT, 2);
    CALL(writev, BAD, OUT, 2);
    CALL(preadv, BAD, OUT, 2, 32);
    CALL(pwritev, BAD, OUT, 2, 32);
    CALL(preadv2, BAD, OUT, 2, 32, 0, 1);
    CALL(pwritev2, BAD, OUT, 2, 32, 0, 0);
    CALL(access, PATH, R_OK | X_OK);
    CALL(faccessat, CWD, PATH, F_OK);
    CALL(faccessat2, CWD, PATH, W_OK, AT_EACCESS);
    CALL(pipe, INTS(5, 6));
    CALL(pipe2, INTS(7, 8), O_CLOEXEC | O_DIRECT);
    CALL(pipe2, 0, 0);
    CALL(dup, BAD);
    CALL(dup2, BAD, 98);
    CALL(dup3, BAD, 98, O_CLOEXEC);
    CALL(sendfile, BAD, 98, OUT, 10);
    CALL(fcntl, BAD, F_DUPFD_CLOEXEC, 10);
    CALL(flock, BAD, LOCK_EX | LOCK_NB);
    CALL(fsync, BAD);
    CALL(fdatasync, BAD);
    CALL(syncfs, BAD);
    CALL(truncate, PATH, 10);
    CALL(ftruncate, BAD, 10);
    CALL(getdents, BAD, OUT, 100);
    CALL(getdents64, BAD, OUT, 100);
    CALL(getcwd, OUT, 100);
    CALL(chdir, PATH);
    CALL(fchdir, BAD);
    CALL(chroot, PATH);
    CALL(rename, PATH, OTHER);
    CALL(renameat, CWD, PATH, BAD, OTHER);
    CALL(renameat2, CWD, PATH, BAD, OTHER, 2);
    CALL(mkdir, PATH, 0755);
    CALL(mkdirat, CWD, PATH, 0755);
    CALL(rmdir, PATH);
    CALL(link, PATH, OTHER);
    CALL(linkat, CWD, PATH, BAD, OTHER, AT_SYMLINK_FOLLOW);
    CALL(unlink, PATH);
    CALL(unlinkat, CWD, PATH, AT_REMOVEDIR);
    CALL(symlink, PATH, OTHER);
    CALL(symlinkat, PATH, CWD, OTHER);
    CALL(readlink, PATH, OUT, 100);
    CALL(readlinkat, CWD, PATH, OUT, 100);
    CALL(chmod, PATH, 04755);
    CALL(fchmod, BAD, 0);
    CALL(fchmodat, CWD, PATH, 0600);
    CALL(chown, PATH, 1, 2);
    CALL(fchown, BAD, 1, 2);
    CALL(lchown, PATH, 1, 2);
    CALL(fchownat, CWD, PATH, 1, 2, 0);
    CALL(umask, 022);
    CALL(utime, PATH, LONGS(1000000000, 1135690000));
    CALL(utime, PATH, 0);
    CALL(utimes, PATH, LONGS(1, 2, 3, 4));
    CALL(futimesat, CWD, PATH, LONGS(1, 2, 3, 4));
    CALL(utimensat, CWD, PATH, LONGS(1, 2, 3, 4), 0);
    CALL(utimensat, CWD, PATH, LONGS(1, UTIME_NOW, 3, UTIME_OMIT), AT_SYMLINK_NOFOLLOW);
    CALL(mknod, PATH, S_IFCHR | 0644, 259);
    CALL(mknodat, CWD, PATH, 0644, 0);
    CALL(ustat, 42, OUT);
    CALL(statfs, PATH, OUT);
    CALL(fstatfs, BAD, OUT);
    CALL(sysfs, 1, PATH);
    CALL(sysfs, 2, 1000, OUT);
    CALL(sysfs, 3);
    CALL(readahead, BAD, 10, 20);
    CALL(fadvise64, BAD, 10, 20, POSIX_FADV_DONTNEED);
    CALL(fallocate, BAD, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, 4096, 10);
    CALL(sync_file_range, BAD, 10, 20, 3);
    CALL(splice, BAD, OUT, 98, 0, 10, SPLICE_F_MOVE | SPLICE_F_MORE);
    CALL(tee, BAD, 98, 10, SPLICE_F_NONBLOCK);
    CALL(vmsplice, BAD, OUT, 1, SPLICE_F_GIFT);
    CALL(copy_file_range, BAD, OUT, 98, 0, 10, 0);
    CALL(setxattr, PATH, TEXT("user.a"), TEXT("text"), 5, 1);
    CALL(lsetxattr, PATH, TEXT("user.a"), INTS(0xfeedface, 2), 8, 2);
    CALL(fsetxattr, BAD, TEXT("user.a"), TEXT("text"), 0, 0);
    CALL(getxattr, PATH, TEXT("user.a"), OUT, 10);
    CALL(lgetxattr, PATH, TEXT("user.a"), OUT, 10);
    CALL(fgetxattr, BAD, TEXT("user.a"), OUT, 10);
    CALL(listxattr, PATH, OUT, 10);
    CALL(llistxattr, PATH, OUT, 10);
    CALL(flistxattr, BAD, OUT, 10);
    CALL(removexattr, PATH, TEXT("user.a"));
    CALL(lremovexattr, PATH, TEXT("user.a"));
    CALL(fremovexattr, BAD, TEXT("user.a"));
    CALL(name_to_handle_at, CWD, PATH, OUT, OUT + 8, AT_EMPTY_PATH);
    CALL(open_by_handle_at, BAD, OUT, O_RDWR);
    CALL(memfd_create, TEXT("name"), MFD_CLOEXEC | MFD_ALLOW_SEALING);
    CALL(memfd_secret, O_CLOEXEC);
    CALL(mount, PATH, OTHER, TEXT("ext4"), MS_RDONLY | MS_NOATIME, TEXT("a=b"));
    CALL(mount, 0, PATH, 0, 0, 0);
    CALL(umount2, PATH, MNT_DETACH);
    CALL(pivot_root, PATH, OTHER);
    CALL(swapon, PATH, 0x18005);
    CALL(swapoff, PATH);
    CALL(acct, PATH);
    CALL(uselib, PATH);
    CALL(quotactl, 0x80000100, PATH, 0, 0);
    CALL(quotactl, 0x80000201, PATH, 2, OTHER);
    CALL(quotactl, 0x80000400, PATH, 5, OUT);
    CALL(quotactl, 0x80000600, PATH, 5, LONGS(1, 2, 3 | 4L << 32));
    CALL(quotactl, 0x80000800, PATH, 5, LONGS(1, 2, 3, 4, 5));
    CALL(quotactl, 0x580300, PATH, 5, OUT);
}

static void events(void) {
    CALL(poll, OUT, 0, 0);
    CALL(ppoll, OUT, 0, TIME, LONGS(2), 8);
    CALL(select, 0, OUT, 0, 0, TIME);
    CALL(pselect6, 0, OUT, 0, 0, TIME, 0);
    CALL(epoll_create, 5);
    CALL(epoll_create1, O_CLOEXEC);
    CALL(epoll_create1, 0);
    CALL(epoll_ctl, BAD, 3, 98, OUT);
    CALL(epoll_wait, BAD, OUT, 5, 10);
    CALL(epoll_pwait, BAD, OUT, 5, 10, LONGS(2), 8);
    CALL(eventfd, 5);
    CALL(eventfd2, 5, O_CLOEXEC | 1);
    CALL(signalfd, BAD, LONGS(2), 8);
    CALL(signalfd4, BAD, LONGS(2), 8, O_NONBLOCK);
    CALL(inotify_init1, O_NONBLOCK);
    CALL(inotify_add_watch, BAD, PATH, 0x80000102);
    CALL(inotify_rm_watch, BAD, 1);
    CALL(fanotify_init, 5, O_RDWR);
    CALL(fanotify_mark, BAD, 0x11, 0x8000021, CWD, PATH);
    CALL(io_setup, 0, OUT);
    CALL(io_destroy, 5);
    CALL(io_getevents, 5, 1, 2, OUT, TIME);
    CALL(io_submit, 5, 1, OUT);
    CALL(io_cancel, 5, OUT, OUT + 64);
    CALL(userfaultfd, O_CLOEXEC);
}

static void memory(void) {
    long at = 2 * PAGE;
    CALL(mmap, at, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE, BAD, 8192);
    CALL(mmap, 0, 0, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS | MAP_HUGETLB | 21 << 26, -1, 0);
    CALL(mprotect, at, 4096, PROT_READ | PROT_WRITE);
    CALL(pkey_mprotect, at, 4096, PROT_READ, 1);
    CALL(pkey_alloc, 0, 2);
    CALL(pkey_free, 9);
    CALL(munmap, at, 4096);
    CALL(brk, 0);
    CALL(mremap, at, 4096, 8192, MREMAP_MAYMOVE, 0);
    CALL(msync, at, 4096, MS_SYNC);
    CALL(mincore, at, 4096, OUT);
    CALL(madvise, at, 4096, MADV_HUGEPAGE);
    CALL(mlock, at, 4096);
    CALL(mlock2, at, 4096, 1);
    CALL(munlock, at, 4096);
    CALL(mlockall, MCL_ONFAULT);
    CALL(remap_file_pages, at, 4096, 0, 2, MAP_SHARED);
    CALL(mbind, at, 4096, 0x8002, OUT, 8, 2);
    CALL(set_mempolicy, 0, 0, 0);
    CALL(get_mempolicy, OUT, 0, 0, at, 3);
    CALL(migrate_pages, NOBODY, 8, OUT, OUT + 8);
    CALL(move_pages, NOBODY, 1, OUT, 0, OUT + 8, 0);
    CALL(process_vm_readv, NOBODY, OUT, 1, OUT + 16, 1, 0);
    CALL(process_vm_writev, NOBODY, OUT, 1, OUT + 16, 1, 0);
    CALL(membarrier, 0, 0, 5);
    CALL(membarrier, 1, 1);
    CALL(shmget, 42, 4096, 0600);
    CALL(shmget, 0, 0, IPC_CREAT | IPC_EXCL | 0600);
    CALL(shmat, BAD, at, SHM_RDONLY);
    CALL(shmctl, BAD, IPC_STAT, OUT);
    CALL(shmctl, BAD, SHM_LOCK, 0);
    CALL(shmdt, at);
}

static void sockets(void) {
    struct sockaddr_in inet = {AF_INET, htons(80), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 inet6 = {AF_INET6, htons(81), 0, IN6ADDR_LOOPBACK_INIT, 2};
    struct sockaddr_un local = {AF_UNIX, "no/such"};
    CALL(socket, AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_UDP);
    CALL(socket, AF_NETLINK, SOCK_RAW, 31);
    CALL(socketpair, AF_UNIX, SOCK_DGRAM, 0, OUT);
    CALL(connect, BAD, place(&inet, sizeof inet), sizeof inet);
    CALL(connect, BAD, place(&inet, sizeof inet), 128);
    CALL(connect, BAD, place(&inet, sizeof inet), -1);
    CALL(connect, BAD, place(&inet, sizeof inet), 3);
    CALL(connect, BAD, place(&inet, sizeof inet), 1);
    CALL(connect, BAD, place(&inet6, sizeof inet6), sizeof inet6);
    CALL(connect, BAD, place(&local, sizeof local), sizeof local);
    CALL(connect, BAD, TEXT("\1\0\0hidden"), 9);
    CALL(bind, BAD, INTS(AF_NETLINK, 42, 5), 12);
    CALL(bind, BAD, INTS(AF_PACKET | 8 << 16, 2, 0x06040001, 0x44332211, 0x6655), 20);
    CALL(bind, BAD, INTS(47, 0, 0, 0), 16);
    CALL(listen, BAD, 5);
    CALL(accept, BAD, OUT, OUT + 128);
    CALL(accept4, BAD, OUT, OUT + 128, SOCK_CLOEXEC);
    CALL(getsockname, BAD, OUT, OUT + 128);
    CALL(getpeername, BAD, OUT, OUT + 128);
    CALL(sendto, BAD, TEXT("abc"), 3, MSG_DONTWAIT | MSG_NOSIGNAL, place(&inet, sizeof inet), 16);
    CALL(sendto, BAD, TEXT("abc"), 3, 0, 0, 0);
    CALL(recvfrom, BAD, OUT, 10, MSG_PEEK, 0, 0);
    CALL(sendmsg, BAD, OUT, MSG_OOB);
    CALL(recvmsg, BAD, OUT, MSG_CMSG_CLOEXEC);
    CALL(sendmmsg, BAD, OUT, 2, 0);
    CALL(recvmmsg, BAD, OUT, 2, MSG_WAITFORONE, TIME);
    CALL(shutdown, BAD, SHUT_RDWR);
    CALL(setsockopt, BAD, SOL_SOCKET, SO_BUSY_POLL, OUT, 4);
    CALL(setsockopt, BAD, SOL_TCP, TCP_NODELAY, OUT, 4);
    CALL(getsockopt, BAD, 500, SO_OOBINLINE, OUT, OUT + 4);
}

static void signals(void) {
    CALL(rt_sigaction, SIGKILL, LONGS(0x1234, SA_RESTART | SA_SIGINFO, 0x5678, 0x1802), OUT, 8);
    CALL(rt_sigaction, SIGKILL, LONGS(1, 0, 0, 0), 0, 8);
    CALL(rt_sigaction, SIGIO, 0, OUT, 8);
    CALL(rt_sigprocmask, SIG_UNBLOCK, LONGS(0x4002), OUT, 8);
    CALL(rt_sigprocmask, SIG_UNBLOCK, LONGS(1L << 63 | 1), 0, 8);
    CALL(rt_sigpending, OUT, 8);
    CALL(rt_sigtimedwait, LONGS(0), 0, TIME, 8);
    CALL(rt_sigsuspend, LONGS(1), 0);
    CALL(rt_sigqueueinfo, NOBODY, SIGUSR1, INTS(SIGUSR1, 0, SI_QUEUE, 0, 42, 1000));
    CALL(rt_sigqueueinfo, NOBODY, SIGALRM, INTS(SIGALRM, 0, SI_TIMER, 0, 3, 4));
    CALL(rt_sigqueueinfo, NOBODY, SIGHUP, INTS(SIGHUP, 0, SI_KERNEL));
    CALL(rt_sigqueueinfo, NOBODY, SIGCHLD, INTS(SIGCHLD, 0, CLD_KILLED, 0, 42, 1000, SIGTERM));
    CALL(rt_sigqueueinfo, NOBODY, SIGIO, INTS(SIGIO, 0, POLL_IN, 0, 65));
    CALL(rt_sigqueueinfo, NOBODY, SIGSYS, INTS(SIGSYS, 0, 1, 0, 0x1234, 0, 39, 62));
    CALL(rt_tgsigqueueinfo, NOBODY, NOBODY, SIGSEGV, INTS(SIGSEGV, 0, SEGV_MAPERR, 0, 0x1234));
    CALL(sigaltstack, LONGS(OUT, SS_DISABLE, 8192), 0);
    CALL(sigaltstack, 0, OUT);
    CALL(kill, NOBODY, SIGTERM);
    CALL(tkill, NOBODY, 0);
    CALL(tgkill, NOBODY, NOBODY, 40);
}

static void processes(void) {
    CALL(clone, CLONE_THREAD | CLONE_FS | SIGCHLD, OUT, OUT + 8, OUT + 16, 0);
    CALL(execve, PATH, LONGS(TEXT("a"), TEXT("b c"), 0), LONGS(TEXT("A=1"), 0));
    CALL(execveat, CWD, PATH, LONGS(0), 0, AT_EMPTY_PATH);
    CALL(wait4, NOBODY, OUT, WNOHANG | WUNTRACED, 0);
    CALL(waitid, P_PID, NOBODY, OUT, WEXITED | WNOWAIT, 0);
    CALL(unshare, CLONE_NEWNS | CLONE_NEWUTS);
    CALL(setns, BAD, CLONE_NEWNET);
    CALL(kcmp, NOBODY, NOBODY, 2, 3, 4);
    CALL(getrlimit, RLIMIT_NOFILE, OUT);
    CALL(setrlimit, RLIMIT_CORE, LONGS(0, -1));
    CALL(prlimit64, NOBODY, RLIMIT_STACK, 0, OUT);
    CALL(getrusage, RUSAGE_THREAD, OUT);
    CALL(times, LONGS(1, 2, 3, 4));
    CALL(setuid, 0);
    CALL(setgid, 0);
    CALL(setreuid, 1, 2);
    CALL(setregid, 1, 2);
    CALL(setresuid, 1, 2, 3);
    CALL(setresgid, 1, 2, 3);
    CALL(getresuid, OUT, OUT + 4, OUT + 8);
    CALL(getresgid, OUT, OUT + 4, OUT + 8);
    CALL(setfsuid, 1);
    CALL(setfsgid, 1);
    CALL(getgroups, 5, OUT);
    CALL(setgroups, 1, OUT);
    CALL(setpgid, NOBODY, 5);
    CALL(getpgid, NOBODY);
    CALL(getsid, NOBODY);
    CALL(capget, OUT, 0);
    CALL(capset, OUT, OUT + 8);
    CALL(personality, 0);
    CALL(getpriority, PRIO_PGRP, NOBODY);
    CALL(setpriority, PRIO_PROCESS, NOBODY, -5);
    CALL(ioprio_get, 1, NOBODY);
    CALL(ioprio_set, 2, NOBODY, 2 << 13 | 4);
    CALL(sched_setparam, NOBODY, OUT);
    CALL(sched_getparam, NOBODY, OUT);
    CALL(sched_setscheduler, NOBODY, SCHED_RR | SCHED_RESET_ON_FORK, OUT);
    CALL(sched_getscheduler, NOBODY);
    CALL(sched_get_priority_max, SCHED_FIFO);
    CALL(sched_get_priority_min, SCHED_OTHER);
    CALL(sched_rr_get_interval, NOBODY, OUT);
    CALL(sched_setaffinity, NOBODY, 8, OUT);
    CALL(sched_getaffinity, NOBODY, 8, OUT);
    CALL(sched_setattr, NOBODY, INTS(48, 6, 1, 0, -5, 7, 10, 0, 20, 0, 30, 0), 0);
    CALL(sched_getattr, NOBODY, OUT, 48, 0);
    CALL(getcpu, OUT, OUT + 4, 0);
    CALL(set_tid_address, 0);
    CALL(set_robust_list, OUT, 1);
    CALL(get_robust_list, NOBODY, OUT, OUT + 8);
    CALL(arch_prctl, 0x1003, OUT);
    CALL(modify_ldt, 0, OUT, 8);
    CALL(set_thread_area, INTS(12, 4096, 100, 0x55));
    CALL(get_thread_area, 0);
    CALL(seccomp, 1, 1, 0);
}

static void commands(void) {
    // Neither seccomp nor the time-stamp counter may get a mode, as that would end the program.
    for (int option = 1; option <= 44; option++)
        CALL(prctl, option, option == PR_SET_SECCOMP ? 0 : 1, 2, 3, 4);
    CALL(prctl, PR_MCE_KILL, PR_MCE_KILL_CLEAR, 2);
    CALL(prctl, PR_MCE_KILL, -1, 2);
    CALL(prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    CALL(prctl, PR_SET_PTRACER, NOBODY);
    CALL(prctl, PR_SET_SECUREBITS, -1);
    CALL(prctl, PR_CAPBSET_READ, -1);
    for (int command = 0; command <= KEYCTL_GET_PERSISTENT; command++)
        if (command != KEYCTL_SETPERM) CALL(keyctl, command, -6, TEXT("one"), TEXT("two"), 5);
    CALL(keyctl, KEYCTL_SETPERM, 5, 0x03010020);
    CALL(keyctl, KEYCTL_SET_REQKEY_KEYRING, KEY_REQKEY_DEFL_NO_CHANGE);
    CALL(add_key, TEXT("none"), TEXT("name"), TEXT("data"), 4, -6);
    CALL(request_key, TEXT("none"), TEXT("name"), 0, -6);
    for (int request = 1; request <= 0x420b; request = request == 33 ? 0x4200 : request + 1)
        CALL(ptrace, request, NOBODY, 1, request >> 1 == 0x2102 ? LONGS(OUT, 64) : request == 30 ? 0x1003 : 9);
    for (int command = 0; command <= FUTEX_CMP_REQUEUE_PI; command++)
        CALL(futex, 1, command, 5, TIME, OUT, FUTEX_OP(FUTEX_OP_ADD, 2, FUTEX_OP_CMP_LT, 3));
    CALL(futex, 1, FUTEX_WAKE_PRIVATE, 5);
    CALL(futex, 1, FUTEX_WAIT_BITSET_PRIVATE | FUTEX_CLOCK_REALTIME, 5, 0, 0, -1);
}

static void between_processes(void) {
    CALL(semget, IPC_PRIVATE, 0, IPC_CREAT | 0600);
    CALL(semop, BAD, OUT, 1);
    CALL(semtimedop, BAD, OUT, 1, TIME);
    CALL(semctl, BAD, 1, SETVAL, 5);
    CALL(msgget, 42, 0600);
    CALL(msgget, 42, 0);
    CALL(msgsnd, BAD, OUT, 10, IPC_NOWAIT);
    CALL(msgrcv, BAD, OUT, 10, -2, IPC_NOWAIT | 010000);
    CALL(msgctl, BAD, IPC_RMID | 0x100, 0);
    CALL(mq_open, PATH, O_RDWR | O_CREAT, 0600, OUT);
    CALL(mq_open, PATH, O_RDONLY);
    CALL(mq_unlink, PATH);
    CALL(mq_timedsend, BAD, OUT, 10, 1, TIME);
    CALL(mq_timedreceive, BAD, OUT, 10, OUT + 16, TIME);
    CALL(mq_notify, BAD, 0);
    CALL(mq_getsetattr, BAD, 0, OUT);
}

static void clocks(void) {
    CALL(nanosleep, TIME, 0);
    CALL(clock_nanosleep, CLOCK_MONOTONIC, 1, TIME, OUT);
    CALL(clock_gettime, CLOCK_BOOTTIME, OUT);
    CALL(clock_getres, CLOCK_REALTIME, OUT);
    CALL(clock_settime, CLOCK_MONOTONIC, TIME);
    CALL(clock_adjtime, CLOCK_MONOTONIC, LONGS(0x12, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
    CALL(adjtimex, LONGS(0, -1));
    CALL(gettimeofday, OUT, 0);
    CALL(settimeofday, LONGS(1, 2000000), INTS(-60, 1));
    CALL(time, OUT);
    CALL(alarm, 0);
    CALL(getitimer, 1, OUT);
    CALL(setitimer, 2, LONGS(1000, 2, 3000, 4), 0);
    CALL(timer_create, CLOCK_TAI, 0, OUT);
    CALL(timer_settime, BAD, 1, LONGS(1, 0, 2, 500000000), 0);
    CALL(timer_gettime, BAD, OUT);
    CALL(timer_getoverrun, BAD);
    CALL(timer_delete, BAD);
    CALL(timerfd_create, CLOCK_REALTIME, O_CLOEXEC | O_NONBLOCK);
    CALL(timerfd_settime, BAD, 1, LONGS(0, 0, 1, 1000), OUT);
    CALL(timerfd_gettime, BAD, OUT);
}

static void machine(void) {
    CALL(uname, OUT);
    CALL(sysinfo, LONGS(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
    CALL(syslog, 10, OUT, 5);
    CALL(getrandom, TEXT("old"), 3, 1);
    CALL(sethostname, TEXT("name"), 4);
    CALL(setdomainname, TEXT("name"), 4);
    CALL(reboot, 0xfee1dead, 672274793, 0, 0);
    CALL(iopl, 0);
    CALL(ioperm, 0x80, 1, 0);
    CALL(init_module, OUT, 0, TEXT("a=1"));
    CALL(finit_module, BAD, TEXT("a=1"), 2);
    CALL(delete_module, PATH, O_NONBLOCK | O_TRUNC);
    CALL(kexec_load, 0x1000, 0, OUT, 1);
    CALL(kexec_file_load, BAD, 98, 4, TEXT("a=1"), 4);
    CALL(lookup_dcookie, 42, OUT, 100);
    CALL(perf_event_open, OUT, NOBODY, 0, -1, 8);
    CALL(bpf, 1, OUT, 32);
}

// The calls that SystemTap 4.8 does not have.
static void recent(void) {
    CALL(io_pgetevents, 5, 1, 2, OUT, TIME, 0);
    CALL(pidfd_send_signal, BAD, SIGTERM, 0, 0);
    CALL(pidfd_open, NOBODY, O_NONBLOCK);
    CALL(open_tree, CWD, PATH, 1);
    CALL(move_mount, CWD, PATH, BAD, OTHER, 4);
    CALL(fsopen, TEXT("none"), 1);
    CALL(fsconfig, BAD, 1, TEXT("key"), OUT, 0);
    CALL(openat2, CWD, PATH, OUT, 24);
    CALL(process_madvise, BAD, OUT, 1, MADV_COLD, 0);
    CALL(epoll_pwait2, BAD, OUT, 5, TIME, 0, 8);
    CALL(mount_setattr, CWD, PATH, AT_RECURSIVE, OUT, 32);
    CALL(quotactl_fd, BAD, 0x80000700, 5, OUT);
    CALL(futex_waitv, OUT, 0, 0, TIME, CLOCK_MONOTONIC);
}

int main(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE;
    if (mmap(unused, 4096, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) return 1;
    if (unshare(CLONE_NEWIPC) || setresuid(65534, 65534, 65534)) return 1;
    getppid();
    invalid();
    files();
    events();
    memory();
    sockets();
    signals();
    processes();
    commands();
    between_processes();
    clocks();
    machine();
    recent();
}
