// Package reduction names the reductions, so that a job can be checked without linking package collective.
package reduction

// Names lists them as job files and flags spell them.
func Names() []string { return []string{"sum", "prod", "min", "max", "avg"} }
