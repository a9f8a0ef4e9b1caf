package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster-gpu/muster/job"
)

// clockSlack is far more than NTP leaves.
const clockSlack = time.Second

// agreements are the checks whose Value should be the same on every node.
var agreements = []struct {
	check, what string
	mismatch    job.Finding
}{
	{checkNode, "Muster", warn("", "finish the upgrade, so that every node runs the same build")},
	{checkDriver, "the driver", warn("", "install one version everywhere, or a program may run on some nodes and not on others")},
	{checkNCCL, "NCCL", warn("", "no job on GPUs can span nodes that differ in it: install one version everywhere, or point MUSTER_LIBNCCL at it; then restart those nodes")},
	{checkNVRTC, "NVRTC", warn("", "install one version everywhere, or ranks of one job may compile a kernel differently")},
	{checkInfiniBand, "InfiniBand", warn("", "NCCL fails in a job whose nodes differ in this: mend the ports, keep such nodes apart with labels, or set NCCL_IB_DISABLE=1")},
}

// judgeAgreement finds the values in which nodes differ.
func judgeAgreement(findings []job.Finding) (found []job.Finding) {
	var alike []string
	for _, agreement := range agreements {
		nodesWith, total := map[string][]string{}, 0
		for _, f := range findings {
			if f.Check == agreement.check && f.Value != "" {
				nodesWith[f.Value] = append(nodesWith[f.Value], f.Node)
				total++
			}
		}
		if len(nodesWith) == 1 && total > 1 {
			alike = append(alike, agreement.what)
		}
		if len(nodesWith) < 2 {
			continue
		}
		var parts []string
		rarestFirst := func(a, b string) int { return cmp.Or(len(nodesWith[a])-len(nodesWith[b]), strings.Compare(a, b)) }
		for _, value := range slices.SortedFunc(maps.Keys(nodesWith), rarestFirst) {
			parts = append(parts, value+" on "+some(nodesWith[value]))
		}
		agreement.mismatch.Detail = agreement.what + " differs: " + strings.Join(parts, "; ")
		found = append(found, agreement.mismatch)
	}
	if len(alike) > 0 {
		found = append(found, ok("the nodes agree on "+strings.Join(alike, ", ")))
	}
	return filed("", checkVersions, found...)
}

// judgeClocks holds each clock against the median one. The asker's own has a vote, which settles it between two nodes.
func judgeClocks(checkups []job.Checkup) (findings []job.Finding) {
	offsets := []time.Duration{0}
	for _, checkup := range checkups {
		offsets = append(offsets, checkup.ClockAhead)
	}
	slices.Sort(offsets)
	low, high := offsets[(len(offsets)-1)/2], offsets[len(offsets)/2]
	median := low
	if high.Abs() < low.Abs() {
		median = high
	}
	for _, checkup := range checkups {
		finding := ok(fmt.Sprintf("within %s of the other hosts", clockSlack))
		if skew := checkup.ClockAhead - median; skew.Abs() > clockSlack+checkup.ClockDoubt {
			way := "ahead of"
			if skew < 0 {
				way = "behind"
			}
			finding = warn(fmt.Sprintf("%s %s the other hosts", skew.Abs().Round(100*time.Millisecond), way),
				"turn on NTP, as with timedatectl set-ntp true; Muster does not mind, but logs and the times of shared files will mislead")
		} else if checkup.ClockDoubt > clockSlack {
			finding = skip("the node answered too slowly to tell")
		}
		findings = append(findings, filed(checkup.Node, checkClock, finding)...)
	}
	return findings
}
