# Makes $IMAGE, an OCI archive that holds only the program $RTAP, of version $VERSION. Docker loads it too.
layout=$(mktemp -d)
trap 'rm -rf "$layout"' EXIT
mkdir -p "$layout/blobs/sha256"
pack() { tar --owner=0 --group=0 --numeric-owner --mtime=@0 --sort=name --mode=u+rw,go+rX,go-w "$@"; }
digest() { sha256sum | cut -d' ' -f1; }

# blob TYPE: stores stdin, and prints the fields that refer to it.
blob() {
    cat >"$layout/new"
    local sum=$(digest <"$layout/new") size=$(stat -c %s "$layout/new")
    mv "$layout/new" "$layout/blobs/sha256/$sum"
    echo "\"mediaType\":\"application/vnd.oci.image.$1\",\"size\":$size,\"digest\":\"sha256:$sum\""
}
path_of() { echo "blobs/sha256/$(grep -o '[0-9a-f]\{64\}' <<<"$1")"; }

install -D --strip --strip-program="$STRIP" "$RTAP" "$layout/root/usr/bin/rtap"
layer=$(pack -C "$layout/root" -c usr | gzip -n | blob layer.v1.tar+gzip)
config=$(blob config.v1+json <<JSON
{"architecture":"$ARCHITECTURE","os":"linux","config":{"Entrypoint":["/usr/bin/rtap"]},
"rootfs":{"type":"layers","diff_ids":["sha256:$(pack -C "$layout/root" -c usr | digest)"]}}
JSON
)
manifest=$(blob manifest.v1+json <<JSON
{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":{$config},"layers":[{$layer}]}
JSON
)
name=localhost/rtap:$VERSION
cat >"$layout/index.json" <<JSON
{"schemaVersion":2,"manifests":[{$manifest,
"annotations":{"io.containerd.image.name":"$name","org.opencontainers.image.ref.name":"$VERSION"}}]}
JSON
echo "[{\"Config\":\"$(path_of "$config")\",\"RepoTags\":[\"$name\"],\"Layers\":[\"$(path_of "$layer")\"]}]" >"$layout/manifest.json"
echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
pack -C "$layout" -cf "$IMAGE" blobs index.json manifest.json oci-layout
