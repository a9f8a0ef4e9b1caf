package wire

import (
	"time"

	"github.com/muster-gpu/muster/job"
)

// What a client asks of a node directly, by its name, to check it. None needs a place in the queue.

// BeaconOn has a node listen for a while, as a rank would.
func BeaconOn(node string) Method[Empty, Beacon] {
	return Method[Empty, Beacon]("muster.beacon." + node)
}

// ReachFrom has a node connect to other nodes' beacons.
func ReachFrom(node string) Method[Beacons, Unreached] {
	return Method[Beacons, Unreached]("muster.reach." + node)
}

// ExamineOn has a node check its host.
func ExamineOn(node string) Method[Empty, Findings] {
	return Method[Empty, Findings]("muster.examine." + node)
}

// CheckupTime bounds each of those requests, and is how long a beacon listens.
const CheckupTime = 45 * time.Second

// Beacon is a port that sends its Greeting to whoever connects, so that another host at the same address cannot pass for it.
type Beacon struct {
	Node     string    `json:"node"`
	Address  string    `json:"address"`
	Greeting string    `json:"greeting"`
	Now      time.Time `json:"now"` // by the node's clock
}

// Beacons may include that of the node which is asked.
type Beacons struct {
	Beacons []Beacon `json:"beacons"`
}

// Unreached says why, for each node whose beacon was not reached.
type Unreached struct {
	Why map[string]string `json:"why"`
}

// Findings are what a node found of its host.
type Findings struct {
	Findings []job.Finding `json:"findings"`
}
