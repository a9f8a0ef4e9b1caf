// The allocations of memory.c, which ipc.c shares between processes.
#pragma once

#include "standin.h"

typedef struct {
  object object;
  size_t limit, used;
} pool;

// What a CUipcMemHandle holds.
typedef struct {
  int pid, file;
  uint64_t inode, size;
  char *start;
  char place[32];  // the end of the GPU's UUID, and the namespace
} ipc_handle;

typedef struct allocation {
  char *start, *mapping;
  size_t size, mapped;
  gpu *gpu;  // none for pinned memory
  pool *pool;
  struct allocation *next;
  const void *module;  // set for a variable, which has no mapping of its own
  uint64_t id;
  ipc_handle handle;  // zero unless cuMemAlloc made it, here or in another process
  int opened;         // how often this process has opened another's
} allocation;

// These need the lock. The newest allocation comes first.
extern allocation *live;
allocation *containing(const void *address);
int allocate(void **address, size_t size, gpu *, pool *);
int release(const char *call, void *address, stream *);
