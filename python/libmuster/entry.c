// The library's entry points. Each checks that Go may be entered, and then calls its counterpart in library.go.
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "_cgo_export.h"

static const double poll_seconds = 0.1;

static bool forked;
static int (*interrupt_check)(void);
static pthread_t interrupt_thread;
// Only interrupt_thread uses these two.
static double next_poll;
static bool polling;

static void note_fork(void) { forked = true; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

muster_error *new_error(int32_t kind, int32_t rank, const char *message) {
  muster_error *error = malloc(sizeof *error + strlen(message) + 1);
  if (!error) abort();
  *error = (muster_error){kind, rank, strcpy((char *)(error + 1), message)};
  return error;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static bool on_interrupt_thread(void) { return interrupt_check && pthread_equal(pthread_self(), interrupt_thread); }

void muster_set_interrupt(int (*interrupted)(void), pthread_t thread) { interrupt_thread = thread, interrupt_check = interrupted; }

int poll_interrupt(void) {
  if (!on_interrupt_thread() || now() < next_poll) return 0;
  polling = true;
  int interrupted = interrupt_check();
  polling = false;
  next_poll = now() + poll_seconds;
  return interrupted;
}

static muster_error *enter(void) {
  // A fork has only the thread that called it, so Go's runtime would wait there for ever.
  if (forked) return new_error(MUSTER_FAILED, -1, "this process is a fork of one that had loaded Muster, and cannot use it; start it anew, as `spawn` does");
  if (!on_interrupt_thread()) return NULL;
  if (polling) return new_error(MUSTER_FAILED, -1, "a signal handler cannot use Muster while the call that it interrupted is waiting");
  next_poll = now() + poll_seconds;
  return NULL;
}

muster_error *muster_join(double timeout, muster_comm *comm) { return enter() ?: musterJoin(NULL, timeout, comm); }

muster_error *muster_meet(const muster_meeting *meeting, double timeout, muster_comm *comm) {
  if (!meeting || !meeting->set || !meeting->get) return new_error(MUSTER_FAILED, -1, "a meeting needs the functions set and get");
  return enter() ?: musterJoin((muster_meeting *)meeting, timeout, comm);
}

muster_error *muster_run(uint64_t handle, const muster_call *calls, size_t count, void *stream, double timeout) {
  return enter() ?: musterRun(handle, (muster_call *)calls, count, (uintptr_t)stream, timeout);
}

muster_error *muster_split(uint64_t handle, int32_t color, int32_t key, double timeout, muster_comm *part) {
  return enter() ?: musterSplit(handle, color, key, timeout, part);
}

muster_error *muster_pair(uint64_t handle, const char *name, int32_t peer, int32_t rank, const char *device, double timeout, muster_comm *pair) {
  return enter() ?: musterPair(handle, (char *)name, peer, rank, (char *)device, timeout, pair);
}

muster_error *muster_shrink(uint64_t handle, double timeout, muster_comm *survivors) { return enter() ?: musterShrink(handle, timeout, survivors); }

muster_error *muster_reach(uint64_t handle, int32_t rank) { return enter() ?: musterReach(handle, rank); }

muster_error *muster_close(uint64_t handle) { return enter() ?: musterClose(handle); }

// This one is only for the Python package; see client.go. The caller frees the answer.
muster_error *muster_client(const char *request, double timeout, char **answer) { return enter() ?: musterClient((char *)request, timeout, answer); }

static void fail_if_successful(int status, void *unused) {
  (void)unused;
  if (status != 0) return;
  fflush(NULL);
  _exit(1);
}

// This too is only for the Python package. It makes the process exit with 1 in place of 0, which an exit handler in Python cannot do.
void muster_fail_at_exit(void) { on_exit(fail_if_successful, NULL); }
