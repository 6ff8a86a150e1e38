# Builds the benchmark's programs in the current folder, which holds a copy of this one.
gcc -O2 -pthread workload.c -o workload
# Its functions start with `endbr64; push`, as Ubuntu's and Fedora's do. The peers' stacks need the frame pointers.
gcc -O2 -pthread -fcf-protection -fno-omit-frame-pointer -fno-optimize-sibling-calls paired.c -o paired
gcc -O2 -pthread -fno-optimize-sibling-calls spinning.c -o spinning
gcc -O2 by_hand.c -lbpf -o by_hand
clang -O2 -g -target bpf -I"/usr/include/$(gcc -print-multiarch)" -c by_hand.bpf.c
# ply has no name for its command's pid, so its script picks the command by this name.
ln -s /usr/bin/true rtap-bench-true
# bpftrace looks for a raw tracepoint in the kernel's list of functions, which not every kernel has.
printf '%s\n' __{probestub,traceiter,bpf_trace}_sys_{enter,exit} >traceable
