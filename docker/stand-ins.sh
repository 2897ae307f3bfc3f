#!/usr/bin/env bash
# Makes local stand-ins for the Dockerfile's base images, for machines that reach a Debian mirror but no image registry.
# The build image has the C and C++ compilers; test.sh mounts the machine's Rust toolchain and crates into it.
set -euo pipefail

if podman image exists localhost/zarrgate-runtime-base && podman image exists localhost/zarrgate-build-base; then
    exit 0
fi
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

import_as() {
    tar -C "$root" --exclude=./var/cache/apt --exclude=./var/lib/apt/lists -c . |
        podman import --quiet --change "ENV PATH=/opt/rust/bin:/usr/local/bin:/usr/bin:/bin" "${@:2}" - "localhost/$1"
}

debootstrap --variant=minbase bookworm "$root" >/dev/null
import_as zarrgate-runtime-base
DEBIAN_FRONTEND=noninteractive chroot "$root" \
    apt-get install -qq --no-install-recommends -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io \
    g++ make ca-certificates >/dev/null
import_as zarrgate-build-base --change "ENV CARGO_NET_OFFLINE=true"
