// libcuda's memory. Each allocation is a mapping of its own that ends at a guard page.
#include <sys/mman.h>
#include <unistd.h>

#include "hardware.h"
#include "memory.h"

allocation *live;

allocation *containing(const void *address) {
  allocation *a = live;
  while (a && (size_t)((const char *)address - a->start) >= a->size) a = a->next;
  return a;
}

int check_argument(const char *call, const void *address) {
  allocation *a = containing(address);
  if (!a || !a->gpu || a->gpu == current_gpu()) return 0;
  return refuse(call, INVALID_CONTEXT, "the buffer is of cuda:%d, and the context of cuda:%d", a->gpu->ordinal, current_gpu()->ordinal);
}

int check_memory(const char *call, const void *address, size_t size, bool host_too) {
  allocation *a = containing(address);
  if (size == 0 || (!a && address && host_too)) return 0;
  if (!a) return refuse(call, INVALID_VALUE, "%p is in no live allocation", address);
  if (size > (size_t)(a->start + a->size - (const char *)address)) return refuse(call, INVALID_VALUE, "%zu bytes at %p overrun their allocation", size, address);
  return check_argument(call, address);
}

int allocate(void **address, size_t size, gpu *g, pool *p) {
  if (size == 0) return INVALID_VALUE;
  if ((g && size > GPU_MEMORY - g->used) || (p && p->limit && size > p->limit - p->used)) return OUT_OF_MEMORY;
  size_t page = getpagesize(), padded = (size + 255) / 256 * 256, usable = (padded + page - 1) / page * page;
  char *mapping = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return OUT_OF_MEMORY;
  mprotect(mapping + usable, page, PROT_NONE);
  allocation *a = malloc(sizeof *a);
  static uint64_t last_id;
  *a = (allocation){mapping + usable - padded, mapping, size, usable + page, g, p, live, .id = ++last_id};
  live = a;
  memset(a->start, 0xa5, size < 65536 ? size : 65536);  // new memory is not zero
  if (g) g->used += size;
  if (p) p->used += size;
  return *address = a->start, 0;
}

void add_variable(const void *module, void *address, size_t size) {
  allocation *a = malloc(sizeof *a);
  *a = (allocation){.start = address, .size = size, .gpu = current_gpu(), .next = live, .module = module};
  live = a;
}

void forget_variables(const void *module) {
  for (allocation **link = &live, *a; (a = *link);) {
    if (a->module != module) link = &a->next;
    else *link = a->next, free(a);
  }
}

static void run_unmap(void *data) {
  allocation *a = data;
  munmap(a->mapping, a->mapped);
}

// Ends an allocation now for new calls, and on the stream, if any, for the work before it.
int release(const char *call, void *address, stream *s) {
  allocation **link = &live;
  while (*link && (*link)->start != address) link = &(*link)->next;
  allocation *a = *link;
  if (!a || a->module) return refuse(call, INVALID_VALUE, "%p starts no live allocation", address);
  TRY(check_argument(call, address));
  *link = a->next;
  if (a->gpu) a->gpu->used -= a->size;
  if (a->pool) a->pool->used -= a->size;
  if (s) enqueue(s, run_unmap, a, sizeof *a);
  else run_unmap(a);
  free(a);
  return 0;
}

API int cuMemGetInfo_v2(size_t *available, size_t *total) {
  ENTER;
  return *total = GPU_MEMORY, *available = GPU_MEMORY - current_gpu()->used, 0;
}

API int cuMemHostAlloc(void **address, size_t size, unsigned flags) {
  ENTER;
  return allocate(address, size, NULL, NULL);
}

API int cuMemFreeHost(void *address) {
  ENTER;
  return release(__func__, address, NULL);
}

typedef struct {
  int type, handle_types, location_type, device;
  void *win32;
  size_t limit;
} pool_properties;

API int cuMemPoolCreate(pool **created, const pool_properties *properties) {
  ENTER;
  if (properties->device != current_gpu()->ordinal)
    REFUSE(INVALID_CONTEXT, "the pool is for cuda:%d, and the context of cuda:%d", properties->device, current_gpu()->ordinal);
  *created = new_object(POOL, sizeof(pool));
  return (*created)->limit = properties->limit, 0;
}

