package wire

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/muster-gpu/muster/internal/testrig/natstest"
)

func TestAnAnswerThatIsTooLargeBecomesAnError(t *testing.T) {
	conn := natstest.Connect(t, natstest.StartWith(t, server.Options{MaxPayload: 1024}))

	const repeat = Method[Lookup, Lookup]("repeat")
	_, err := repeat.Serve(conn, func(request *Lookup, reply Reply[Lookup]) {
		reply(&Lookup{Key: strings.Repeat(request.Key, 1024)}, nil)
	})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = repeat.Call(ctx, conn, &Lookup{Key: "x"})
	if _, answered := errors.AsType[*RemoteError](err); !answered || !strings.Contains(err.Error(), "max_payload") {
		t.Errorf("got %v", err)
	}
}
