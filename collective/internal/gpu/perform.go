package gpu

import (
	"cmp"
	"slices"

	"github.com/muster-gpu/muster/collective/internal/call"
	"github.com/muster-gpu/muster/collective/internal/reduce"
	"github.com/muster-gpu/muster/cuda"
	"github.com/muster-gpu/muster/dtype"
	"github.com/muster-gpu/muster/nccl"
)

const (
	// scratchBytes bounds the device memory that a reduction borrows.
	scratchBytes = 32 << 20
	everyRank    = -1
)

var ncclOps = [...]nccl.Op{reduce.Sum: nccl.Sum, reduce.Prod: nccl.Prod, reduce.Min: nccl.Min, reduce.Max: nccl.Max, reduce.Avg: nccl.Avg}

// perform gives the stream the call for which all seats have met.
func (t *team) perform(c *call.Call) error {
	if c.Count == 0 {
		return nil
	}
	if whole, isOne := t.asOneCall(c); isOne {
		t.calls = append(t.calls, whole)
		return nil
	}
	switch c.Kind {
	case call.AllReduce:
		return t.reduce(c, 0, everyRank)
	case call.Reduce:
		return t.reduce(c, 0, int(c.Root))
	case call.ReduceScatter:
		for rank := range t.teamOf {
			if err := t.reduce(c, rank*int(c.Count), rank); err != nil {
				return err
			}
		}
		return nil
	case call.Broadcast:
		return t.broadcast(int(c.Root))
	}
	if err := t.planMoves(c); err != nil {
		return err
	}
	return t.move()
}

// asOneCall returns NCCL's own version of the call, if it has one and each rank has a GPU to itself.
func (t *team) asOneCall(c *call.Call) (nccl.Call, bool) {
	if t.anyShared() || len(t.leaders) == 1 || c.Flags&call.InRankOrder != 0 {
		return nccl.Call{}, false
	}
	switch s, op := &t.seats[0], ncclOps[c.Op]; c.Kind {
	case call.AllReduce:
		return nccl.AllReduce(s.Dst, s.Src, op), true
	case call.Reduce:
		return nccl.Reduce(s.Dst, s.Src, op, int(c.Root)), true
	case call.ReduceScatter:
		return nccl.ReduceScatter(s.Dst, s.Src, op), true
	case call.Broadcast:
		return nccl.Broadcast(s.Dst, s.Dst, int(c.Root)), true
	case call.AllGather:
		return nccl.AllGather(s.Dst, s.Src), true
	}
	return nccl.Call{}, false
}

// cut returns count elements from an offset that the caller has checked.
func cut(array cuda.Array, offset, count int) cuda.Array {
	part, _ := array.Slice(offset, offset+count)
	return part
}

// space returns scratch memory, which the stream's device is charged for until Close.
func (t *team) space(elem dtype.Type, count int) (cuda.Array, error) {
	// Calls that are still held may use what is there now.
	if err := t.flush(); err != nil {
		return cuda.Array{}, err
	}
	if size := count * elem.Size(); t.scratch.Len() < size || t.scratch.Device().Err() != nil {
		t.freeScratch()
		var err error
		if t.scratch, err = t.stream.Alloc(cuda.Request{Label: "a collective's scratch", Type: dtype.Uint8, Len: size}); err != nil {
			return cuda.Array{}, err
		}
	}
	return cut(t.scratch, 0, count*elem.Size()).Reinterpret(elem)
}

func (t *team) freeScratch() {
	_ = t.scratch.Free() // There may be none, or its device may have freed it.
	t.scratch = cuda.Array{}
}

// reduce reduces the block at offset of each rank's Src into the Dst of root, or of everyRank.
func (t *team) reduce(c *call.Call, offset, root int) error {
	count, chunk := int(c.Count), int(c.Count)
	step := t.reduceHere
	switch {
	case len(t.leaders) == 1:
	case c.Stageable():
		step, chunk = t.reduceInStages, scratchBytes/c.Type.Size()
	default:
		step, chunk = t.reduceInOnePass, scratchBytes/len(t.teamOf)&^255/c.Type.Size()
	}
	for done := 0; done < count; done += chunk {
		size := min(chunk, count-done)
		t.outputs, t.sources = t.outputs[:0], t.sources[:0]
		for i := range t.seats {
			s := &t.seats[i]
			if t.sources = append(t.sources, cut(s.Src, offset+done, size)); root == everyRank || root == s.rank {
				t.outputs = append(t.outputs, cut(s.Dst, done, size))
			}
		}
		if err := step(c, root); err != nil {
			return err
		}
	}
	return nil
}

func (t *team) reduceHere(c *call.Call, _ int) error {
	return t.kernels.Reduce(t.stream, c.Op, t.outputs, t.sources)
}

// reduceInStages reduces within each team, and then between them.
func (t *team) reduceInStages(c *call.Call, root int) error {
	partial, err := t.space(c.Type, t.sources[0].Len())
	if err != nil {
		return err
	}
	if err := t.kernels.Reduce(t.stream, c.Op, []cuda.Array{partial}, t.sources); err != nil {
		return err
	}
	if root == everyRank {
		t.calls = append(t.calls, nccl.AllReduce(partial, partial, ncclOps[c.Op]))
	} else {
		t.calls = append(t.calls, nccl.Reduce(partial, partial, ncclOps[c.Op], t.teamOf[root]))
	}
	return t.spread(partial, t.outputs)
}