API int cuMemPoolDestroy(pool *pool) {
  ENTER;
  OWN(pool, POOL);
  return pool->object.kind = DESTROYED, 0;
}

// These two tune a cache that the stand-in lacks.
API int cuMemPoolTrimTo(pool *pool, size_t keep) {
  ENTER;
  OWN(pool, POOL);
  return 0;
}

API int cuMemPoolSetAttribute(pool *pool, int attribute, void *value) { return cuMemPoolTrimTo(pool, 0); }

API int cuMemPoolGetAttribute(pool *pool, int attribute, uint64_t *value) {
  enum { RESERVED_MEM_CURRENT = 5 };
  ENTER;
  OWN(pool, POOL);
  if (attribute != RESERVED_MEM_CURRENT) REFUSE(INVALID_VALUE, "attribute %d has no stand-in", attribute);
  return *value = pool->used, 0;
}

API int cuMemAllocFromPoolAsync(void **address, size_t size, pool *pool, stream *stream) {
  ENTER;
  OWN(pool, POOL);
  OWN(stream, STREAM);
  if (stream->capture) REFUSE(CAPTURE_UNSUPPORTED, "allocation in a capture has no stand-in");
  return allocate(address, size, current_gpu(), pool);
}

API int cuMemFreeAsync(void *address, stream *stream) {
  ENTER;
  OWN(stream, STREAM);
  if (stream->capture) REFUSE(CAPTURE_UNSUPPORTED, "a free in a capture has no stand-in");
  return release(__func__, address, stream);
}

typedef struct {
  void *to;
  const void *from;  // none if the bytes follow
  size_t size;
  char bytes[];
} copy;

static void run_copy(void *data) {
  copy *c = data;
  memmove(c->to, c->from ?: c->bytes, c->size);
}

// As in CUDA, a pageable source has been read, and a pageable destination written, on return.
API int cuMemcpyAsync(void *to, const void *from, size_t size, stream *stream) {
  ENTER;
  OWN(stream, STREAM);
  ON_DEVICE_OR_HOST(to, size);
  ON_DEVICE_OR_HOST(from, size);
  if (size == 0) return 0;
  size_t staged = containing(from) ? 0 : size;
  copy *c = malloc(sizeof *c + staged);
  *c = (copy){to, staged ? NULL : from, size};
  memcpy(c->bytes, from, staged);
  enqueue(stream, run_copy, c, sizeof *c + staged);
  free(c);
  return containing(to) ? 0 : drain(stream);
}

static int check_on_device(const char *call, const void *address, size_t size) {
  LOCKED;
  TRY(check_context(call));
  return check_memory(call, address, size, false);
}

API int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, stream *stream) {
  return check_on_device(__func__, to, size) ?: cuMemcpyAsync(to, from, size, stream);
}

API int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, stream *stream) {
  return check_on_device(__func__, from, size) ?: cuMemcpyAsync(to, from, size, stream);
}

typedef struct {
  char *to;
  unsigned value;
  size_t value_size, count;
} fill;

static void run_fill(void *data) {
  fill *f = data;
  for (size_t i = 0; i < f->count; i++) memcpy(f->to + i * f->value_size, &f->value, f->value_size);
}

static int memset_async(fill f, stream *stream) {
  ENTER;
  OWN(stream, STREAM);
  ON_DEVICE(f.to, f.count * f.value_size);
  if ((uintptr_t)f.to % f.value_size) REFUSE(INVALID_VALUE, "%p is misaligned", f.to);
  if (trait(current_gpu(), "corrupt")) return 0;
  return enqueue(stream, run_fill, &f, sizeof f), 0;
}

API int cuMemsetD8Async(char *to, uint8_t value, size_t count, stream *s) { return memset_async((fill){to, value, 1, count}, s); }
API int cuMemsetD16Async(char *to, uint16_t value, size_t count, stream *s) { return memset_async((fill){to, value, 2, count}, s); }
API int cuMemsetD32Async(char *to, uint32_t value, size_t count, stream *s) { return memset_async((fill){to, value, 4, count}, s); }
