package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/muster-gpu/muster/cmd/internal/inventory"
	"github.com/muster-gpu/muster/internal/bytesize"
	"github.com/muster-gpu/muster/internal/datadir"
	"github.com/muster-gpu/muster/job"
)

// roomForTrial is what two workers and their communicators need of a GPU, with some to spare.
const roomForTrial = 6 << 30

// ThisHost checks this host as a node would that was started here with no flags, and returns the name that it would have.
func ThisHost(ctx context.Context) (name string, findings []job.Finding) {
	name = datadir.DefaultNodeName()
	dir, err := datadir.DefaultNode(name)
	if err != nil {
		dir = "."
		findings = filed(name, checkDisk, warn(err.Error(), "set HOME, or give the node a --data-dir"))
	}
	for _, finding := range Examine(ctx, Host{DataDir: dir, Env: os.Environ()}) {
		findings = append(findings, filed(name, finding.Check, finding)...)
	}
	return name, findings
}

// Trial plans the private cluster on which AllReduce can try this host, given ThisHost's findings.
// The spec is nil if there can be none. The findings that it returns say what is left out.
func Trial(host string, known []job.Finding) (spec *job.Spec, left []job.Finding) {
	if failedAny(known, host, checkNode, checkDriver, checkGPUs, checkShared) {
		return nil, filed("", checkAllReduce, skip("not tried, since another check has failed"))
	}
	spec = &job.Spec{Nodes: 2, ProcsPerNode: 2, Device: job.CPU}
	gpus, _ := inventory.GPUs("all") // That they cannot be listed is a finding already.
	crowded := slices.IndexFunc(gpus, func(gpu inventory.GPU) bool { return gpu.Free < roomForTrial })
	switch {
	case len(gpus) == 0:
		return spec, nil
	case failedAny(known, host, checkNCCL):
		return spec, filed("", checkAllReduce, skip("on GPUs: not tried without NCCL"))
	case crowded >= 0:
		return spec, filed("", checkAllReduce, skip(fmt.Sprintf("on GPUs: not tried, since GPU %d has only %s free", gpus[crowded].Index, bytesize.Format(gpus[crowded].Free))))
	case len(gpus) > 1:
		spec.Nodes = 1 // Two nodes are what makes one GPU use NCCL. Several use it as one node, and over NVLink.
	}
	spec.Device = job.GPU
	return spec, nil
}

// TrialFailed is the finding about a private cluster that would not start.
func TrialFailed(err error) []job.Finding {
	return filed("", checkAllReduce, fail("cannot start a private cluster: "+err.Error(), "see that loopback is up, and that TMPDIR can be written in"))
}
