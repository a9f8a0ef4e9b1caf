//go:build cgo

package nccl

/*
#cgo noescape enqueue
#cgo nocallback enqueue

#include <stdint.h>
#include <stdlib.h>

typedef struct { char bytes[128]; } unique_id;

// ncclConfig_t as version 2.14 has it. Later ones know it by that number, and take defaults for the rest.
typedef struct {
	size_t size;
	unsigned magic, version;
	int blocking;
} config;

enum { IN_PROGRESS = 7 };

// Handles and device addresses are integers here, since they are not Go's to follow.
typedef uintptr_t word;

struct {
	int (*cuCtxSetCurrent)(word);
	int (*ncclGetVersion)(int *);
	const char *(*ncclGetErrorString)(int);
	const char *(*ncclGetLastError)(word);
	int (*ncclGetUniqueId)(unique_id *);
	int (*ncclCommInitRank)(word *, int, unique_id, int);
	int (*ncclCommInitRankConfig)(word *, int, unique_id, int, config *);
	int (*ncclCommDestroy)(word);
	int (*ncclCommAbort)(word);
	int (*ncclCommGetAsyncError)(word, int *);
	int (*ncclAllReduce)(word, word, size_t, int, int, word, word);
	int (*ncclBroadcast)(word, word, size_t, int, int, word, word);
	int (*ncclReduce)(word, word, size_t, int, int, int, word, word);
	int (*ncclAllGather)(word, word, size_t, int, word, word);
	int (*ncclReduceScatter)(word, word, size_t, int, int, word, word);
	int (*ncclSend)(word, size_t, int, int, word, word);
	int (*ncclRecv)(word, size_t, int, int, word, word);
	int (*ncclGroupStart)(void);
	int (*ncclGroupEnd)(void);
} api;

enum { ALL_REDUCE, BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, SEND, RECV };

typedef struct {
	word dst, src;
	uint64_t count;
	int32_t kind, type, op, peer;
} request;

// The next Go statement may run on another thread, so each call sets its own context.
// A failure to do so is returned as the negative of CUDA's code.
#define ENTER(context) do { int code = api.cuCtxSetCurrent(context); if (code) return -code; } while (0)

static int get_version(int *version) { return api.ncclGetVersion(version); }
static int get_unique_id(unique_id *id) { return api.ncclGetUniqueId(id); }
static const char *error_string(int code) { return api.ncclGetErrorString(code); }
static const char *last_error(void) { return api.ncclGetLastError(0); }

static int init_rank(word context, word *comm, int size, unique_id *id, int rank, _Bool non_blocking) {
	ENTER(context);
	if (!non_blocking) return api.ncclCommInitRank(comm, size, *id, rank);
	return api.ncclCommInitRankConfig(comm, size, *id, rank, &(config){sizeof(config), 0xcafebeef, 21400, .blocking = 0});
}

static int destroy(word context, word comm, _Bool abort) {
	ENTER(context);
	return abort ? api.ncclCommAbort(comm) : api.ncclCommDestroy(comm);
}

static int async_error(word context, word comm) {
	ENTER(context);
	int found = 0, code = api.ncclCommGetAsyncError(comm, &found);
	return code ? code : found;
}

static int enqueue_one(const request *r, word comm, word stream) {
	switch (r->kind) {
	case ALL_REDUCE:     return api.ncclAllReduce(r->src, r->dst, r->count, r->type, r->op, comm, stream);
	case BROADCAST:      return api.ncclBroadcast(r->src, r->dst, r->count, r->type, r->peer, comm, stream);
	case REDUCE:         return api.ncclReduce(r->src, r->dst, r->count, r->type, r->op, r->peer, comm, stream);
	case ALL_GATHER:     return api.ncclAllGather(r->src, r->dst, r->count, r->type, comm, stream);
	case REDUCE_SCATTER: return api.ncclReduceScatter(r->src, r->dst, r->count, r->type, r->op, comm, stream);
	case SEND:           return api.ncclSend(r->src, r->count, r->type, r->peer, comm, stream);
	default:             return api.ncclRecv(r->dst, r->count, r->type, r->peer, comm, stream);
	}
}

// A group belongs to its thread, so it starts and ends within this call.
static int enqueue(word context, word stream, word comm, const request *requests, int count) {
	ENTER(context);
	if (count == 1) return enqueue_one(requests, comm, stream);
	int code = api.ncclGroupStart();
	if (code) return code;
	for (int i = 0; i < count && !code; i++) {
		code = enqueue_one(&requests[i], comm, stream);
		if (code == IN_PROGRESS) code = 0;
	}
	int end = api.ncclGroupEnd();
	return code ? code : end;
}
*/
import "C"

