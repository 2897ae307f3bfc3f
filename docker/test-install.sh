#!/usr/bin/env bash
# Installs from a packaged crate and from a git URL, and runs each binary's demo away from the checkout.
# Run it before a release, with everything committed.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$work"' EXIT
cd "$work"
export CARGO_TARGET_DIR=$checkout/target ZARRGATE_CACHE_DIR=$work/cache

install_from() { cargo install --locked --debug --root "$work/$1" "${@:2}"; }

check_demo() {
    local url dataset rows
    touch "$1/log"
    "$1/bin/zarrgate" serve --demo --bind 127.0.0.1:0 2>"$1/log" &
    until url=$(grep -m1 -oP 'listening on \Khttp://[0-9.]+:[0-9]+' "$1/log"); do
        kill -0 $! || { cat "$1/log"; return 1; }
        sleep 0.1
    done
    get() { curl --silent --show-error --fail --noproxy '*' --retry 30 --retry-delay 1 "$url$1"; }
    get /readyz >/dev/null
    get / | grep -i '<html' >/dev/null
    dataset=$(get /datasets | grep -oP '"id": ?"\K[^"]+')
    rows=$(get "/datasets/$dataset/series?var=SIS&lat=45.1&lon=7.7" | grep -c '^2024-06-.*,[0-9]')
    kill $!
    wait $!
    [[ $rows == 96 ]]
    echo "ok: the binary from the $1 serves the demo"
}

cargo package --locked --no-verify --manifest-path "$checkout/Cargo.toml" --target-dir "$work/packed"
mkdir crate
# The crate's files have a fixed old date, which would let cargo reuse a stale build.
tar --touch -xf packed/package/zarrgate-*.crate -C crate --strip-components 1
install_from package --path crate
rm -r crate
check_demo package

git clone --quiet "$checkout" clone
install_from repository --git "file://$work/clone" zarrgate
check_demo repository
