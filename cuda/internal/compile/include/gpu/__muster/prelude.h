// Precedes every source that NVRTC compiles, which declares the CUDA language itself.
#pragma once

#define __MUSTER_EXPORT __device__

#include <__muster/standard.h>
