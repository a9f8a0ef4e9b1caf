package test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-gpu/muster/job"
)

// serveTCP gives each connection to handle until the test ends, and returns the listener's port.
func serveTCP(t testing.TB, listener net.Listener, handle func(*net.TCPConn)) string {
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// echoThenSign echoes its input, and once that has ended adds its hash. So it needs a connection that can be half closed.
func echoThenSign(conn *net.TCPConn) {
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(conn, hash), conn); err == nil {
		_, _ = conn.Write(hash.Sum(nil))
	}
}

func seededBytes(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data)
	return data
}

// checkEcho talks to echoThenSign, and closes the connection.
func checkEcho(conn *net.TCPConn, data []byte) error {
	defer conn.Close()
	go func() {
		_, _ = conn.Write(data) // the answer shows a failure
		_ = conn.CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	if sum := sha256.Sum256(data); err != nil || !bytes.Equal(got, append(data[:len(data):len(data)], sum[:]...)) {
		return fmt.Errorf("sent %d bytes, and got %d that are not those and their hash: %w", len(data), len(got), err)
	}
	return nil
}

func (r *rig) dialTCP(addr string) *net.TCPConn {
	r.t.Helper()
	conn, err := net.Dial("tcp", addr)
	r.must(err)
	r.t.Cleanup(func() { conn.Close() })
	r.must(conn.SetDeadline(time.Now().Add(waitTimeout)))
	return conn.(*net.TCPConn)
}

// forwardedAddr waits for `muster forward` to be ready.
func forwardedAddr(forward *process) string {
	return strings.TrimPrefix(strings.Fields(forward.await(" leads to ").stdout.String())[0], "http://")
}

func TestForwardCarriesConnections(t *testing.T) {
	t.Parallel()
	r := newCluster(t, "a")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	var flooded atomic.Int64
	port := serveTCP(t, listener, func(conn *net.TCPConn) {
		kind := make([]byte, 1)
		_, _ = conn.Read(kind)
		switch kind[0] {
		case 'e':
			echoThenSign(conn)
		case 'r':
			_ = conn.SetLinger(0)
		case 'f':
			for block, err := make([]byte, 64<<10), error(nil); err == nil; flooded.Add(int64(len(block))) {
				_, err = conn.Write(block)
			}
			flooded.Store(-1)
		}
	})
	gate := r.submitUntilGo()
	id := r.submit("--after", gate, "--max-restarts", "1", "--", "sleep", "1000")
	forward := r.start("muster", "forward", id, "0:"+port).await("is queued")
	r.write("go", "")
	addr := forwardedAddr(forward)
	open := func(kind string) *net.TCPConn {
		conn := r.dialTCP(addr)
		_, err := conn.Write([]byte(kind))
		r.must(err)
		return conn
	}
	expectReset := func(conn *net.TCPConn) {
		t.Helper()
		if _, err := io.Copy(io.Discard, conn); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("a connection that broke ended with %v", err)
		}
	}

	unread := open("f") // it must neither hold up the others, nor be buffered without bound
	var group errgroup.Group
	for seed := range 100 {
		conn := open("e")
		group.Go(func() error { return checkEcho(conn, seededBytes(seed, seed*seed*5)) })
	}
	r.must(group.Wait(), checkEcho(open("e"), seededBytes(1, 8<<20)))
	if sent := flooded.Load(); sent <= 0 || sent > 64<<20 {
		t.Errorf("a server sent %d bytes to a client that read none", sent)
	}
	unread.Close()
	r.eventually(func() error {
		if flooded.Load() >= 0 {
			return errors.New("the server's connection outlives the client's")
		}
		return nil
	})
	expectReset(open("r"))

	r.fails(2, "no rank 1", "forward", id, "0:"+port, "--rank", "1")
	r.fails(2, "takes no host", "forward", id, "80:elsewhere:80")
	r.fails(job.ExitOther, "choose another port", "forward", id, port)

	// The transfer is under way while the coordinator is killed.
	conn, data := open("e"), seededBytes(2, 4<<20)
	group.Go(func() error { return checkEcho(conn, data) })
	r.coordinator.kill()
	r.startCoordinator()
	r.must(group.Wait())

	broken := open("e")
	r.must(checkEcho(open("e"), nil))
	r.signalRank(id, 0, syscall.SIGKILL)
	expectReset(broken)
	r.must(checkEcho(open("e"), []byte("to the second attempt")))

	listener.Close()
	// The reset may come before the dial has returned.
	if conn, err := net.Dial("tcp", addr); !errors.Is(err, syscall.ECONNRESET) {
		r.must(err)
		defer conn.Close()
		r.must(conn.SetDeadline(time.Now().Add(waitTimeout)))
		expectReset(conn.(*net.TCPConn))
	}
	forward.await("nothing listens on port " + port + " of node a")
	r.muster("cancel", id)
	forward.expect(job.ExitOther, "has ended")
}

// runCell starts a kernel in a Jupyter server, and prints what a cell prints. Jupyter itself needs tornado.
const runCell = `
import asyncio, json, sys
from tornado import httpclient, websocket

async def main(addr: str, code: str) -> None:
    answer = await httpclient.AsyncHTTPClient().fetch(f"http://{addr}/api/kernels?token=secret", method="POST", body="{}", request_timeout=120)
    socket = await websocket.websocket_connect(f"ws://{addr}/api/kernels/{json.loads(answer.body)['id']}/channels?token=secret", connect_timeout=120)
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "s", "username": "", "version": "5.3"}
    await socket.write_message(json.dumps({"header": header, "parent_header": {}, "metadata": {}, "channel": "shell", "content": {"code": code, "silent": False}}))
    while (message := json.loads(await socket.read_message()))["msg_type"] != "stream":
        pass
    print(message["content"]["text"], end="")

asyncio.run(main(*sys.argv[1:]))
`

func TestJupyterRunsACellThroughForward(t *testing.T) {
	t.Parallel()
	jupyter, err := exec.LookPath("jupyter-server")
	if err != nil {
		t.Skip("jupyter-server is not on the PATH")
	}
	l := newLAN(newRig(t))
	l.serve(1)
	l.addNode("a", 1)
	id := strings.TrimSpace(l.ask("run", "-d", "--", jupyter, "--allow-root", "--port=8888", "--IdentityProvider.token=secret"))
	l.head.start("muster", "logs", "-f", id).await("is running at")
	addr := forwardedAddr(l.head.start("muster", "forward", id, "8888"))
	python := strings.TrimSuffix(jupyter, "jupyter-server") + "python3"
	cell := l.head.start(python, "-c", runCell, addr, `import os; print(6 * 7, os.environ["MUSTER_NODE"], os.environ["MUSTER_JOB_ID"])`)
	l.expectLines(cell.expect(0).stdout.String(), "42 a "+id)
}
