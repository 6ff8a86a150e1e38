/* Code that is made at run time, as by a JIT. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Calls its argument. It takes at most 0x14 bytes. */
typedef void (*Generated)(void (*)(void));

static Generated generate(void) {
#ifdef __aarch64__
  /* stp x29, x30, [sp, -48]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 48; ret */
  unsigned code[] = {0xa9bd7bfd, 0x910003fd, 0xd63f0000, 0xa8c37bfd, 0xd65f03c0};
#else
  /* push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret */
  unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif
  char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);
  __builtin___clear_cache(page, page + sizeof code);
  return (Generated)page;
}

static FILE *open_perf_map(void) {
  char path[64];
  sprintf(path, "/tmp/perf-%d.map", getpid());
  return fopen(path, "w");
}
