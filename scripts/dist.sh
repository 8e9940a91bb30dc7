#!/bin/bash
# Packs what `make` built as a tarball and a .deb, in target/dist. Called by `make dist`.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

target=${CARGO_TARGET_DIR:-target}
version=$("$target/release/heapprof" --version | cut -d' ' -f2)
stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT
mkdir -p "$target/dist"

make_tarball() {
    local name
    name=heapprof-$version-$(uname -m)-linux
    DESTDIR=$stage/tar PREFIX=/$name LIBDIR=/$name/lib scripts/install.sh
    # The tarball may be unpacked anywhere.
    sed -i "s|^prefix=.*|prefix=\${pcfiledir}/../..|" "$stage/tar/$name/lib/pkgconfig/heapprof.pc"
    tar -C "$stage/tar" --sort=name --owner=0 --group=0 --numeric-owner -czf "$target/dist/$name.tar.gz" "$name"
    echo "$target/dist/$name.tar.gz"
}

make_deb() {
    local tree=$stage/deb architecture multiarch depends
    architecture=$(dpkg --print-architecture)
    multiarch=$(dpkg-architecture -qDEB_HOST_MULTIARCH)
    DESTDIR=$tree PREFIX=/usr LIBDIR=/usr/lib/$multiarch scripts/install.sh
    gzip -9n "$tree"/usr/share/man/man1/*
    mv "$tree"/usr/share/zsh/{site-functions,vendor-completions}
    cat LICENSE-* > "$tree/usr/share/doc/heapprof/copyright"

    # dpkg-shlibdeps insists on a debian/control.
    mkdir "$stage/debian" "$tree/DEBIAN"
    touch "$stage/debian/control"
    depends=$(cd "$stage" && dpkg-shlibdeps -O deb/usr/bin/heapprof "deb/usr/lib/$multiarch/libheapprof.so")
    cat > "$tree/DEBIAN/control" <<END
Package: heapprof
Version: $version
Architecture: $architecture
Maintainer: ${MAINTAINER:-The heapprof project}
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Depends: ${depends#shlibs:Depends=}
Suggests: graphviz
Section: devel
Priority: optional
Description: sampling heap profiler for unmodified programs
 A preloaded library samples a program's allocations and writes pprof files.
 The heapprof command reads them, and reads a process that runs or was killed.
END
    local file=$target/dist/heapprof_${version}_$architecture.deb
    dpkg-deb --root-owner-group --build "$tree" "$file" > /dev/null
    echo "$file"
}

make_tarball
if command -v dpkg-shlibdeps > /dev/null; then
    make_deb
else
    echo "no .deb was made: that needs the package dpkg-dev" >&2
    exit 1
fi
