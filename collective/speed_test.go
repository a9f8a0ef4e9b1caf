package collective

import (
	"context"
	"fmt"
	"testing"
)

// BenchmarkSmallCall shows what a call costs beside moving its data. With one rank that is all of it.
func BenchmarkSmallCall(b *testing.B) {
	calls := map[string]func(context.Context, *Comm, Buffer) error{
		"allreduce": func(ctx context.Context, c *Comm, data Buffer) error { return c.AllReduce(ctx, data, data, Sum) },
		"broadcast": func(ctx context.Context, c *Comm, data Buffer) error { return c.Broadcast(ctx, data, 0) },
	}
	for name, call := range calls {
		for size := 1; size <= 2; size++ {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				err := RunLocal(b.Context(), size, "cpu", func(ctx context.Context, c *Comm) (err error) {
					data := floats(2)
					for i := 0; i < b.N && err == nil; i++ {
						err = call(ctx, c, data)
					}
					return err
				})
				if err != nil {
					b.Fatal(err)
				}
			})
		}
	}
}
