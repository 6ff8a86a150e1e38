# Unpacks the packages of the kernel $RELEASE into ./root, and makes ./initrd from ./initramfs and $BUSYBOX.
PATH=$PATH:/usr/sbin:/sbin
for package in *.deb; do
  dpkg-deb --extract "$package" root
  rm "$package"
done
# Newer releases keep everything under /usr, and copy it to /boot as they are installed.
[[ -e root/lib ]] || ln -s usr/lib root/lib
mkdir -p root/boot
for file in vmlinuz config; do
  [[ -e root/boot/$file-$RELEASE ]] || cp "root/lib/modules/$RELEASE/$file" "root/boot/$file-$RELEASE"
done
depmod -b root "$RELEASE"

mkdir initramfs/{bin,modules}
cp "$BUSYBOX" initramfs/bin/
chmod +x initramfs/init
modprobe -d root -S "$RELEASE" --show-depends -a virtio_pci virtiofs overlay |
  awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", n++, $2 }' |
  while read -r order module; do xzcat -f "$module" >"initramfs/modules/$order.ko"; done
(cd initramfs && find . | busybox cpio -o -H newc) >initrd
rm -r initramfs
