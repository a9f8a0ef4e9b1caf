package cluster

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

func connectTo(t *testing.T, network string, m *Membership) net.Conn {
	t.Helper()
	conn, err := net.Dial(network, m.self.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestGarbageHarmsNothing(t *testing.T) {
	t.Parallel()
	head := found(t)
	source := rand.NewChaCha8([32]byte{})
	udp := connectTo(t, "udp", head)

	// A genuine packet with its version byte zeroed, whose last byte memberlist would take for the length of a padding.
	seal := must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(tokenOf(t).key("gossip")))))
	_, _ = udp.Write(seal.Seal([]byte{0}, nil, append(make([]byte, 31), 255), nil))

	for first := range 256 {
		garbage := make([]byte, 1+rand.New(source).IntN(2000))
		_, _ = source.Read(garbage)
		garbage[0] = byte(first)
		tcp := connectTo(t, "tcp", head)
		_, _ = tcp.Write(garbage)
		tcp.Close()
		_, _ = udp.Write(garbage)
		garbage[0] = encryptionVersion
		_, _ = udp.Write(garbage[:min(first, len(garbage))])
	}
	a := join(t, Config{Boot: "a"}, head)
	await(t, "a:alive head:alive", head, a)
}

func TestIdleStrangersKeepNobodyOut(t *testing.T) {
	t.Parallel()
	head := found(t)
	oldest := connectTo(t, "tcp", head)
	for range maxHandshakes {
		connectTo(t, "tcp", head)
	}
	if _, err := Discover(t.Context(), []string{head.self.Addr}, tokenOf(t)); err != nil {
		t.Error(err)
	}
	_ = oldest.SetDeadline(time.Now().Add(exchangeTimeout / 2))
	if _, err := io.ReadAll(oldest); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the oldest stranger did not make way")
	}
}

func TestAQueryNeedsTheToken(t *testing.T) {
	t.Parallel()
	head := found(t)
	trusting := tokenOf(t).ClientTLS()
	trusting.Certificates = NewToken().ClientTLS().Certificates
	if got, err := ask(t.Context(), trusting, head.self.Addr, query{Goodbye: &head.self}); err == nil || view(head) != "head:alive" {
		t.Errorf("a stranger was told %+v, and the cluster is %q", got, view(head))
	}
}
