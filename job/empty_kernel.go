package job

// Kernel is the part of a job that needs no host program.
type Kernel struct{}
