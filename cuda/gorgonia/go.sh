#!/usr/bin/env bash
# Runs go with the gorgonia driver, against the CUDA 12 or 13 in CUDA_HOME:
#
#   cuda/gorgonia/go.sh build ./cmd/muster
#
# CUDA_HOME may be a toolkit, or a conda prefix with cuda-cudart-dev and cuda-driver-dev.
set -euo pipefail

toolkit=${CUDA_HOME:-/usr/local/cuda}
for root in "$toolkit" "$toolkit"/targets/*; do
  [ -f "$root/include/cuda.h" ] || continue
  here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
  # The toolkit stays off the include path, where its nvml.h would hide go-nvml's own.
  export CGO_CFLAGS="'-I$here/include' '-DTOOLKIT_CUDA_H=\"$root/include/cuda.h\"' -Wno-deprecated-declarations ${CGO_CFLAGS:--O2 -g}"
  export CGO_LDFLAGS="'-L$root/lib64/stubs' '-L$root/lib/stubs' ${CGO_LDFLAGS:-}"
  export GOFLAGS="${GOFLAGS:-} -tags=gorgonia"
  exec go "$@"
done
echo "$toolkit has no include/cuda.h; set CUDA_HOME to a CUDA toolkit" >&2
exit 1
