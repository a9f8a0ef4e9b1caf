package main

import (
	"fmt"
	"testing"

	"github.com/muster-gpu/muster/job"
)

func TestAnUnfitNATSAccountIsRefusedWithAdvice(t *testing.T) {
	t.Parallel()
	r, addr := newRig(t), freeLoopbackAddr()
	r.write("nats.conf", fmt.Sprintf(`listen: %q
jetstream {store_dir: nats, max_file_store: 1GB}
accounts {
	plain {users: [{user: plain, password: swordfish}]}
	capped {users: [{user: capped, password: swordfish}], jetstream {max_bytes_required: true}}
}`, addr))
	r.start("nats-server", "nats.conf").await("Server is ready")
	for user, advice := range map[string]string{"plain": "does the NATS account have JetStream?", "capped": "turn off max_bytes_required"} {
		r.fails(job.ExitOther, advice, "coordinator", "--listen", "127.0.0.1:0", "--nats", "nats://"+user+":swordfish@"+addr)
	}
}
