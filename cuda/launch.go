package cuda

import (
	"errors"
	"fmt"
)

const (
	defaultBlock = 256
	maxBlock     = 1024
	// Launches with at most this many words of arguments, and buffers, allocate nothing.
	inlineWords, inlineUses = 16, 6
)

// Dim is a size in up to three dimensions. A Y or Z of 0 means 1.
type Dim struct{ X, Y, Z int }

func (d Dim) axes() [3]int {
	if d.Y == 0 {
		d.Y = 1
	}
	if d.Z == 0 {
		d.Z = 1
	}
	return [3]int{d.X, d.Y, d.Z}
}

// Config is the shape of a launch.
type Config struct {
	// Grid counts blocks. A launch with a Grid.X of 0 is checked, and runs nothing.
	Grid Dim
	// Block counts the threads of each block.
	Block Dim
	// Shared is the bytes of dynamic shared memory for each block.
	Shared int
	// Uses lists arrays that the kernel reaches by their Address, not as arguments.
	Uses []Use
}

// Threads returns a one-dimensional launch of at least n threads, in blocks of 256.
func Threads(n int) Config {
	blocks := n
	if n > 0 {
		blocks = (n-1)/defaultBlock + 1
	}
	return Config{Grid: Dim{X: blocks}, Block: Dim{X: defaultBlock}}
}

var gridLimits, blockLimits = [3]int{1<<31 - 1, 65535, 65535}, [3]int{maxBlock, maxBlock, 64}

func checkShape(grid, block *[3]int, shared int) error {
	for axis := range 3 {
		if grid[axis] < 0 || grid[axis] > gridLimits[axis] {
			return fmt.Errorf("the grid's %c is %d; use 1 to %d", "XYZ"[axis], grid[axis], gridLimits[axis])
		}
		if block[axis] < 1 || block[axis] > blockLimits[axis] {
			return fmt.Errorf("the block's %c is %d; use 1 to %d", "XYZ"[axis], block[axis], blockLimits[axis])
		}
	}
	if threads := block[0] * block[1] * block[2]; threads > maxBlock {
		return fmt.Errorf("a block has %d threads; use at most %d", threads, maxBlock)
	}
	if shared < 0 {
		return errors.New("the size of shared memory is negative")
	}
	return nil
}

// Launch enqueues a kernel, after checking each argument against its parameter:
//
//   - A pointer takes a [Buffer] or [Array] of its element type, or nil. The
//     kernel is taken to write the buffer unless the pointer is to const.
//   - A number takes a Go number of the same type. It also takes an int or a
//     float64, as an untyped constant is, if its type can hold the value.
//   - A parameter known only by its size takes a buffer or a sized number of that size.
//   - Any parameter takes a []byte of its size, which is how to pass a struct.
func (s *Stream) Launch(k *Kernel, config Config, args ...any) error {
	if k == nil {
		return errors.New("launch: the kernel is nil")
	}
	if err := s.launch(k, &config, args); err != nil {
		return fmt.Errorf("launch %s: %w", k.Name(), err)
	}
	return nil
}

func (s *Stream) launch(k *Kernel, config *Config, args []any) error {
	if k.module.owner != s.device {
		if err := s.device.keep(k.module); err != nil {
			return err
		}
	}
	grid, block := config.Grid.axes(), config.Block.axes()
	if err := checkShape(&grid, &block, config.Shared); err != nil {
		return err
	}
	params := k.function.Params
	if len(args) != len(params) {
		return fmt.Errorf("it takes %d arguments %v, not %d", len(params), k.Params(), len(args))
	}

	var wordRoom [inlineWords]uint64
	var useRoom [inlineUses]Use
	words, uses := wordRoom[:0], useRoom[:0]
	for i, arg := range args {
		var err error
		var word uint64
		if array, ok := arrayOf(arg); ok {
			word, err = addressFor(&params[i], array)
			uses = append(uses, Use{array, !params[i].Const})
			words = append(words, word)
		} else if raw, ok := arg.([]byte); ok {
			words, err = appendRaw(words, &params[i], raw)
		} else {
			word, err = numberFor(&params[i], arg)
			words = append(words, word)
		}
		if err != nil {
			return fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	if len(config.Uses) > 0 {
		uses = append(uses, config.Uses...)
	}

	return s.submit(&operation{uses: uses, kernels: k.names, capturable: true}, func() error {
		if grid[0] == 0 {
			return nil
		}
		call := &s.queue.call
		call.Function, call.Grid, call.Block, call.Shared, call.Threads = k.function, grid, block, config.Shared, s.device.threads
		call.Args = append(call.Args[:0], words...)
		return s.queue.stream.Launch(call)
	})
}
