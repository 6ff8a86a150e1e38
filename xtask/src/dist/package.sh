# Packs the program $RTAP, of version $VERSION, into target/dist. Runs at the top of the checkout.
# mod.rs sets the other variables.
umask 022
dist=$PWD/target/dist
name=rtap-$VERSION-$MACHINE-linux
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# One tree serves as the tarball's prefix and as the package's /usr.
prefix=$stage/$name
put() { install -D -m 644 /dev/stdin "$prefix/share/$1"; }
install -D --strip --strip-program="$STRIP" "$RTAP" "$prefix/bin/rtap"
"$NATIVE_RTAP" --manual | gzip -9n | put man/man1/rtap.1.gz
"$NATIVE_RTAP" --completions bash | put bash-completion/completions/rtap
"$NATIVE_RTAP" --completions zsh | put zsh/site-functions/_rtap
"$NATIVE_RTAP" --completions fish | put fish/vendor_completions.d/rtap.fish
install -D -m 644 -t "$prefix/share/doc/rtap" README.md LICENSE-*
install -D -m 644 -t "$prefix/lib/systemd/system" packaging/rtap@.service
cp -r docs examples packaging "$prefix/share/doc/rtap/"
tar -C "$stage" --owner=0 --group=0 --sort=name -czf "$dist/$name.tar.gz" "$name"

cd "$stage"
mkdir -p package/DEBIAN package/etc/rtap
mv "$prefix" package/usr
mv package/usr/share/zsh/{site-functions,vendor-completions}
cat package/usr/share/doc/rtap/LICENSE-{MIT,APACHE} >package/usr/share/doc/rtap/copyright
cat >package/DEBIAN/control <<CONTROL
Package: rtap
Version: $VERSION
Architecture: $ARCHITECTURE
Maintainer: The rtap authors
Installed-Size: $(du -sk package/usr | cut -f1)
Built-Using: $(dpkg-query --show --showformat='${source:Package} (= ${source:Version})' "$LIBC")
Suggests: openssh-client, curl
Section: devel
Priority: optional
Description: Linux tracer that compiles SystemTap scripts straight to eBPF
 rtap traces the kernel and user programs. It needs no compiler, kernel
 headers or kernel module.
CONTROL
dpkg-deb --root-owner-group --build package "$dist/rtap_${VERSION}_$ARCHITECTURE.deb" >/dev/null
