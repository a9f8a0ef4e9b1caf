#pragma once
#include <__muster/hide.h>
#include <__muster/narrow.h>

__MUSTER_NARROW_16(__half, __half2, half, half2, 10, 0x7bff)
typedef __half half;
typedef __half2 half2;

#include <__muster/restore.h>
