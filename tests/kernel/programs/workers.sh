# For tests that trace running copies of worker.c. Each has a name, a FIFO NAME.in and a log NAME.log.

await() { until "$@"; do sleep 0.05; done; }
has_lines() { (($(wc -l <"$1") >= $2)); }

# start NAME COMMAND...: the command must read NAME.in. Sets $pid.
start() {
    [[ -e $1.in ]] || mkfifo "$1.in"
    : >"$1.log"
    "${@:2}" >>"$1.log" &
    pid=$!
    await has_lines "$1.log" 1
}

# order NAME COUNT: has it work so often.
order() {
    local lines=$(($(wc -l <"$1.log") + $2))
    printf "%$2s" "" >"$1.in"
    await has_lines "$1.log" $lines
}

# trace ARGUMENTS...: starts rtap, and returns once handlers run.
trace() {
    : >traced
    rtap "$@" -E 'global is_live probe timer.ms(10) { if (!is_live++) println("live") }' >>traced &
    tracer=$!
    until grep -qx live traced; do kill -0 $tracer; sleep 0.05; done
}

# Ends it, and prints its output.
finish() {
    kill -TERM $tracer
    wait $tracer
    grep -vx live traced
}

# is_trapped PID FILE FUNCTION: whether the process has a breakpoint at the start of that function.
is_trapped() {
    local start=$(grep -m1 "/${2##*/}" "/proc/$1/maps" | cut -d- -f1)
    local address=$({ nm "$2" 2>&-; nm -D "$2"; } | awk -v name="$3" '{ sub(/@.*/, "") } $3 == name { print $1; exit }')
    local code=$(dd if="/proc/$1/mem" bs=1 skip=$((0x$start + 0x$address)) count=4 status=none | od -An -tx1)
    [[ $ARCH$code == @("x86_64 cc "*|"arm64 a0 00 20 d4") ]]
}
