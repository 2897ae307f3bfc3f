#!/usr/bin/env bash
# Builds the image with podman, runs it as it is deployed, and validates the Compose file. Needs Debian, root and cargo.
#   --if-changed   skip if docker/ and .dockerignore are as they were when this last passed on this machine
set -euo pipefail
cd "$(dirname "$0")/.."

state=${XDG_CACHE_HOME:-$HOME/.cache}/zarrgate-docker-test
stamp=$state/passed-$(git ls-files --cached --others --exclude-standard docker .dockerignore |
    sort | xargs sha256sum | sha256sum | cut -c -32)
if [[ ${1:-} == --if-changed && -e $stamp ]]; then
    echo "Skipped the image test: docker/ and .dockerignore are unchanged since it last passed."
    exit 0
fi
mkdir -p "$state"

image=localhost/zarrgate-test
name=zarrgate-test-$$

install_tools() {
    if ! hash podman buildah runc debootstrap curl 2>/dev/null; then
        apt-get update -qq
        apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=300 \
            podman buildah runc debootstrap curl >/dev/null
    fi
    PATH=$PATH:$state/compose/bin
    hash docker-compose 2>/dev/null || micromamba create -qy -p "$state/compose" -c conda-forge docker-compose
}

# The dev profile on this checkout's own dependencies, at the same paths, compiles one crate instead of hundreds.
# The :O mounts are overlays, so the build changes nothing outside the image.
build_image() {
    local registry=${CARGO_HOME:-$HOME/.cargo}/registry
    docker/stand-ins.sh
    cargo build --locked
    podman build --isolation=chroot --pull=never --format=docker --layers=false -f docker/Dockerfile -t "$image" \
        --build-arg BUILD_IMAGE=localhost/zarrgate-build-base \
        --build-arg RUNTIME_IMAGE=localhost/zarrgate-runtime-base \
        --build-arg CARGO_PROFILE=dev \
        -v "$(rustc --print sysroot):/opt/rust:ro" -v "$registry:/root/.cargo/registry:O" -v "$PWD/target:/src/target:O" .
}

# crun and podman's default limits fail on some hosts, and without systemd it logs errors about health timers.
# With no network, port 8080 is the container's own.
pod() { podman --runtime runc --log-level fatal "$@"; }
start() {
    pod rm --force --ignore --time 0 "$name" >/dev/null
    pod run --detach --name "$name" --pull=never --network=none --read-only --read-only-tmpfs=false \
        --cap-drop=all --security-opt=no-new-privileges --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 \
        -v "$PWD/sample:/data:ro" "$@" >/dev/null
}
wait_until_healthy() {
    for _ in {1..240}; do
        pod healthcheck run "$name" >/dev/null && return
        sleep 0.25
    done
    return 1
}
# 127.0.0.2 answers only if the server is bound to every address.
get() {
    nsenter --net --target "$(pod inspect --format '{{.State.Pid}}' "$name")" \
        curl --silent --show-error --fail --noproxy '*' -H 'Host: climate.example' "${@:2}" "http://127.0.0.2:8080$1"
}
expect() {
    if [[ $2 != "$3" ]]; then
        printf 'FAILED: %s\n  expected: %s\n  found:    %s\n' "$1" "$3" "$2" >&2
        exit 1
    fi
    echo "ok: $1"
}
clean_up() {
    [[ $? == 0 ]] || pod logs --tail 30 "$name" || true
    pod rm --force --ignore --volumes --time 0 "$name" >/dev/null
    pod volume rm --force "$name" >/dev/null
    pod rmi --ignore "$image" >/dev/null
}

install_tools
docker-compose -f docker/compose.yaml config --quiet
echo "ok: the Compose file is valid"
trap clean_up EXIT
build_image

series='/datasets/d/series?var=SIS&lat=45.1&lon=7.7'
values=$(target/debug/zarrgate series sample --var SIS --lat 45.1 --lon 7.7 --cache-dir "$state/cache" | cksum)

start --memory 512m -v "$name:/cache" "$image" serve d=/data
wait_until_healthy
expect "it does not run as root" "$(pod exec "$name" id -u)" 10001
expect "only the cache is writable" "$(pod exec "$name" find / /cache -xdev -type d -writable -prune 2>/dev/null | sort -u)" /cache
expect "the compiler stays behind" "$(pod exec "$name" sh -c 'command -v cc cargo')" ""
expect "it has root certificates" "$(pod exec "$name" grep -cm1 BEGIN /etc/ssl/certs/ca-certificates.crt)" 1
expect "it gives the same series as outside a container" "$(get "$series" | cksum)" "$values"
expect "the memory budget is half the limit" "$(get /metrics | awk '/^zarrgate_memory_budget_bytes/ {print $2}')" $((256 << 20))
pod stop --time 60 "$name" >/dev/null
expect "it stops cleanly" "$(pod inspect --format '{{.State.ExitCode}}' "$name")" 0

start -v "$name:/cache" "$image" serve d=/data
wait_until_healthy
expect "tiles outlive the container" "$(get "$series" -o /dev/null -w '%header{zarrgate-cache}')" tile-disk

start --image-volume=ignore "$image" serve d=/data
wait_until_healthy
expect "it serves with no writable space" "$(get "$series" | cksum)" "$values"

start --image-volume=ignore "$image"
wait_until_healthy
expect "the default command serves the demo, with no writable space" "$(get /datasets | grep -c '"ready"')" 1

start --image-volume=ignore --entrypoint sleep "$image" 60
expect "the health check fails without a server" "$(pod healthcheck run "$name")" unhealthy

touch "$stamp"
