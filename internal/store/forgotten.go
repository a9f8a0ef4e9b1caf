package store

import (
	"context"
	"slices"
)

// Removing a record does not make it stay away. JetStream notes on disk the removal of a subject's last message, but not of
// those that it had replaced, so after a crash one of these can return: a job that ended long ago would be queued again.
// Only a later message is sure to win. So a record says which jobs are forgotten, and theirs are ignored and removed again.
const forgottenSubject = "muster.record.forgotten"

// Forgotten holds the lengths of runs of ids, from 0 on, which are in turn forgotten and kept. All later ids are kept.
// Unlike a list of ids, it fits a message however many jobs there have been.
type Forgotten []uint64

// AllBut forgets every id below the last of those that are kept. They must rise.
func AllBut(kept []uint64) (runs Forgotten) {
	var next uint64
	for _, seq := range kept {
		if seq > next || len(runs) == 0 {
			runs = append(runs, seq-next, 0)
		}
		runs[len(runs)-1]++
		next = seq + 1
	}
	return runs
}

// matcher returns a function that reports whether a job is forgotten.
func (f Forgotten) matcher() func(seq uint64) bool {
	ends := slices.Clone(f)
	for i := 1; i < len(ends); i++ {
		ends[i] += ends[i-1]
	}
	return func(seq uint64) bool {
		run, _ := slices.BinarySearch(ends, seq+1)
		return run < len(ends) && run%2 == 0
	}
}

// Forget takes jobs out of the state at once and for good. RemoveJobs then frees their room.
func (l *Lease) Forget(ctx context.Context, jobs Forgotten) error {
	return fenced(ctx, l, forgottenSubject, jobs)
}

// RemoveJobs removes the records and logs of forgotten jobs, and those of their elements.
func (s *Store) RemoveJobs(ctx context.Context, jobIDs []string) error {
	// A job's own record goes last, so that what a crash leaves is found again.
	for _, jobID := range jobIDs {
		for _, ids := range []string{ElementsOf(jobID), jobID} {
			if err := s.logs.purge(ctx, logPrefix+ids); err != nil {
				return err
			}
			if err := s.records.purge(ctx, jobPrefix+ids); err != nil {
				return err
			}
		}
	}
	return s.dropFromPacks(ctx, jobIDs)
}
