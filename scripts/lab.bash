# shellcheck shell=bash disable=SC2034
# What the benchmarks share: nodes on loopback in a temporary folder, which go when the script ends.
root=$(realpath "$(dirname "$0")/..")
[ -n "${ROTA_BIN:-}" ] || cargo build --manifest-path "$root/Cargo.toml" --release --quiet
binary=${ROTA_BIN:-$root/target/release/rota}
lab=$(mktemp -d)
cd "$lab" || exit
pids=()
# What each node is started under.
boot=()
trap 'kill -KILL "${pids[@]}"; wait 2>/dev/null; rm -r "$lab"' EXIT

rota() { ROTA_DIR=$lab/$1 "$binary" "${@:2}"; }
start() {
  "${boot[@]}" "$binary" up --dir "$lab/$1" --name "$1" --listen "127.0.82.$1" "${@:2}" 2>>"$lab/$1.log" &
  pids[$1]=$!
}
await_health() {
  until [ "$(rota 1 status 2>/dev/null | grep -cE ' up +(leader|voter)')" = 3 ]; do sleep 0.05; done
}
found() {
  start 1 "$@"
  until invitation=$(rota 1 invite 2>/dev/null); do sleep 0.05; done
}
join() {
  start 2 --join "$invitation" "$@"
  start 3 --join "$invitation" "$@"
  await_health
}
form() { found "$@" && join "$@"; }
elections() { cat "$lab"/*.log | grep -c ' leads'; }
millis() {
  local began=${EPOCHREALTIME/./}
  "$@" >&2
  echo $(((${EPOCHREALTIME/./} - began) / 1000))
}
