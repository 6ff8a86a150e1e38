# Runs in the guest: obeys the files $inbox/1, $inbox/2, ... as they appear.

# `run STEP SECONDS [FILES]` runs STEP/run.sh in a copy of the folder FILES, and puts the results in STEP.
run() {
  local folder=/tmp/rtap-test.$$ group=/sys/fs/cgroup/rtap-test.$$.$count start status time
  mkdir -p "$folder"/{work,out} "$group"
  [[ -z ${3-} ]] || cp -a "$3/." "$folder/work"
  start=${EPOCHREALTIME/./}
  (
    echo $BASHPID >"$group/cgroup.procs"
    cd "$folder/work"
    exec timeout --kill-after=5 "$2" unshare --mount bash -eu -o pipefail "$1/run.sh" "$folder/out"
  ) </dev/null >"$folder/out/setup" 2>&1 {silence}>&-
  status=$? time=$((${EPOCHREALTIME/./} - start))
  echo 1 >"$group/cgroup.kill"
  [[ -z ${3-} ]] || grep -rIh '^warning: ' "$folder/work" >"$folder/out/warnings"
  cp "$folder"/out/* "$1"
  rm -rf "$folder"
  echo "$status $time" >"$1/result"
}

# Waiting on a pipe that stays empty is cheaper under emulation than starting `sleep`.
exec {silence}<> <(:)
: >"$inbox/up"
for ((count = 1; ; count++)); do
  until [[ -e $inbox/$count ]]; do
    [[ -d $inbox ]] || exit 0
    read -rt 0.05 -u "$silence"
  done
  source "$inbox/$count"
done
