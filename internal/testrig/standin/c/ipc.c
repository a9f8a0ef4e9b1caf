// libcuda's plain allocations, and CUDA IPC. Each is an anonymous file, which another process opens through /proc. So, as with the
// real driver, a mapping keeps memory alive that its owner has freed, and goes on showing that memory when the address is used again.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory.h"

_Static_assert(sizeof(ipc_handle) == 64, "CU_IPC_HANDLE_SIZE");

static void name_place(char place[32]) {
  snprintf(place, 32, "%s %s", current_gpu()->uuid + strlen(current_gpu()->uuid) - 4, getenv("MUSTER_STANDIN_IPC_NAMESPACE") ?: "");
}

static uint64_t inode_of(int file) {
  struct stat status;
  return fstat(file, &status) ? 0 : status.st_ino;
}

// Makes an allocation whose pages are those of a file.
static int allocate_in(int file, void **address, size_t size) {
  TRY(allocate(address, size, current_gpu(), NULL));
  size_t usable = live->mapped - getpagesize();
  if (ftruncate(file, usable) || mmap(live->mapping, usable, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) abort();
  return 0;
}

static bool is_exportable(const allocation *a) { return a && a->handle.pid && !a->opened; }

API int cuMemAlloc_v2(void **address, size_t size) {
  ENTER;
  int file = memfd_create("stand-in-ipc", MFD_CLOEXEC), code = allocate_in(file, address, size);
  if (code) return close(file), code;
  live->handle = (ipc_handle){getpid(), file, inode_of(file), size, *address};
  name_place(live->handle.place);
  return 0;
}

API int cuMemFree_v2(void *address) {
  ENTER;
  allocation *a = containing(address);
  if (!is_exportable(a) || a->start != address) REFUSE(INVALID_VALUE, "%p does not come from cuMemAlloc", address);
  close(a->handle.file);
  return release(__func__, address, NULL);
}

API int cuMemGetAddressRange_v2(void **base, size_t *size, void *address) {
  ENTER;
  allocation *a = containing(address);
  return a ? (*base = a->start, *size = a->size, 0) : NOT_FOUND;
}

API int cuPointerGetAttribute(void *value, int attribute, void *address) {
  enum { BUFFER_ID = 7, IS_LEGACY_CUDA_IPC_CAPABLE = 10 };
  ENTER;
  allocation *a = containing(address);
  if (!a) return INVALID_VALUE;
  if (attribute == BUFFER_ID) return *(uint64_t *)value = a->id, 0;
  if (attribute == IS_LEGACY_CUDA_IPC_CAPABLE) return *(int *)value = is_exportable(a), 0;
  REFUSE(INVALID_VALUE, "attribute %d has no stand-in", attribute);
}

API int cuIpcGetMemHandle(ipc_handle *handle, void *address) {
  ENTER;
  allocation *a = containing(address);
  if (!is_exportable(a) || a->start != address) REFUSE(INVALID_VALUE, "%p is not the base of an allocation from cuMemAlloc", address);
  return *handle = a->handle, 0;
}

API int cuIpcOpenMemHandle_v2(void **address, ipc_handle handle, unsigned flags) {
  ENTER;
  char place[32], path[64];
  name_place(place);
  if (flags != 1) REFUSE(INVALID_VALUE, "the flags must be CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS");
  if (handle.pid == getpid()) return INVALID_CONTEXT;
  if (strncmp(place, handle.place, sizeof place)) REFUSE(INVALID_HANDLE, "the handle is of another GPU or namespace");
  for (allocation *a = live; a; a = a->next) {
    const ipc_handle *old = &a->handle;
    if (old->pid != handle.pid || old->start >= handle.start + handle.size || handle.start >= old->start + old->size) continue;
    if (old->inode != handle.inode) REFUSE(ALREADY_MAPPED, "an earlier allocation at that address is still mapped");
    return a->opened++, *address = a->start, 0;
  }
  snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.file);
  int file = open(path, O_RDWR | O_CLOEXEC);
  int code = inode_of(file) == handle.inode ? allocate_in(file, address, handle.size) : refuse(__func__, INVALID_HANDLE, "the memory is gone");
  close(file);
  if (!code) live->handle = handle, live->opened = 1;
  return code;
}

API int cuIpcCloseMemHandle(void *address) {
  ENTER;
  allocation *a = containing(address);
  if (!a || !a->opened || a->start != address) REFUSE(INVALID_VALUE, "%p does not come from cuIpcOpenMemHandle", address);
  return --a->opened ? 0 : release(__func__, address, NULL);
}
