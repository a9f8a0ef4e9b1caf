package node

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/muster-gpu/muster/internal/rendezvous"
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

const lookupPause = 50 * time.Millisecond

func (a *attempt) listenForRanks() error {
	n := a.node
	// Every node derives the same secret, so it is neither sent nor stored.
	secret := hmac.New(sha256.New, []byte(n.config.Token.Secret()))
	secret.Write([]byte("muster attempt " + a.id.String()))
	gang := rendezvous.Gang{
		JobID: a.id.Job, Attempt: a.id.Number, Secret: secret.Sum(nil),
		Node: n.id, IP: n.network.ip.String(), Ports: n.config.Ports, Share: a.rankShare(), InWorker: a.inWorker(),
		Recover: a.spec().Recover, StallTimeout: a.spec().StallTimeout,
	}
	for _, member := range a.assignment.Gang {
		for local := range member.Grant.Ranks {
			gang.Ranks = append(gang.Ranks, rendezvous.Place{Node: member.ID, Device: deviceOfRank(member.Grant, local)})
		}
	}
	server, err := rendezvous.Listen(gang, rendezvous.Hooks{Remote: a.lookUp, Fault: a.fault, Stall: a.rankStalled})
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rendezvous = server
	a.announceEnded()
	return nil
}

func deviceOfRank(grant job.Grant, local int) string {
	if len(grant.GPUs) == 0 {
		return rendezvous.CPU
	}
	return grant.GPUs[grant.GPUOf(local)].UUID
}

// rankShare divides the grant evenly among the ranks on each device.
func (a *attempt) rankShare() rendezvous.Share {
	grant := a.member.Grant
	share := rendezvous.Share{Memory: grant.Memory / int64(grant.Ranks), Streams: hostStreamsPerRank, CPUs: max(grant.CPUs/grant.Ranks, 1)}
	if len(grant.GPUs) == 0 {
		return share
	}
	sharers := (grant.Ranks + len(grant.GPUs) - 1) / len(grant.GPUs)
	least := slices.MinFunc(grant.GPUs, func(a, b job.GPUGrant) int { return int(a.Memory - b.Memory) })
	share.Memory, share.Streams, share.SMs = least.Memory/int64(sharers), max(least.Streams/sharers, 1), least.SMs/sharers
	return share
}

func (a *attempt) fault(rank int, message string) {
	a.update(func(r *wire.AttemptReport) {
		if r.Fault == nil {
			r.Fault = &job.Failure{Rank: rank, Node: a.member.Grant.Node, Message: wire.Clip(message, maxMessage)}
		}
	})
}

func (a *attempt) rankStalled(rank int, text string) {
	a.stall(fmt.Sprint("rank ", rank), wire.Headline(text))
}

// lookUp asks another node for what one of its ranks has shared, such as an address or the NCCL id.
func (a *attempt) lookUp(ctx context.Context, rank int, key string) ([]byte, error) {
	holder := slices.IndexFunc(a.assignment.Gang, func(m wire.Member) bool { return m.Holds(rank) })
	if holder < 0 {
		return nil, fmt.Errorf("the job has no rank %d", rank)
	}
	for {
		callCtx, cancel := context.WithTimeout(ctx, 3*longPoll)
		value, err := wire.LookupOn(a.assignment.Gang[holder].Boot).Call(callCtx, a.node.control, &wire.Lookup{Attempt: a.id, Rank: rank, Key: key})
		cancel()
		if _, refused := errors.AsType[*wire.RemoteError](err); refused {
			return nil, err
		}
		if err == nil {
			return value.Data, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lookupPause):
		}
	}
}

func (a *attempt) answerLookup(ctx context.Context, lookup *wire.Lookup) (*wire.Value, error) {
	a.mu.Lock()
	server := a.rendezvous
	a.mu.Unlock()
	if server == nil {
		return nil, wire.ErrNotNow
	}
	data, err := server.Lookup(ctx, lookup.Rank, lookup.Key)
	if err != nil && ctx.Err() != nil {
		return nil, wire.ErrNotNow
	}
	return &wire.Value{Data: data}, err
}
