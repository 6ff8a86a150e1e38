/* by_hand SCRIPT COMMAND...: runs that script's programs of by_hand.bpf.o on COMMAND, and prints the sum of its counts. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static __u64 total(struct bpf_object *object, const char *name) {
  int cpus = libbpf_num_possible_cpus(), map = bpf_object__find_map_fd_by_name(object, name);
  __u64 sum = 0, values[cpus], key[3];
  for (void *last = NULL; !bpf_map_get_next_key(map, last, key) && !bpf_map_lookup_elem(map, key, values); last = key)
    for (int cpu = 0; cpu < cpus; cpu++) sum += values[cpu];
  return sum;
}

int main(int argc, char **argv) {
  int gate[2];
  if (argc < 3 || pipe(gate)) return 2;
  __u32 child = fork();
  if (!child) {
    char go;
    close(gate[1]);
    return read(gate[0], &go, 1) != 1 || execv(argv[2], argv + 2);
  }
  struct bpf_object *object = bpf_object__open("by_hand.bpf.o");
  if (!object) return 1;
  bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"), &child, sizeof child);
  struct bpf_program *program;
  bpf_object__for_each_program(program, object)
    bpf_program__set_autoload(program, !strncmp(bpf_program__name(program), argv[1], strlen(argv[1])));
  if (bpf_object__load(object)) return 1;
  bpf_object__for_each_program(program, object)
    if (bpf_program__autoload(program) && !bpf_program__attach(program)) return 1;
  if (write(gate[1], "", 1) != 1 || wait(NULL) < 0) return 1;
  printf("%llu\n", total(object, "counts") + total(object, "slots"));
}
