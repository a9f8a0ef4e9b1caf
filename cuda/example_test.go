//go:build cgo

package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/muster-gpu/muster/cuda"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Open "cuda:0" in place of "cpu", and the same code runs on a GPU.
func Example() {
	ctx := context.Background()
	dev, err := cuda.Open("cpu", cuda.Options{})
	check(err)
	defer dev.Close() // Frees the stream, the module and the buffer too.

	module, err := dev.Compile(ctx, cuda.Source{Text: `
		__global__ void scale(float *x, int n, float by) {
			int i = blockIdx.x * blockDim.x + threadIdx.x;
			if (i < n) x[i] *= by;
		}`})
	check(err)
	scale, err := module.Kernel("scale")
	check(err)

	stream, err := dev.Stream(ctx)
	check(err)
	data := []float32{1, 2, 3}
	x, err := cuda.FromSlice(ctx, stream, data)
	check(err)
	check(stream.Launch(scale, cuda.Threads(x.Len()), x, x.Len(), 2.5))
	check(x.Download(ctx, stream, data))
	fmt.Println(data)

	fmt.Println(stream.Launch(scale, cuda.Threads(x.Len()), x, x, 2.5))
	// Output:
	// [2.5 5 7.5]
	// launch scale: argument 2: the kernel takes int32, not a buffer of float32
}

func ExampleDevice_Share() {
	dev, err := cuda.Open("cpu", cuda.Options{Memory: 64 << 20})
	check(err)
	defer dev.Close()
	job, err := dev.Share(cuda.Options{Name: "the job", Memory: 4 << 20, Streams: 2})
	check(err)
	stream, err := job.Stream(context.Background())
	check(err)

	_, err = cuda.Alloc[uint8](stream, 3<<20)
	check(err)
	_, err = cuda.Alloc[uint8](stream, 2<<20)
	fmt.Println(errors.Is(err, cuda.ErrOutOfMemory), err)

	check(job.Close())
	fmt.Println(dev.Stats().Memory.Live)
	// Output:
	// true allocate 2 MiB: over the budget of the job (1 MiB of 4 MiB free)
	// 0
}

func ExampleDevice_Capture() {
	ctx := context.Background()
	dev, err := cuda.Open("cpu", cuda.Options{})
	check(err)
	defer dev.Close()
	stream, err := dev.Stream(ctx)
	check(err)
	data := []int32{1, 2, 3}
	x, err := cuda.FromSlice(ctx, stream, data)
	check(err)

	graph, err := dev.Capture(func(s *cuda.Stream) error { return x.Fill(s, 7) })
	check(err)
	check(x.Download(ctx, stream, data))
	fmt.Println(data)
	check(stream.Replay(graph))
	check(x.Download(ctx, stream, data))
	fmt.Println(data)
	// Output:
	// [1 2 3]
	// [7 7 7]
}

func ExampleStage() {
	dev, err := cuda.Open("cpu", cuda.Options{})
	check(err)
	defer dev.Close()

	stage := cuda.Stage[int32, []int32]{
		Device: dev,
		Work: func(ctx context.Context, lane cuda.Lane, n int32) ([]int32, error) {
			x, err := cuda.Alloc[int32](lane.Stream, int(n))
			if err != nil {
				return nil, err
			}
			result := make([]int32, n)
			return result, errors.Join(x.Fill(lane.Stream, n), x.Download(ctx, lane.Stream, result), x.Free())
		},
	}
	for result, err := range stage.Map(context.Background(), slices.Values([]int32{3, 1, 2})) {
		check(err)
		fmt.Println(result)
	}
	// Output:
	// [3 3 3]
	// [1]
	// [2 2]
}
