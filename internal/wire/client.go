package wire

import (
	"errors"
	"fmt"
	"time"

	"github.com/muster-gpu/muster/internal/blob"
	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/job"
)

// What clients ask of the coordinator. Each may be asked again with the same effect.
const (
	Submit    Method[Submission, job.Status]   = "muster.api.submit"
	Cancel    Method[Cancellation, job.Status] = "muster.api.cancel"
	GetJob    Method[JobRef, JobDetail]        = "muster.api.job"
	ListJobs  Method[JobFilter, JobPage]       = "muster.api.jobs"
	ListNodes Method[Empty, NodeList]          = "muster.api.nodes"
	Drain     Method[Drainage, job.Node]       = "muster.api.drain"
)

// StatusChanged tells a job's watchers to ask for its status now, and not at their next poll.
func StatusChanged(jobID string) Topic[Empty] { return Topic[Empty]("muster.status." + jobID) }

// maxSubmission bounds a job's spec and environment, so that its orders and its record fit a NATS message.
const maxSubmission = 256 << 10

// MaxArrayArgs bounds the arguments of all an array's elements, so that its submission fits one too.
const MaxArrayArgs = 512 << 10

// Empty is a message with nothing to say.
type Empty struct{}

// Work is a job as the cluster keeps it. Its Spec has neither Kernel, for which Program
// stands, nor Env, which is kept apart so that it can be erased.
type Work struct {
	Spec       job.Spec    `json:"spec"`
	Program    blob.Digest `json:"program"`
	Upload     blob.Digest `json:"upload"` // lists the files of Spec.Upload
	RankMemory int64       `json:"rank_memory"`
}

// Kind says what the job runs.
func (w *Work) Kind() job.Kind {
	switch {
	case w.Program != "":
		return job.KernelJob
	case w.Spec.Bench != nil:
		return job.BenchJob
	}
	return job.CommandJob
}

// Submission asks for a new job.
type Submission struct {
	// Nonce is random. A second submission with the same one makes no second job.
	Nonce string   `json:"nonce"`
	User  string   `json:"user"`
	Work  Work     `json:"work"`
	Env   []string `json:"env"`
}

// Validate returns a *job.InvalidError for a submission that no cluster would take.
func (s *Submission) Validate() error {
	spec := s.Work.Spec
	shared := spec
	shared.ArrayArgs = nil
	encoded, fault := codec.Marshal(&shared)
	switch size := len(encoded) + TextSize(s.Env); {
	case size > maxSubmission:
		fault = fmt.Errorf("the job's command, settings and environment take %s, and the limit is %s; shorten them, or try --export none",
			bytesize.Format(int64(size)), bytesize.Format(maxSubmission))
	case TextSize(spec.ArrayArgs...) > MaxArrayArgs:
		fault = fmt.Errorf("the arguments of the array's elements take over %s; split the array, or have the command read line $MUSTER_ARRAY_INDEX itself", bytesize.Format(MaxArrayArgs))
	case !ValidUser(s.User):
		fault = fmt.Errorf("%q cannot be a user's name", s.User)
	case !ValidName(s.Nonce), spec.Kernel != nil, spec.Env != nil, spec.EnvFiles != nil, spec.ArrayArgsFile != "", s.Work.RankMemory < 0,
		s.Work.Program != "" && !s.Work.Program.Valid(), s.Work.Upload != "" && !s.Work.Upload.Valid():
		fault = errors.New("the submission is malformed")
	case s.Work.Program != "":
		spec.Kernel = &job.Kernel{}
	}
	if fault != nil {
		return &job.InvalidError{Err: fault}
	}
	return spec.Validate()
}

// Cancellation asks for a job to end.
type Cancellation struct {
	Job   string `json:"job"`
	User  string `json:"user"`
	Force bool   `json:"force"` // even if it is another user's
	Kill  bool   `json:"kill"`  // with no grace
}

// JobRef names a job.
type JobRef struct {
	Job string `json:"job"`
}

// JobDetail is a job's status, and where its results are.
type JobDetail struct {
	Now     time.Time     `json:"now"` // by the coordinator's clock
	Status  job.Status    `json:"status"`
	Program blob.Digest   `json:"program"`
	Results []blob.Digest `json:"results"` // by rank, once the job has ended; "" for a rank that left none
	// Attempt and Gang are set while the job runs.
	Attempt AttemptID `json:"attempt"`
	Gang    []Member  `json:"gang"`
}

// JobFilter picks jobs, oldest first.
type JobFilter struct {
	Ended bool   `json:"ended"` // also those that have ended
	User  string `json:"user"`
	// Elements lists each array's elements after it. Array lists those of one array, and nothing else.
	Elements bool   `json:"elements"`
	Array    string `json:"array"`
	From     Cursor `json:"from"` // a JobPage's Next
}

// Cursor is a place in the list of jobs. Row 0 is a job itself, and its elements follow.
type Cursor struct {
	Seq uint64 `json:"seq"`
	Row int    `json:"row"`
}

// JobPage is as many jobs as fit one message.
type JobPage struct {
	Now  time.Time    `json:"now"` // by the coordinator's clock
	Jobs []job.Status `json:"jobs"`
	Next Cursor       `json:"next"` // zero on the last page
}

// NodeList holds every node, by name.
type NodeList struct {
	Nodes []job.Node `json:"nodes"`
}

// Drainage asks that a node take no new job, or with Undo that it take them again.
type Drainage struct {
	Node   string `json:"node"`
	User   string `json:"user"`
	Reason string `json:"reason"`
	Undo   bool   `json:"undo"`
}
