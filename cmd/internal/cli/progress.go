package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/muster-gpu/muster/client"
	"github.com/muster-gpu/muster/internal/bytesize"
)

const progressInterval = 200 * time.Millisecond

// showProgress draws a transfer under the returned context on one line of the terminal, if there is one and
// the transfer lasts. erase clears that line.
func showProgress(ctx context.Context, doing string) (_ context.Context, erase func()) {
	if !isTerminal(os.Stderr) {
		return ctx, func() {}
	}
	began := time.Now()
	drawn := began
	ctx = client.WithProgress(ctx, func(done, total int64) {
		if time.Since(drawn) < progressInterval {
			return
		}
		drawn = time.Now()
		rate := int64(float64(done) / drawn.Sub(began).Seconds())
		fmt.Fprintf(os.Stderr, "%smuster: %s %s of %s, %d%%, %s/s", eraseLine, doing,
			bytesize.Format(done), bytesize.Format(total), 100*done/max(total, 1), bytesize.Format(rate))
	})
	return ctx, func() {
		if !drawn.Equal(began) {
			fmt.Fprint(os.Stderr, eraseLine)
		}
	}
}
