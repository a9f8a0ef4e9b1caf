// Package gpu is the driver for NVIDIA GPUs. It loads libcuda at run time.
//
// With the build tag gorgonia, the calls of native.go go through gorgonia.org/cu
// instead. What that lacks, such as memory pools, is called directly in both builds.
package gpu
