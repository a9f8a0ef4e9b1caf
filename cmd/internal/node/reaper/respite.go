package reaper

import "time"

// longestExtension bounds what a busy host can add to a respite.
const longestExtension = 5 * time.Second

// respite is the time that processes get before their next signal, to pass on output or to run a trap. A busy host
// may not let them run at all in that time. So it is extended for as long as any of them waits for a CPU or a disk.
type respite struct {
	end, latest time.Time
	looked      time.Time
	cpuTime     map[Identity]uint64 // at the last look
}

// newRespite starts one, with a first look at the processes.
func newRespite(length time.Duration, f members, now time.Time) *respite {
	r := &respite{end: now.Add(length), latest: now.Add(length + longestExtension), looked: now}
	r.over(f, now)
	return r
}

// over takes another look at the processes, and reports whether they have had their time.
func (r *respite) over(f members, now time.Time) bool {
	starved, cpuTime := false, map[Identity]uint64{}
	for _, m := range f {
		starved = starved || !m.asleep && m.cpuTime == r.cpuTime[m.Identity]
		cpuTime[m.Identity] = m.cpuTime
	}
	if starved {
		r.end = r.end.Add(now.Sub(r.looked))
	}
	r.looked, r.cpuTime = now, cpuTime
	return !now.Before(r.end) || !now.Before(r.latest)
}
