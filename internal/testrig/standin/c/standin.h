// What the parts of the stand-in libraries share.
//
// One lock guards all state, and one condition announces every change. Objects are never
// freed, so that the use of a destroyed handle is refused instead of undefined.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define API __attribute__((visibility("default")))

// CUresult
enum {
  INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
  INVALID_IMAGE = 200, INVALID_CONTEXT = 201, ALREADY_MAPPED = 208, INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600,
  ILLEGAL_ADDRESS = 700, LAUNCH_FAILED = 719, SYSTEM_NOT_READY = 802, CAPTURE_UNSUPPORTED = 900,
};

typedef struct {
  char uuid[41];
  int ordinal;  // CUDA's number
  size_t used;
  int fault;  // the sticky error
} gpu;

extern gpu gpus[MAX_GPUS];  // in NVML's order
extern int gpu_count;

typedef enum { DESTROYED, CONTEXT = 0x57a9d101, STREAM, EVENT, POOL, MODULE, FUNCTION, GRAPH, RESOURCE, COMMUNICATOR } kind;

// Every handle points to a struct that starts with this.
typedef struct {
  kind kind;
  gpu *gpu;
} object;

// Work is a step on a stream. It runs without the lock.
typedef struct work {
  void (*run)(void *data);
  void *data;  // one malloc, freed with the work
  bool borrowed;  // from a graph, which keeps the data
  struct work *next;
} work;

typedef struct {
  work *first, *last;
  int *references;  // a communicator's count of the captures and graphs that use it
} work_list;

typedef struct {
  object object;
  object *context;
  work_list queue;
  bool started;
  uint64_t enqueued, done;
  work_list *capture;
} stream;

extern pthread_mutex_t lock;
extern pthread_cond_t changed;
extern __thread object *current_context;
extern __thread char last_refusal[256];

static inline void unlock(int *guard) { pthread_mutex_unlock(&lock); }
#define LOCKED __attribute__((cleanup(unlock))) int guard = pthread_mutex_lock(&lock)

#define TRY(call) do { int code_ = (call); if (code_) return code_; } while (0)
#define REFUSE(code, ...) return refuse(__func__, code, __VA_ARGS__)

// Starts each call that needs a context. The checks after it compare against that context's GPU.
#define ENTER LOCKED; TRY(check_context(__func__))
#define DEVICE(g, ordinal) LOCKED; gpu *g; TRY(check_ordinal(__func__, ordinal, &g))
#define OWN(handle, kind) TRY(check_object(__func__, handle, kind, #handle))
#define ON_DEVICE(address, size) TRY(check_memory(__func__, address, size, false))
#define ON_DEVICE_OR_HOST(address, size) TRY(check_memory(__func__, address, size, true))

int refuse(const char *call, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));
int check_context(const char *call);
int check_object(const char *call, const void *handle, kind, const char *name);
int check_memory(const char *call, const void *address, size_t size, bool host_too);
int check_argument(const char *call, const void *address);
int check_ordinal(const char *call, int ordinal, gpu **found);

// Returns how long some of a stream's works took: as measured, unless MUSTER_STANDIN_PACE is set.
double paced_milliseconds(const gpu *, uint64_t works, double measured);

// Lists the processes that holdings.go has set, as NVML does, in entries of a size.
int list_holdings(gpu *, unsigned *count, void *entries, size_t size);
// Drivers 535.43 to 535.86 have a further field in each entry.
bool has_long_process_info(void);
// Says whether checkpoint.c has moved the memory of a process to the host.
bool has_left_gpus(int pid);

// Returns the cubin for some PTX, to be freed, or null.
char *assemble(const char *ptx);

// These need the lock.
gpu *current_gpu(void);
int cuda_version(void);
void *new_object(kind, size_t size);
void add_variable(const void *module, void *address, size_t size);
void forget_variables(const void *module);
void enqueue(stream *, void (*run)(void *), const void *data, size_t size);
void enqueue_wait(stream *waiter, stream *awaited, uint64_t position);
int drain(stream *);