import (
	"fmt"
	"strings"
	"sync"
	"unsafe"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/dl"
)

type (
	handle   = C.word
	function = *[0]byte
)

var api = &C.api

// symbols is everything that the binding calls.
var symbols = map[dl.Name]map[string]*function{
	dl.CUDA: {"cuCtxSetCurrent": &api.cuCtxSetCurrent},
	dl.NCCL: {
		"ncclGetVersion":         &api.ncclGetVersion,
		"ncclGetErrorString":     &api.ncclGetErrorString,
		"ncclGetLastError":       &api.ncclGetLastError,
		"ncclGetUniqueId":        &api.ncclGetUniqueId,
		"ncclCommInitRank":       &api.ncclCommInitRank,
		"ncclCommInitRankConfig": &api.ncclCommInitRankConfig,
		"ncclCommDestroy":        &api.ncclCommDestroy,
		"ncclCommAbort":          &api.ncclCommAbort,
		"ncclCommGetAsyncError":  &api.ncclCommGetAsyncError,
		"ncclAllReduce":          &api.ncclAllReduce,
		"ncclBroadcast":          &api.ncclBroadcast,
		"ncclReduce":             &api.ncclReduce,
		"ncclAllGather":          &api.ncclAllGather,
		"ncclReduceScatter":      &api.ncclReduceScatter,
		"ncclSend":               &api.ncclSend,
		"ncclRecv":               &api.ncclRecv,
		"ncclGroupStart":         &api.ncclGroupStart,
		"ncclGroupEnd":           &api.ncclGroupEnd,
	},
}

var library struct {
	sync.Mutex
	loaded bool
}

// load tries again after a failure, as the library may have been installed since.
func load() error {
	library.Lock()
	defer library.Unlock()
	if library.loaded {
		return nil
	}
	for _, name := range []dl.Name{dl.NCCL, dl.CUDA} {
		opened, err := dl.Open(name)
		if err != nil {
			return err
		}
		for symbol, slot := range symbols[name] {
			address, err := opened.Symbol(symbol)
			if err != nil {
				return err
			}
			*slot = function(address)
		}
	}
	// Not os.Setenv: programs that this one starts must not inherit them.
	for name, value := range environment() {
		cName, cValue := C.CString(name), C.CString(value)
		C.setenv(cName, cValue, 1)
		C.free(unsafe.Pointer(cName))
		C.free(unsafe.Pointer(cValue))
	}
	library.loaded = true
	return nil
}

func check(code C.int) error {
	switch {
	case code == 0:
		return nil
	case code == C.IN_PROGRESS:
		return errInProgress
	case code < 0:
		return fmt.Errorf("NCCL: set the CUDA context: error %d", -code)
	}
	summary, _, _ := strings.Cut(C.GoString(C.error_string(code)), " (run with")
	if detail := strings.TrimSpace(C.GoString(C.last_error())); detail != "" {
		summary += ": " + detail
	}
	return fmt.Errorf("NCCL: %s; set NCCL_DEBUG=INFO to see more", summary)
}

func getVersion() (int, error) {
	var version C.int
	err := check(C.get_version(&version))
	return int(version), err
}

func getUniqueID() (id ID, err error) {
	err = check(C.get_unique_id((*C.unique_id)(unsafe.Pointer(&id))))
	return id, err
}

func initRank(context uintptr, id ID, size, rank int, nonBlocking bool) (comm handle, err error) {
	err = check(C.init_rank(C.word(context), &comm, C.int(size), (*C.unique_id)(unsafe.Pointer(&id)), C.int(rank), C._Bool(nonBlocking)))
	return comm, err
}

func destroy(context uintptr, comm handle, abort bool) error {
	return check(C.destroy(C.word(context), comm, C._Bool(abort)))
}

func asyncError(context uintptr, comm handle) error {
	return check(C.async_error(C.word(context), comm))
}

func enqueue(on cuda.Handles, comm handle, requests []request) error {
	first := (*C.request)(unsafe.Pointer(&requests[0]))
	return check(C.enqueue(C.word(on.Context), C.word(on.Stream), comm, first, C.int(len(requests))))
}
