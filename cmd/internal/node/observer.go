package node

import (
	"slices"

	"github.com/muster-gpu/muster/cmd/internal/rank"
	"github.com/muster-gpu/muster/internal/wire"
)

// An attempt is the rank.Observer of its supervisor or workers.

// maxMessage has room for a compiler's complaints. Only one rank of a node gets that much, so that reports stay small.
const maxMessage = 16 << 10

// Started records a rank's process.
func (a *attempt) Started(number, pid int) {
	a.update(func(r *wire.AttemptReport) { rankReport(r, number).PID = pid })
}

// Output spools what a rank wrote.
func (a *attempt) Output(number int, stream rank.Stream, data []byte) {
	a.spool.write(number, stream == rank.Stderr, data)
}

// Exited records how a rank ended.
func (a *attempt) Exited(number int, exit rank.Exit) {
	if exit.Code != 0 {
		exit.Message = withTraceback(exit.Message, a.errorFile(number))
	}
	ended := &wire.RankExit{
		Code: exit.Code, Message: wire.Clip(exit.Message, maxMessage), Result: exit.Result,
		Balance: a.rendezvous.Balance(number), Dropped: a.rendezvous.Dropped(number),
		Stopped: a.stopping(), Blameless: exit.Blameless, Suspect: exit.Suspect,
	}
	if number == 0 {
		ended.Timings = exit.Timings
	}
	a.update(func(r *wire.AttemptReport) {
		for _, other := range r.Ranks {
			if other.Exit == nil {
				continue
			}
			if ended.Order++; other.Exit.Code != 0 {
				ended.Message = wire.Headline(ended.Message)
			}
		}
		rankReport(r, number).Exit = ended
	})
	// Its neighbours need not wait for the coordinator: their exits are reported after this one.
	a.rendezvous.RankEnded(number, wire.Headline(exit.Message))
}

func rankReport(report *wire.AttemptReport, number int) *wire.RankReport {
	at := slices.IndexFunc(report.Ranks, func(r wire.RankReport) bool { return r.Rank == number })
	if at < 0 {
		at, report.Ranks = len(report.Ranks), append(report.Ranks, wire.RankReport{Rank: number})
	}
	return &report.Ranks[at]
}

// advise puts a remark of ours in the log, as from this node's first rank.
func (a *attempt) advise(text string) {
	a.Output(a.member.FirstRank, rank.Stderr, []byte("muster: "+text+"\n"))
}
