#!/bin/sh
# Runs ray_scoring.py on two local Ray nodes that can reach nothing but each other.
# Needs `ip`, and a `python` and `ray` on PATH that have the fumehood package.
set -eu

if [ $$ != 1 ]; then
    [ "$(id -u)" = 0 ] && user= || user=--map-root-user
    # As the first process of a pid namespace, this script takes the cluster with it when it ends.
    exec unshare $user --net --pid --fork --kill-child --mount-proc sh "$0"
fi

ip link set lo up
RAY_TMPDIR=$(mktemp -d)
trap 'rm -rf "$RAY_TMPDIR"' EXIT
RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex())")
export RAY_TMPDIR RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# Ray would replace 127.0.0.1 with an outward address, which this namespace lacks.
node="--num-cpus 2 --object-store-memory 100000000 --disable-usage-stats"
ray start --node-ip-address 127.0.0.2 --head --port 6379 --include-dashboard false $node >/dev/null
ray start --node-ip-address 127.0.0.3 --address 127.0.0.2:6379 $node >/dev/null
RAY_ADDRESS=127.0.0.2:6379 python "$(dirname "$0")/ray_scoring.py"
