# Mounts a fresh ext4 at ./disk, and names its device in $DEVICE. Both go with the mount namespace.
modprobe loop
mkdir memory disk
mount -t tmpfs none memory
truncate -s 16M memory/image
mkfs.ext4 -q -b 4096 -O ^has_journal -E lazy_itable_init=0 memory/image
mount -o loop,noatime memory/image disk
DEVICE=$(findmnt -no SOURCE disk)
