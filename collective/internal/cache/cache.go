// Package cache has the instructions that small collectives need and package atomic lacks.
// Such a call takes about as long as a few locked instructions, or one cache miss.
package cache
