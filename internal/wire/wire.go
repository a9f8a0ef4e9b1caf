// Package wire holds the messages that clients, coordinators and nodes exchange over NATS.
//
// Control is level-triggered: a coordinator's Orders state all that a node should run, and a
// node's Report all that it does run. Each replaces the one before, so any of them may be
// lost, repeated or late.
package wire

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/muster-gpu/muster/internal/codec"
	"github.com/muster-gpu/muster/job"
)

// Protocol rises only when a message changes in a way that an older peer would misread.
// Adding a field does not: unknown fields are skipped.
const Protocol = 1

// ErrProtocol reports a peer with another Protocol.
var ErrProtocol = errors.New("incompatible versions of muster")

// CheckProtocol refuses a peer with another Protocol.
func CheckProtocol(peer int) error {
	if peer == Protocol {
		return nil
	}
	return fmt.Errorf("%w: one speaks protocol %d and the other %d; upgrade the older", ErrProtocol, min(peer, Protocol), max(peer, Protocol))
}

// envelope carries every message.
type envelope[T any] struct {
	Protocol int    `json:"protocol"`
	Body     *T     `json:"body"`
	Error    string `json:"error"`
	Invalid  bool   `json:"invalid"` // Error is a job.InvalidError
	NotNow   bool   `json:"not_now"` // Error is ErrNotNow
}

// Topic is a subject on which messages of type T are published.
type Topic[T any] string

// Publish sends message to whoever listens now.
func (t Topic[T]) Publish(conn *nats.Conn, message *T) error {
	data, err := seal(message, nil)
	if err != nil {
		return err
	}
	return conn.Publish(string(t), data)
}

// Subscribe calls handle with each message in turn, or with the reason why one cannot be read.
func (t Topic[T]) Subscribe(conn *nats.Conn, handle func(*T, error)) (*nats.Subscription, error) {
	return conn.Subscribe(string(t), func(msg *nats.Msg) { handle(open[T](msg.Data)) })
}

// Method is a subject on which a request of type Q is answered by an A.
type Method[Q, A any] string

// ErrNotNow is the answer of a receiver that is not ready. The caller should ask again.
var ErrNotNow = errors.New("the node is not ready for that yet")

// RemoteError is a request's refusal by its receiver. Any other error of Call means that no answer came.
type RemoteError struct{ Message string }

func (e *RemoteError) Error() string { return e.Message }

// Call sends request once, and waits for the answer until ctx ends.
func (m Method[Q, A]) Call(ctx context.Context, conn *nats.Conn, request *Q) (*A, error) {
	data, err := seal(request, nil)
	if err != nil {
		return nil, err
	}
	reply, err := conn.RequestWithContext(ctx, string(m), data)
	if err != nil {
		return nil, err
	}
	return open[A](reply.Data)
}

// Reply answers one request. It may be called later, from any goroutine.
type Reply[A any] func(*A, error)

// Serve calls handle with each request in turn.
func (m Method[Q, A]) Serve(conn *nats.Conn, handle func(*Q, Reply[A])) (*nats.Subscription, error) {
	return conn.Subscribe(string(m), func(msg *nats.Msg) {
		reply := func(answer *A, failure error) {
			if data, err := seal(answer, failure); err == nil {
				_ = msg.Respond(data) // a caller that hears nothing asks again
			}
		}
		if request, err := open[Q](msg.Data); err != nil {
			reply(nil, err)
		} else {
			handle(request, reply)
		}
	})
}

func seal[T any](body *T, failure error) ([]byte, error) {
	sealed := envelope[T]{Protocol: Protocol, Body: body}
	if failure != nil {
		_, sealed.Invalid = errors.AsType[*job.InvalidError](failure)
		sealed.Error, sealed.NotNow = failure.Error(), errors.Is(failure, ErrNotNow)
	}
	return codec.Marshal(&sealed)
}

func open[T any](data []byte) (*T, error) {
	// The version is read on its own, since another version's body may not decode.
	header, err := codec.Unmarshal[envelope[struct{}]](data)
	switch {
	case err != nil:
		return nil, err
	case header.Protocol != Protocol:
		return nil, &RemoteError{CheckProtocol(header.Protocol).Error()}
	case header.NotNow:
		return nil, ErrNotNow
	case header.Invalid:
		return nil, &job.InvalidError{Err: &RemoteError{header.Error}}
	case header.Error != "":
		return nil, &RemoteError{header.Error}
	}
	sealed, err := codec.Unmarshal[envelope[T]](data)
	if err != nil {
		return nil, err
	}
	if sealed.Body == nil {
		return new(T), nil
	}
	return sealed.Body, nil
}
