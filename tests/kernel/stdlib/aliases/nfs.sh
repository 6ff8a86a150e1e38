# Serves a tmpfs over NFS 4 on the loopback device and mounts it at ./client. Run it in a network
# namespace of its own. It fills the kernel's export caches itself, in place of mountd. With VERSIONS=+3 it
# serves version 3 too, which needs a port mapper. OPTIONS adds to those of the mount.
ip link set lo up
mkdir exported client
mount -t tmpfs none exported
mount -t nfsd none /proc/fs/nfsd
forever=2147483647
echo "nfsd 127.0.0.1 $forever local" >/proc/net/rpc/auth.unix.ip/channel
echo "0 $forever 0" >/proc/net/rpc/auth.unix.gid/channel
# The flags are: any port, no subtree check, and a file system id, which is 0 for the root.
echo "local $PWD/exported $forever $((0x2 | 0x400 | 0x2000)) 0 0 0" >/proc/net/rpc/nfsd.export/channel
echo "local 1 \\x00000000 $forever $PWD/exported" >/proc/net/rpc/nfsd.fh/channel
echo 10 >/proc/fs/nfsd/nfsv4gracetime
echo "${VERSIONS:--3}" >/proc/fs/nfsd/versions
echo tcp 2049 >/proc/fs/nfsd/portlist
echo 1 >/proc/fs/nfsd/threads
trap 'umount client; echo 0 >/proc/fs/nfsd/threads' EXIT
mount -i -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1${OPTIONS-} 127.0.0.1:/ client
# The first open waits for the end of the grace period.
touch client/ready
