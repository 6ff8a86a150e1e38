/* The scripts as a libbpf programmer would write them: the yardstick for rtap's generated code. Each
 * program is named for its script. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#define GETPPID 110

char LICENSE[] SEC("license") = "Dual MIT/GPL";
const volatile __u32 target;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct pt_regs { unsigned long di; };
struct signal_struct { int nr_threads; };
struct cred { struct { unsigned val; } uid; };
struct fs_struct { int umask; };
struct files_struct { struct { int counter; } count; };
struct task_struct {
  int prio, static_prio;
  struct signal_struct *signal;
  struct cred *cred;
  struct fs_struct *fs;
  struct files_struct *files;
};
#pragma clang attribute pop

struct key {
  char name[16];
  __u64 number;
};

#define MAP(name, kind, key_type, value_type, size) \
  struct { \
    __uint(type, BPF_MAP_TYPE_##kind); \
    __uint(max_entries, size); \
    __type(key, key_type); \
    __type(value, value_type); \
  } name SEC(".maps")

typedef __u64 frames[127];
MAP(counts, PERCPU_HASH, struct key, __u64, 65536);
MAP(slots, PERCPU_ARRAY, __u32, __u64, 64);
MAP(stacks, STACK_TRACE, __u32, frames, 1024);

struct {
  __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, int);
  __type(value, __u64);
} start SEC(".maps");

static __always_inline int is_target(void) { return bpf_get_current_pid_tgid() >> 32 == target; }

static __always_inline int count(struct key *key) {
  __u64 one = 1, *count = bpf_map_lookup_elem(&counts, key);
  if (count) ++*count;
  else bpf_map_update_elem(&counts, key, &one, BPF_ANY);
  return 0;
}

static __always_inline int add(__u32 slot, __u64 amount) {
  __u64 *sum = bpf_map_lookup_elem(&slots, &slot);
  if (sum) *sum += amount;
  return 0;
}

static __always_inline int begin(void) {
  if (!is_target()) return 0;
  __u64 *then = bpf_task_storage_get(&start, bpf_get_current_task_btf(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (then) *then = bpf_ktime_get_ns();
  return 0;
}

static __always_inline int end(void) {
  if (!is_target()) return 0;
  __u64 *then = bpf_task_storage_get(&start, bpf_get_current_task_btf(), 0, 0);
  if (!then || !*then) return 0;
  __u64 took = bpf_ktime_get_ns() - *then;
  __u32 bucket = 0;
#pragma unroll
  for (int bits = 32; bits; bits /= 2)
    if (took >> bits) took >>= bits, bucket += bits;
  *then = 0;
  return add(bucket, 1);
}

SEC("tp_btf/sys_enter") int keyed_enter(__u64 *arguments) {
  if (arguments[1] != GETPPID || !is_target()) return 0;
  struct key key = {.number = ((struct pt_regs *)arguments[0])->di};
  bpf_get_current_comm(key.name, sizeof key.name);
  return count(&key);
}

SEC("tp_btf/sys_enter") int members_enter(__u64 *arguments) {
  if (arguments[1] != GETPPID || !is_target()) return 0;
  struct task_struct *t = bpf_get_current_task_btf();
  return add(0, t->prio + t->static_prio + t->signal->nr_threads + t->cred->uid.val + t->fs->umask + t->files->count.counter);
}

SEC("raw_tp/sys_enter") int stacks_enter(__u64 *arguments) {
  if (arguments[1] != GETPPID || !is_target()) return 0;
  struct key key = {.number = bpf_get_stackid(arguments, &stacks, BPF_F_USER_STACK)};
  return count(&key);
}

SEC("raw_tp/sys_enter") int latency_enter(__u64 *arguments) { return arguments[1] == GETPPID ? begin() : 0; }
SEC("raw_tp/sys_exit") int latency_exit(void *context) { return end(); }

SEC("uprobe/./paired:probed") int user_count_enter(void *context) { return is_target() ? add(0, 1) : 0; }
SEC("uprobe/./paired:probed") int user_latency_enter(void *context) { return begin(); }
SEC("uretprobe/./paired:probed") int user_latency_exit(void *context) { return end(); }

SEC("kprobe/__x64_sys_getpgid") int kernel_count_enter(void *context) { return is_target() ? add(0, 1) : 0; }
SEC("kprobe/__x64_sys_getpgid") int kernel_latency_enter(void *context) { return begin(); }
SEC("kretprobe/__x64_sys_getpgid") int kernel_latency_exit(void *context) { return end(); }
