package inventory

// Driver describes NVIDIA's driver. What NVML will not say is zero.
type Driver struct {
	Version string
	CUDA    int // the newest that it runs: 12080 for 12.8
}

// Health is what NVML knows of one GPU's condition. What it will not say is zero, as in a healthy GPU.
type Health struct {
	UUID, Name string
	// Lost says why the GPU cannot be used at all.
	Lost error
	// Recovery says what the driver wants done about it, if anything.
	Recovery string
	// MemoryErrors counts those that could not be corrected, since the driver was loaded.
	MemoryErrors uint64
	// RepairPending means that bad memory will be set aside at the next reset, and RepairFailed that it could not be.
	RepairPending, RepairFailed bool
	// Throttled means that heat or the power supply slows it down now. A power cap does not count.
	Throttled             bool
	Lanes, MostLanes      int // of PCIe
	Exclusive, Prohibited bool
	// Unread names what NVML would not say.
	Unread []string
}
