package client

import (
	"context"
	"io"
)

// Backup writes the cluster's jobs, logs and files while it runs. It holds the environments of jobs that have not ended.
func (c *Client) Backup(ctx context.Context, file io.Writer) error {
	files, err := c.files(ctx)
	if err != nil {
		return err
	}
	return files.Backup(ctx, file)
}

// Restore fills a new cluster from a backup, which it checks first, and returns the number of jobs.
// A job that was running counts as having lost its nodes.
func (c *Client) Restore(ctx context.Context, file io.ReadSeeker) (jobs int, err error) {
	// New peers may still be choosing a leader, and making the store.
	if _, err := c.Nodes(ctx); err != nil {
		return 0, err
	}
	files, err := c.files(ctx)
	if err != nil {
		return 0, err
	}
	return files.Restore(ctx, file)
}
