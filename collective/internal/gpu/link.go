package gpu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/nccl"
)

const (
	// NCCL cannot be interrupted while it ends, nor in blocking mode while it connects.
	// After this long it is left to the end of the process.
	connectTimeout = 10 * time.Minute
	endTimeout     = 10 * time.Second
)

// link is a team's rank of an NCCL communicator.
type link struct {
	*nccl.Comm
	id         nccl.ID
	size, rank int
	device     *cuda.Device // keeps the context alive
	ending     sync.Once
}

// parked holds, for each GPU of a worker, the link that its last job left in good order.
// Creating one takes half a second, and most jobs take less.
var parked = struct {
	sync.Mutex
	byDevice map[string]*link
}{byDevice: map[string]*link{}}

func swapParked(device string, next *link) (previous *link) {
	parked.Lock()
	defer parked.Unlock()
	previous, parked.byDevice[device] = parked.byDevice[device], next
	return previous
}

// offer is what each leader tells the first, and what the first answers them all.
type offer struct {
	ID      []byte // of the link that the leader has parked; in the answer, of the one to use
	Refusal string // why the leader cannot use NCCL
}

// connect gives the team its link, unless it has one or needs none.
func (t *team) connect(ctx context.Context) error {
	if len(t.leaders) == 1 || t.link.Load() != nil || t.unavailable != nil {
		return t.unavailable
	}
	config, index := t.seats[0].config, t.teamOf[t.key.leader]
	ctx, stop := config.Audit.Bind(ctx)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, connectTimeout, fmt.Errorf("NCCL had not connected after %v", connectTimeout))
	defer cancel()

	var mine offer
	next, old, err := prepareLink(config)
	if err != nil {
		mine.Refusal = fmt.Sprintf("rank %d: %v", config.Rank, err)
	} else if old != nil && old.size == len(t.leaders) && old.rank == index {
		mine.ID = old.id[:]
	}
	agreed, err := t.agree(ctx, config, mine)
	if err == nil && agreed.Refusal != "" {
		t.unavailable = errors.New("NCCL cannot be used: " + agreed.Refusal)
		err = t.unavailable
	}
	if err == nil && bytes.Equal(agreed.ID, mine.ID) {
		t.adopt(old)
		return next.device.Close()
	}
	// Its peers may be gone, and then only an abort ends it.
	_ = old.end(true)
	if err != nil {
		return errors.Join(err, next.end(true))
	}
	next.id, next.size, next.rank = nccl.ID(agreed.ID), len(t.leaders), index
	if err := next.create(ctx, config.Recover); err != nil {
		return err
	}
	t.adopt(next)
	return nil
}

// prepareLink does all that can fail before NCCL starts to wait for other ranks.
func prepareLink(config *Config) (next, old *link, err error) {
	if _, err := nccl.Version(); err != nil {
		return nil, nil, err
	}
	// The rank's own Open comes first, since the first sets the budget.
	whole, err := config.Device()
	if err != nil {
		return nil, nil, err
	}
	device, err := cuda.Open(whole.Info().ID, cuda.Options{})
	if err != nil {
		return nil, nil, err
	}
	if config.InWorker { // A worker's node holds back room for one.
		return &link{device: device}, swapParked(device.Info().ID, nil), nil
	}
	if _, err := device.Charge("NCCL", cuda.CommunicatorBytes); err != nil {
		return nil, nil, errors.Join(err, device.Close())
	}
	return &link{device: device}, nil, nil
}

func (t *team) agree(ctx context.Context, config *Config, mine offer) (*offer, error) {
	put := func(key string, value *offer) error {
		data, err := codec.Marshal(value)
		if err != nil {
			return err
		}
		return config.Put(ctx, key, data)
	}
	get := func(rank int, key string) (*offer, error) {
		data, err := config.Get(ctx, rank, key)
		if err != nil {
			return nil, err
		}
		return codec.Unmarshal[offer](data)
	}
	if config.Rank != 0 {
		if err := put("offer", &mine); err != nil {
			return nil, err
		}
		return get(0, "nccl")
	}

	answer := mine
	for _, leader := range t.leaders[1:] {
		theirs, err := get(leader, "offer")
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(theirs.ID, answer.ID) {
			answer.ID = nil
		}
		if answer.Refusal == "" {
			answer.Refusal = theirs.Refusal
		}
	}
	if answer.ID == nil && answer.Refusal == "" {
		id, err := nccl.NewID()
		if answer.ID = id[:]; err != nil {
			answer.Refusal = "rank 0: " + err.Error()
		}
	}
	return &answer, put("nccl", &answer)
}

func (l *link) create(ctx context.Context, nonBlocking bool) error {
	created, abandoned := make(chan error), make(chan struct{})
	go func() {
		err := l.init(ctx, nonBlocking)
		select {
		case created <- err:
		case <-abandoned:
			_ = l.end(true)
		}
	}()
	select {
	case err := <-created:
		return err
	case <-ctx.Done():
	}
	defer close(abandoned)
	if nonBlocking { // It is giving up, and the next communicator may need its memory.
		select {
		case <-created:
			_ = l.end(true)
		case <-time.After(endTimeout):
		}
	}
	return context.Cause(ctx)
}

func (l *link) init(ctx context.Context, nonBlocking bool) (err error) {
	if nonBlocking {
		l.Comm, err = nccl.InitNonBlocking(ctx, l.device, l.id, l.size, l.rank)
	} else {
		l.Comm, err = nccl.Init(l.device, l.id, l.size, l.rank)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%w: %w", ErrNetwork, err), l.end(true))
	}
	return nil
}

// end frees a link, which may be nil or have ended already.
func (l *link) end(abort bool) (err error) {
	if l != nil {
		l.ending.Do(func() { err = l.free(abort) })
	}
	return err
}

func (l *link) free(abort bool) error {
	ended := make(chan error, 1)
	go func() {
		var err error
		if l.Comm != nil && abort {
			err = l.Abort()
		} else if l.Comm != nil {
			err = l.Close()
		}
		ended <- errors.Join(err, l.device.Close())
	}()
	select {
	case err := <-ended:
		return err
	case <-time.After(endTimeout):
		return fmt.Errorf("NCCL had not ended after %v", endTimeout)
	}
}

func (t *team) adopt(l *link) {
	t.link.Store(l)
	if reason := t.reason.Load(); reason != nil {
		t.abort(*reason)
	}
}

// abort returns once NCCL's work has left the streams.
func (t *team) abort(reason error) {
	t.aborting.Lock()
	defer t.aborting.Unlock()
	t.reason.CompareAndSwap(nil, &reason)
	_ = t.link.Load().end(true) // The communicator has a better error already.
}

func (t *team) disconnect() error {
	l := t.link.Load()
	if l == nil || t.reason.Load() != nil {
		return nil
	}
	if t.seats[0].config.InWorker {
		return swapParked(l.device.Info().ID, l).end(true)
	}
	return l.end(false)
}
