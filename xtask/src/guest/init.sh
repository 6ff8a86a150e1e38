#!/bin/busybox sh
# The guest's first process: makes the host's files its root, under a layer in memory that takes the writes.
/bin/busybox --install -s /bin
for module in /modules/*.ko; do insmod "$module"; done
mkdir /host /layer /new
mount -t virtiofs -o ro root /host
mount -t tmpfs tmpfs /layer && mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work overlay /new
mkdir /new/.job && mount -t virtiofs job /new/.job
# A guest of another architecture has programs of its own.
if [ -L /new/.job/userland ]; then
  mkdir /layer/usr /layer/usr-work
  mount -t overlay -o "lowerdir=/host$(readlink /new/.job/userland)/usr,upperdir=/layer/usr,workdir=/layer/usr-work" overlay /new/usr
fi
exec switch_root /new /bin/bash /.job/boot
