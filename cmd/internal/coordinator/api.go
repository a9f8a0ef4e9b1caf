package coordinator

import (
	"errors"
	"time"

	"github.com/muster-gpu/muster/internal/wire"
	"github.com/muster-gpu/muster/job"
)

// subscribe turns messages into events. The subscriptions end with the connection.
func (l *loop) subscribe() error {
	_, err := wire.Reports.Subscribe(l.conn, func(report *wire.Report, err error) {
		if err != nil {
			l.log.Warn("cannot read a node's report", "error", err)
			return
		}
		l.post(func(now time.Time) func() {
			l.core.Report(now, report)
			return nil
		})
	})
	return errors.Join(err,
		change(l, wire.Submit, l.core.Submit),
		change(l, wire.Cancel, func(now time.Time, request *wire.Cancellation) (string, error) {
			return request.Job, l.core.Cancel(now, request)
		}),
		query(l, wire.GetJob, func(ref *wire.JobRef) (*wire.JobDetail, error) { return l.core.Job(ref.Job) }),
		query(l, wire.ListJobs, func(filter *wire.JobFilter) (*wire.JobPage, error) { return l.core.Jobs(filter), nil }),
		query(l, wire.ListNodes, func(*wire.Empty) (*wire.NodeList, error) { return l.core.Nodes(), nil }),
		l.conn.Flush(),
	)
}

// change serves a request that changes a job, and answers with the job's status once that is stored.
func change[Q any](l *loop, method wire.Method[Q, job.Status], apply func(time.Time, *Q) (jobID string, err error)) error {
	_, err := method.Serve(l.conn, func(request *Q, reply wire.Reply[job.Status]) {
		l.post(func(now time.Time) func() {
			id, err := apply(now, request)
			return func() {
				var detail *wire.JobDetail
				if err == nil {
					detail, err = l.core.Job(id)
				}
				if err != nil {
					reply(nil, err)
					return
				}
				reply(&detail.Status, nil)
			}
		})
	})
	return err
}

// query serves a request that only reads. It too waits for the store, so that it shows nothing that a crash would undo.
func query[Q, A any](l *loop, method wire.Method[Q, A], read func(*Q) (*A, error)) error {
	_, err := method.Serve(l.conn, func(request *Q, reply wire.Reply[A]) {
		l.post(func(time.Time) func() {
			return func() { reply(read(request)) }
		})
	})
	return err
}