// reduceInOnePass brings every rank's elements to each GPU that wants the result.
func (t *team) reduceInOnePass(c *call.Call, root int) error {
	size := t.sources[0].Len()
	all, err := t.space(c.Type, len(t.teamOf)*size)
	if err != nil {
		return err
	}
	for rank, holder := range t.teamOf {
		arrival := cut(all, rank*size, size)
		if s := t.seatOf(rank); s != nil {
			arrival = t.sources[s.index]
		}
		switch here := t.teamOf[t.key.leader]; {
		case root == everyRank:
			t.calls = append(t.calls, nccl.Broadcast(arrival, arrival, holder))
		case holder == here && t.teamOf[root] != here:
			t.calls = append(t.calls, nccl.Send(arrival, t.teamOf[root]))
		case holder != here && t.teamOf[root] == here:
			t.calls = append(t.calls, nccl.Recv(arrival, holder))
		}
		t.sources = append(t.sources, arrival)
	}
	if err := t.flush(); err != nil || len(t.outputs) == 0 {
		return err
	}
	return t.kernels.Reduce(t.stream, c.Op, t.outputs, t.sources[len(t.seats):])
}

func (t *team) broadcast(root int) error {
	source := cmp.Or(t.seatOf(root), &t.seats[0])
	if len(t.leaders) > 1 {
		t.calls = append(t.calls, nccl.Broadcast(source.Dst, source.Dst, t.teamOf[root]))
	}
	t.outputs = t.outputs[:0]
	for i := range t.seats {
		if i != source.index {
			t.outputs = append(t.outputs, t.seats[i].Dst)
		}
	}
	return t.spread(source.Dst, t.outputs)
}

// spread copies source to outputs, once NCCL has filled it.
func (t *team) spread(source cuda.Array, outputs []cuda.Array) error {
	if err := t.flush(); err != nil {
		return err
	}
	return t.kernels.Copy(t.stream, outputs, source)
}

// planMoves gives each seat the transfers of a call that has even blocks and reduces nothing.
func (t *team) planMoves(c *call.Call) error {
	if c.Count == call.Uneven {
		return nil
	}
	if c.Kind == call.AllToAll {
		if err := t.setAside(); err != nil {
			return err
		}
	}
	count, root := int(c.Count), int(c.Root)
	for i := range t.seats {
		s := &t.seats[i]
		for peer := range t.teamOf {
			if c.Kind == call.AllToAll || c.Kind == call.Scatter && s.rank == root {
				s.transfers = append(s.transfers, Transfer{Peer: peer, Send: true, Data: cut(s.Src, peer*count, count)})
			} else if c.Kind == call.AllGather || c.Kind == call.Gather && peer == root {
				s.transfers = append(s.transfers, Transfer{Peer: peer, Send: true, Data: s.Src})
			}
			if c.Kind == call.AllToAll || c.Kind == call.AllGather || c.Kind == call.Gather && s.rank == root {
				s.transfers = append(s.transfers, Transfer{Peer: peer, Data: cut(s.Dst, peer*count, count)})
			} else if c.Kind == call.Scatter && peer == root {
				s.transfers = append(s.transfers, Transfer{Peer: peer, Data: s.Dst})
			}
		}
	}
	return nil
}

// setAside copies each Src that is also a Dst.
func (t *team) setAside() error {
	inPlace := func(s *seat) bool { return s.Src.Address() == s.Dst.Address() && len(t.teamOf) > 1 }
	length, needed := t.seats[0].Src.Len(), 0
	for i := range t.seats {
		if inPlace(&t.seats[i]) {
			needed += length
		}
	}
	if needed == 0 {
		return nil
	}
	space, err := t.space(t.seats[0].Src.Type(), needed)
	for i := 0; i < len(t.seats) && err == nil; i++ {
		if s := &t.seats[i]; inPlace(s) {
			needed -= length
			s.Src = cut(space, needed, length)
			err = t.stream.Copy(s.Src, s.Dst)
		}
	}
	return err
}

// route is one end of a block's way between two ranks.
type route struct {
	from, to int
	send     bool
	data     cuda.Array
}

// move carries out every seat's transfers. NCCL pairs the sends and receives of two
// teams in order, so both sort them alike.
func (t *team) move() error {
	t.routes = t.routes[:0]
	for i := range t.seats {
		for _, transfer := range t.seats[i].transfers {
			r := route{t.seats[i].rank, transfer.Peer, transfer.Send, transfer.Data}
			if !r.send {
				r.from, r.to = r.to, r.from
			}
			if r.data.Len() > 0 {
				t.routes = append(t.routes, r)
			}
		}
	}
	slices.SortFunc(t.routes, func(a, b route) int { return cmp.Or(a.from-b.from, a.to-b.to) })
	for i := 0; i < len(t.routes); i++ {
		switch r := t.routes[i]; {
		case t.teamOf[r.from] == t.teamOf[r.to]:
			i++ // Its other end comes next.
			dst, src := r.data, t.routes[i].data
			if r.send {
				dst, src = src, dst
			}
			if err := t.stream.Copy(dst, src); err != nil {
				return err
			}
		case r.send:
			t.calls = append(t.calls, nccl.Send(r.data, t.teamOf[r.to]))
		default:
			t.calls = append(t.calls, nccl.Recv(r.data, t.teamOf[r.from]))
		}
	}
	return nil
}
