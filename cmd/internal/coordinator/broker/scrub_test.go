package broker

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-gpu/muster/cluster"
	"github.com/muster-gpu/muster/internal/testrig/natstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeBlock has a real server write every kind of message, and returns the path of their block.
func writeBlock(t *testing.T, dir string) string {
	b, err := Start(Config{Name: "test", Host: "127.0.0.1", Dir: dir, TLS: cluster.NewToken().ServerTLS(), Durable: true, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer b.Close()
	conn := natstest.Connect(t, b)
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	must(t, err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	must(t, err)
	for _, text := range []string{"first", "erased", "removed", "last"} {
		_, err := js.Publish(t.Context(), "s."+text, []byte(text), jetstream.WithMsgID(text))
		must(t, err)
	}
	must(t, stream.SecureDeleteMsg(t.Context(), 2))
	must(t, stream.DeleteMsg(t.Context(), 3))
	_, err = js.Publish(t.Context(), "s.plain", []byte("no headers"))
	must(t, err)
	return filepath.Join(dir, "jetstream/$G/streams/S/msgs/1.blk")
}

func TestAFlippedBitCostsOneMessageAtMost(t *testing.T) {
	dir := t.TempDir()
	path := writeBlock(t, dir)
	if flaws, err := Inspect(dir, 1); err != nil || len(flaws) > 0 || Patrol(t.Context(), dir, 0) != nil {
		t.Fatalf("a sound store has the flaws %v, %v; has JetStream's layout changed?", flaws, err)
	}
	whole, err := os.ReadFile(path)
	must(t, err)
	for bit := range 8 * len(whole) {
		damaged := slices.Clone(whole)
		damaged[bit/8] ^= 1 << (bit % 8)
		sound, _ := soundMessages(damaged, newChecksum("S-1"))
		if !bytes.Contains(sound, []byte("s.first")) && !bytes.Contains(sound, []byte("s.last")) || len(sound) < len(whole)/2 {
			t.Fatalf("bit %d leaves %q", bit, sound)
		}
	}

	whole[bytes.Index(whole, []byte("s.first"))] ^= 1
	must(t, os.WriteFile(path, whole, 0o600))
	flaws, err := Inspect(dir, 1)
	if found := Patrol(t.Context(), dir, 0); err != nil || found == nil || !slices.Equal(flaws, []Flaw{{Path: path}}) || *found != flaws[0] {
		t.Fatalf("got %v, %v, and the patrol %v", flaws, err, found)
	}
	must(t, flaws[0].Mend())
	if mended, _ := os.ReadFile(path); bytes.Contains(mended, []byte("first")) || !bytes.Contains(mended, []byte("s.last")) {
		t.Errorf("got %q", mended)
	}
}

func TestABlockThatIsCutShortIsTornOnlyAfterACrash(t *testing.T) {
	dir := t.TempDir()
	path := writeBlock(t, dir)
	must(t, os.Truncate(path, prefixSize))
	for _, torn := range []bool{false, true} {
		if flaws, err := Inspect(dir, 1); err != nil || !slices.Equal(flaws, []Flaw{{Path: path, Torn: torn}}) {
			t.Errorf("got %v, %v", flaws, err)
		}
		must(t, noteRunning(dir))
	}
}
