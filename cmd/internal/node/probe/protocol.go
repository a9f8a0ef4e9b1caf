package probe

import (
	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// A probe sends lines of JSON: a hello, and then an answer to each question. It is always of its supervisor's build.

// maxLine has room for the stacks of many threads.
const maxLine = 1 << 20

type hello struct {
	Rank int `json:"rank"`
	// StoreSize asks the supervisor to serve PyTorch's store to that many ranks. It answers "y" if it does, and hangs up.
	StoreSize int `json:"store_size"`
}

// A question is one byte. Each of the first three includes the one before, and costs the rank more.
type question string

const (
	askCounts  question = "c"
	askLook    question = "l" // adds Where, Inside and Progress
	askExplain question = "e" // adds Wait
	askStacks  question = "s"
)

type answer struct {
	Question question `json:"question"`
	// Failed says that this reading went wrong, and Off that the probe cannot follow the process.
	Failed bool   `json:"failed"`
	Off    string `json:"off"`
	// Joined says that the process uses the backend muster, whose collectives report their stalls themselves.
	Joined bool `json:"joined"`

	Counts map[string]int64 `json:"counts"`
	Where  string           `json:"where"`
	// Inside names the function of torch.distributed in which a thread is blocked.
	Inside string `json:"inside"`
	// Progress changes when NCCL launches or ends a call, even one that Counts leaves out.
	Progress int64       `json:"progress"`
	Wait     *wire.Wait  `json:"wait"`
	Stacks   []job.Stack `json:"stacks"`
}
