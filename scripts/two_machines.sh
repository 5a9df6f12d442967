#!/usr/bin/env bash
# Trains one job on two machines, which are two network namespaces with a cable between them and a cache each. Then it
# pulls the cable in the middle of a job, and resumes that in one process.
#
#     scripts/two_machines.sh target/release/lowburn
#
# It needs Linux, root, Open MPI, iproute2, procps and python3. All of it runs in namespaces of its own, which end with it.
set -euo pipefail

if [[ ${1:-} == --shell ]]; then
    # What mpirun calls in place of ssh, with a host and a command.
    shift 2
    LOWBURN_CACHE=$WORK/cache-second exec nsenter --target "$SECOND" --net --uts sh -c "$*"
fi
self=$(realpath "$0")
if [[ -z ${WORK:-} || $$ -ne 1 ]]; then
    WORK=$(mktemp -d)
    trap 'rm -rf "$WORK"' EXIT
    WORK=$WORK unshare --net --uts --pid --fork --kill-child --mount-proc "$self" "$(realpath "$1")"
    exit
fi

lowburn=$1
cd "$WORK"
hostname first
unshare --net --uts sh -c 'hostname second; touch ready; exec sleep infinity' &
export SECOND=$! LOWBURN_CACHE=$WORK/cache-first
until [[ -e ready ]]; do sleep 0.1; done
ip link add cable type veth peer name cable netns "$SECOND"
plug() { echo "ip link set lo up; ip address add 10.0.0.$1/24 dev cable; ip link set cable up"; }
sh -c "$(plug 1)"
nsenter --target "$SECOND" --net sh -c "$(plug 2)"

together=(mpirun --allow-run-as-root --bind-to none --host "10.0.0.1,10.0.0.2" -n 2 --mca plm_rsh_agent "$self --shell")
together+=(--mca pml ob1 --mca btl "self,tcp")
job=("$lowburn" train image --device cpu --threads 1 --memory 1GiB --optimizer sgd --lr 0.01 --schedule constant)
job+=(--batch-size 8 --max-samples 8 --image-size 16)

"${job[@]}" --max-steps 1 --out alone >alone.log 2>&1
"${together[@]}" "${job[@]}" --max-steps 1 --out together >together.log 2>&1 || { cat together.log; exit 1; }
grep "2 processes on 2 machines" together.log
python3 - <<'PYTHON'
import array, math, struct


def gradient(run):
    data = open(f"{run}/checkpoint/step-00000001/optimizer.safetensors", "rb").read()
    return array.array("f", data[8 + struct.unpack("<Q", data[:8])[0] :])


alone, together = gradient("alone"), gradient("together")
error = math.dist(alone, together) / math.hypot(*alone)
print(f"The first gradient is {error:.1e} from that of one process")
assert error < 1e-4
PYTHON

"${together[@]}" "${job[@]}" --max-steps 1000 --checkpoint-every 2 --out cut >cut.log 2>&1 &
launcher=$!
until [[ -d cut/checkpoint/step-00000002 ]]; do kill -0 $launcher && sleep 0.1 || exit 1; done
ip link set cable down
SECONDS=0
# mpirun itself goes on waiting for the machine that it has lost.
while pgrep --runstates R,S,D --full "^$lowburn train" >/dev/null; do ((SECONDS < 60)) && sleep 1 || exit 1; done
echo "Both processes had ended $SECONDS s after the cable was pulled"
grep -m 1 "error:" cut.log
steps=$(($(grep -c grad_norm cut/metrics.jsonl) + 1))
"${job[@]}" --max-steps $steps --resume --out cut 2>&1 | grep -E "^(Resuming|Trained)"
