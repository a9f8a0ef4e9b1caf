package tcp

import (
	"errors"
	"fmt"
	"io"
	"net"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newMesh(t *testing.T, rank int, secret string) (*Mesh, string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	mesh := New(listener, rank, []byte(secret))
	t.Cleanup(func() { mesh.Close() })
	return mesh, listener.Addr().String()
}

func TestRanksThatDialAtOnceGetOneConnection(t *testing.T) {
	var meshes [2]*Mesh
	var addresses [2]string
	for rank := range meshes {
		meshes[rank], addresses[rank] = newMesh(t, rank, "secret")
	}
	var ends errgroup.Group
	for channel := range byte(100) {
		for rank, mesh := range meshes {
			ends.Go(func() error {
				conn, err := mesh.Connect(t.Context(), 1-rank, addresses[1-rank], fmt.Sprint(channel))
				if err != nil {
					return err
				}
				defer conn.Close()
				word := []byte{channel}
				if _, err := conn.Write(word); err != nil {
					return err
				}
				if _, err := io.ReadFull(conn, word); err != nil || word[0] != channel {
					return fmt.Errorf("channel %d brought %d: %w", channel, word[0], err)
				}
				return nil
			})
		}
	}
	if err := ends.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestAWrongSecretOrRankIsRefusedAndSpoilsNothing(t *testing.T) {
	_, address := newMesh(t, 0, "secret")
	stranger, _ := newMesh(t, 1, "another job's")
	member, _ := newMesh(t, 1, "secret")
	if conn, err := stranger.Connect(t.Context(), 0, address, "data"); err == nil {
		conn.Close()
		t.Error("a wrong secret was accepted")
	}
	if conn, err := member.Connect(t.Context(), 2, address, "data"); err == nil {
		conn.Close()
		t.Error("rank 0 passed for rank 2")
	}
	conn, err := member.Connect(t.Context(), 0, address, "data")
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
}

func TestAListenerMustProveItselfToo(t *testing.T) {
	mesh, _ := newMesh(t, 1, "secret")
	near, far := net.Pipe()
	defer near.Close()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	go func() { _, _ = far.Write(make([]byte, 1024)) }()
	if _, err := mesh.introduce(near, slotKey{}); !errors.Is(err, errStranger) {
		t.Errorf("got %v", err)
	}
}
