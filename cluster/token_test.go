package cluster

import (
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestParseToken(t *testing.T) {
	t.Parallel()
	token := NewToken()
	if again, err := ParseToken(" " + token.Secret() + "\r\n"); err != nil || again != token || token == NewToken() {
		t.Errorf("a token does not equal itself alone: %v", err)
	}
	for text, want := range map[string]string{
		"":                            "has 0 characters",
		strings.Repeat("é", 31) + " ": "has 31 characters",
		strings.Repeat("x", 1<<20):    "longer than",
	} {
		if _, err := ParseToken(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReadToken(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "token")
	if _, err := ReadToken(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	read := func(text string) (Token, error) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return ReadToken(path)
	}
	if _, err := read("hunter2"); err == nil || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a short token gives %v", err)
	}
	if got, err := read(tokenOf(t).Secret() + "\n"); err != nil || got != tokenOf(t) {
		t.Errorf("the token does not come back: %v", err)
	}
}

func TestATokenNeverPrints(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	token := NewToken()
	for _, value := range []any{token, &token, Config{Token: token}, struct{ unexported Token }{token}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d", "%x"} {
			fmt.Fprintf(&out, verb+"\n", value)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
	}
	for _, secret := range []string{token.Secret(), hex.EncodeToString([]byte(token.Secret()))} {
		if strings.Contains(out.String(), secret) {
			t.Errorf("the secret is in:\n%s", &out)
		}
	}
}

// Other keys would cut an upgraded host off from its cluster. The values come from Python's hmac.
func TestKeysNeverChange(t *testing.T) {
	t.Parallel()
	token := must(ParseToken(strings.Repeat("0123456789abcdef", 2)))
	for purpose, want := range map[string]string{
		"gossip":        "d0fb0571a716cd293173b060f21b0bcec7b52fc17551d61df4a79018c8eb6416",
		"tls authority": "bb9d184117771602256572cb3916e275421b0cb6618c526b33675085341e22b7",
	} {
		if got := hex.EncodeToString(token.key(purpose)); got != want {
			t.Errorf("the %s key is %s", purpose, got)
		}
	}
}

// handshake returns the server's verdict.
func handshake(t *testing.T, server, client *tls.Config) error {
	t.Helper()
	listener := listenTCP(t)
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	go tls.Client(conn, client).Handshake() //nolint:errcheck // the server sees any failure
	return tls.Server(accepted, server).Handshake()
}

func TestOnlyTheTokenOpensTLS(t *testing.T) {
	t.Parallel()
	client := func(change func(*tls.Config)) *tls.Config {
		config := tokenOf(t).ClientTLS()
		change(config)
		return config
	}
	clock := func(year int) func(*tls.Config) {
		return func(c *tls.Config) { c.Time = func() time.Time { return time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC) } }
	}
	for name, c := range map[string]struct {
		client   *tls.Config
		admitted bool
	}{
		"the token":        {tokenOf(t).ClientTLS(), true},
		"a server":         {tokenOf(t).ServerTLS(), true},
		"a clock in 1970":  {client(clock(1970)), true},
		"a clock in 2400":  {client(clock(2400)), true},
		"no certificate":   {client(func(c *tls.Config) { c.Certificates = nil }), false},
		"another's":        {client(func(c *tls.Config) { c.Certificates = NewToken().ClientTLS().Certificates }), false},
		"an older version": {client(func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS12, tls.VersionTLS12 }), false},
	} {
		if err := handshake(t, tokenOf(t).ServerTLS(), c.client); (err == nil) != c.admitted {
			t.Errorf("%s: the server says %v", name, err)
		}
	}
	if handshake(t, Token{}.ServerTLS(), Token{}.ClientTLS()) == nil {
		t.Error("the zero token admits itself")
	}
}
