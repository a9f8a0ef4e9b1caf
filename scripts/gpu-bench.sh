#!/usr/bin/env bash
# Measures the manual's figures that come from a GPU host, with what scripts/gpu-build.sh built. It needs no Go.
# Beside what scripts/gpu-test.sh needs, the peers want the CUDA toolkit, CuPy and Open MPI, and `shm`, `buffers` and `tcp` 16 idle cores.
# MPICH 5 and Intel MPI take part if scripts/mpi-peers.sh has packed them.
# Arguments name the parts to run; the default is all, in this order.
set -uo pipefail
cd "$(dirname "$0")/.."
source scripts/gpu-unpack.sh

readonly parts=(cuda recovery suspend kernel-jobs heat fused nccl cpu-kernels shm buffers tcp torch shared-gpu tune)

mpis=()
if [ -f build/mpi.tar.xz ]; then
  [ -d build/mpi ] || tar -C build -xf build/mpi.tar.xz || exit 2
  mpis=(-mpich build/mpi/mpich -intel build/mpi/intel)
fi

measure() {
  case $1 in
    cuda) (cd cuda && "$out/cuda.test" -test.run '^$' -test.bench GPU -test.benchtime 21x) ;;
    recovery) (cd test && "$out/test.test" -test.v -test.run GPUSurvivorsGoOn -test.count 3) ;;
    suspend) (cd test && "$out/test.test" -test.run '^$' -test.bench SuspendingOnTheGPU -test.benchtime 7x) ;;
    kernel-jobs) scripts/kernel-bench/measure.py "$out/muster" latency large streamed cpu ;;
    heat) scripts/kernel-bench/measure.py "$out/muster" heat ;;
    fused) for ranks in 2 4 8; do "$out/peers" -ranks $ranks -sizes 8,256M fused || return; done ;;
    nccl) "$out/peers" -ranks 2 -sizes 16M nccl && "$out/peers" -ranks 1 -sizes 8,16M,256M nccl ;;
    cpu-kernels) (cd cuda/internal/compile && "$out/cuda-internal-compile.test" -test.run '^$' -test.bench . -test.benchtime 21x) ;;
    shm | buffers) for ranks in 8 16; do "$out/peers" "${mpis[@]}" -ranks $ranks "$1" || return; done ;;
    tcp) "$out/peers" "${mpis[@]}" -ranks 8 tcp ;;
    torch) with_wheel measure_torch ;;
    shared-gpu) with_wheel python3 scripts/shared-gpu-bench.py ;;
    tune) (cd test && "$out/test.test" -test.v -test.timeout 15m -test.run TuningSpeedsUpPyTorch -tune) ;;
  esac
}

with_wheel() {
  python3 -m zipfile -e "$MUSTER_TEST_WHEEL" "$out/wheel" && PYTHONPATH=$out/wheel "$@"
}

measure_torch() {
  for layout in "--local 1 --nproc-per-node 2" "--local 1 --nproc-per-node 8" "--local 8"; do
    CUDA_VISIBLE_DEVICES='' "$out/muster" run $layout -- python3 -m muster.torch.bench || return
  done
}

for part in "$@"; do
  if [[ " ${parts[*]} " != *" $part "* ]]; then
    echo "there is no part \"$part\"; the parts are ${parts[*]}" >&2
    exit 2
  fi
done

failures=0
for part in "${@:-${parts[@]}}"; do
  printf '\n== %s (at %d s)\n' "$part" $SECONDS
  measure "$part" || failures=$((failures + 1))
done
printf '\n== %d failed (at %d s)\n' $failures $SECONDS
exit $((failures > 0))
