#pragma once
#include <__muster/hide.h>
#include <__muster/narrow.h>

__MUSTER_NARROW_16(__nv_bfloat16, __nv_bfloat162, bfloat16, bfloat162, 7, 0x7f7f)
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;

#include <__muster/restore.h>
