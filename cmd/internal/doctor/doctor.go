// Package doctor checks hosts and clusters, and says how to mend what it finds.
//
// A node examines its host in a child process, so that a driver which hangs or crashes costs
// one finding and not the node. No check of a host creates a CUDA context, or needs a place in the queue.
package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster-gpu/muster/job"
)

// The checks, by the names that findings carry.
const (
	checkCluster    = "cluster"
	checkNode       = "node"
	checkDriver     = "driver"
	checkGPUs       = "gpus"
	checkNCCL       = "nccl"
	checkNVRTC      = "nvrtc"
	checkCompiler   = "compiler"
	checkShared     = "shm"
	checkMemlock    = "memlock"
	checkInfiniBand = "infiniband"
	checkDisk       = "disk"
	checkVersions   = "versions"
	checkClock      = "clock"
	checkNetwork    = "network"
	checkAllReduce  = "allreduce"
)

var checkOrder = []string{
	checkCluster, checkNode, checkDriver, checkGPUs, checkNCCL, checkNVRTC, checkCompiler, checkShared,
	checkMemlock, checkInfiniBand, checkDisk, checkVersions, checkClock, checkNetwork, checkAllReduce,
}

func ok(detail string) job.Finding   { return job.Finding{Level: job.LevelOK, Detail: detail} }
func skip(detail string) job.Finding { return job.Finding{Level: job.LevelSkip, Detail: detail} }

func warn(detail, advice string) job.Finding {
	return job.Finding{Level: job.LevelWarn, Detail: detail, Advice: advice}
}

func fail(detail, advice string) job.Finding {
	return job.Finding{Level: job.LevelFail, Detail: detail, Advice: advice}
}

func withValue(finding job.Finding, value string) job.Finding {
	finding.Value = value
	return finding
}

// filed says whose findings they are, and of which check.
func filed(node, check string, findings ...job.Finding) []job.Finding {
	for i := range findings {
		findings[i].Node, findings[i].Check = node, check
	}
	return findings
}

// failedAny reports whether a node has failed one of the checks.
func failedAny(findings []job.Finding, node string, checks ...string) bool {
	return slices.ContainsFunc(findings, func(f job.Finding) bool {
		return f.Node == node && f.Level == job.LevelFail && slices.Contains(checks, f.Check)
	})
}

// some lists the first few names.
func some(names []string) string {
	const most = 6
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(names)-most+1)
	}
	return strings.Join(names, ", ")
}

func counted(count int, thing string) string {
	if count == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", count, thing)
}
